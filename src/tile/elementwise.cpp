#include "heddle/tile/elementwise.h"

#include "heddle/dsl/control.h"

namespace heddle {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of functions.
#define HEDDLE_BINARY(function)                                                          \
  Fragment function(const Fragment& a, const Elements& b) {                              \
    const CallSite site(b.at());                                                         \
    return map(a, b, [](const Operand& x, const Operand& y) { return function(x, y); }); \
  }                                                                                      \
  Fragment function(const Operand& a, const Fragment& b) {                               \
    const CallSite site(a.at());                                                         \
    return map(a, b, [](const Operand& x, const Operand& y) { return function(x, y); }); \
  }

#define HEDDLE_UNARY(function)                                         \
  Fragment function(const Fragment& x, SourceLine at) {                \
    const CallSite site(at);                                           \
    return map(x, [](const Operand& each) { return function(each); }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

HEDDLE_BINARY(operator+)
HEDDLE_BINARY(operator-)
HEDDLE_BINARY(operator*)
HEDDLE_BINARY(operator/)
HEDDLE_BINARY(operator&)
HEDDLE_BINARY(operator|)
HEDDLE_BINARY(operator<)
HEDDLE_BINARY(operator<=)
HEDDLE_BINARY(operator>)
HEDDLE_BINARY(operator>=)
HEDDLE_BINARY(min)
HEDDLE_BINARY(max)

HEDDLE_UNARY(approx::exp2)
HEDDLE_UNARY(approx::log2)
HEDDLE_UNARY(approx::reciprocal)
HEDDLE_UNARY(approx::tanh)

Fragment select(const Fragment& condition, const Elements& a, const Elements& b) {
  const CallSite site(a.at());
  return map(condition, a, b, [](const Operand& x, const Operand& y, const Operand& z) { return select(x, y, z); });
}

Fragment fma(const Fragment& a, const Elements& b, const Elements& c) {
  const CallSite site(b.at());
  return map(a, b, c, [](const Operand& x, const Operand& y, const Operand& z) { return fma(x, y, z); });
}

}  // namespace heddle
