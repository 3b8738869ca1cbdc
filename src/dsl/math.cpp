#include "heddle/dsl/math.h"

#include "heddle/dsl/instruction.h"

namespace heddle::approx {

namespace {

/// In the order of the table's entry.
enum class Function : uint8_t { exp2, log2, reciprocal, rsqrt, sqrt, sin, cos, tanh };

Value approximate(Function function, const Operand& x) {
  return instruction("approximate", {function, true}, {x.as(f32, "the argument of an approximate function")}, {},
                     x.at())[0];
}

}  // namespace

Value exp2(const Operand& x) { return approximate(Function::exp2, x); }
Value log2(const Operand& x) { return approximate(Function::log2, x); }
Value reciprocal(const Operand& x) { return approximate(Function::reciprocal, x); }
Value rsqrt(const Operand& x) { return approximate(Function::rsqrt, x); }
Value sqrt(const Operand& x) { return approximate(Function::sqrt, x); }
Value sin(const Operand& x) { return approximate(Function::sin, x); }
Value cos(const Operand& x) { return approximate(Function::cos, x); }
Value tanh(const Operand& x) { return approximate(Function::tanh, x); }

}  // namespace heddle::approx
