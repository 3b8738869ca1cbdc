// The functions that are an instruction or two. The rest are in elementary.cpp.

#include "heddle/dsl/math.h"

#include <numbers>

#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;

namespace {

/// Both in the order of the table's entries.
enum class Approximated : uint8_t { exp2, log2, reciprocal, rsqrt, sqrt, sin, cos, tanh };
enum class Direction : uint8_t { nearest, zero, down, up };

Value approximation_argument(const Operand& x) { return x.as(f32, "the argument of an approximate function"); }

Value approximate(Approximated function, const Operand& x) {
  return instruction("approximate", {function, true}, {approximation_argument(x)}, {}, x.at())[0];
}

/// The type in which a function of `type` is computed.
DType working_type(DType type, const char* function, SourceLine at) {
  if (!type.is_float() || type.bits() < 16)
    refuse(at, "{} works on f16, bf16, f32 and f64, not on {}; convert it with .to() first", function, type);
  return type == f64 ? f64 : f32;
}

Value to_whole(Direction direction, const char* function, const Operand& x) {
  const CallSite site(x.at());
  const DType type = working_type(x.type(), function, x.at());
  return instruction("round_to_whole", {direction, type}, {x.value().to(type)})[0].to(x.type());
}

Value extreme_number(bool greater, const char* function, const Operand& a, const Operand& b) {
  const CallSite site(a.at());
  const DType given = common_type(a, b, function);
  const DType type = working_type(given, function, a.at());
  return instruction("extreme_number", {greater, type}, {a.as(given).to(type), b.as(given).to(type)})[0].to(given);
}

}  // namespace

Value reciprocal(const Operand& x) {
  const CallSite site(x.at());
  working_type(x.type(), "reciprocal", x.at());
  return 1 / x.value();
}

Value rsqrt(const Operand& x) {
  const CallSite site(x.at());
  return reciprocal(sqrt(x.value().to(working_type(x.type(), "rsqrt", x.at())))).to(x.type());
}

Value rint(const Operand& x) { return to_whole(Direction::nearest, "rint", x); }
Value trunc(const Operand& x) { return to_whole(Direction::zero, "trunc", x); }
Value floor(const Operand& x) { return to_whole(Direction::down, "floor", x); }
Value ceil(const Operand& x) { return to_whole(Direction::up, "ceil", x); }
Value fmin(const Operand& a, const Operand& b) { return extreme_number(false, "fmin", a, b); }
Value fmax(const Operand& a, const Operand& b) { return extreme_number(true, "fmax", a, b); }

Value approx::exp2(const Operand& x) { return approximate(Approximated::exp2, x); }
Value approx::log2(const Operand& x) { return approximate(Approximated::log2, x); }
Value approx::reciprocal(const Operand& x) { return approximate(Approximated::reciprocal, x); }
Value approx::rsqrt(const Operand& x) { return approximate(Approximated::rsqrt, x); }
Value approx::sqrt(const Operand& x) { return approximate(Approximated::sqrt, x); }
Value approx::sin(const Operand& x) { return approximate(Approximated::sin, x); }
Value approx::cos(const Operand& x) { return approximate(Approximated::cos, x); }
Value approx::tanh(const Operand& x) { return approximate(Approximated::tanh, x); }

Value approx::exp(const Operand& x) {
  const CallSite site(x.at());
  return approx::exp2(approximation_argument(x) * std::numbers::log2e);
}

Value approx::log(const Operand& x) {
  const CallSite site(x.at());
  return approx::log2(x) * std::numbers::ln2;
}

Value approx::ceil_to_i32(const Operand& x) {
  return instruction("ceil_to_i32", {}, {approximation_argument(x)}, {}, x.at())[0];
}

}  // namespace heddle
