#include "heddle/tile/elementwise.h"

#include "heddle/dsl/control.h"
#include "heddle/dsl/packed.h"
#include "src/tile/fragments/broadcasting.h"
#include "src/tile/layouts/digits.h"

namespace heddle {

namespace {

using Binary = Value (*)(const Operand&, const Operand&);
using OnPairs = Value (*)(DType, const Operand&, const Operand&);

/// Applies a function to two elements at a time, if all operands are 16-bit floats of one type.
template <class Function>
std::optional<Fragment> map_pairs(const std::vector<Elements>& operands, const Function& function) {
  const DType type = detail::widest_fragment(operands).type();
  if (type != f16 && type != bf16) return std::nullopt;
  const Layout layout = detail::common_layout(operands);
  if (layout.slots() % 2 != 0) return std::nullopt;
  std::vector<std::vector<Operand>> columns;
  for (const Elements& operand : operands) {
    const Operand& sample = columns.emplace_back(operand.spread_over(layout))[0];
    if (!sample.is_literal() && sample.type() != type) return std::nullopt;
  }
  std::vector<Value> results;
  for (int slot = 0; slot < layout.slots(); slot += 2) {
    std::vector<Value> words;
    for (const std::vector<Operand>& column : columns)
      words.push_back(pack({column[slot].as(type), column[slot + 1].as(type)}));
    for (const Value& half : unpack(function(type, words), type)) results.push_back(half);
  }
  return Fragment(layout, results);
}

Fragment binary(const Elements& a, const Elements& b, SourceLine at, Binary function, OnPairs on_pairs = nullptr) {
  const CallSite site(at);
  const auto on_words = [&](DType type, const std::vector<Value>& words) { return on_pairs(type, words[0], words[1]); };
  std::optional<Fragment> paired = on_pairs ? map_pairs({a, b}, on_words) : std::nullopt;
  return paired ? std::move(*paired) : map(a, b, function);
}

/// Padding holds anything, and must not divide by zero.
Fragment divide(const Elements& a, const Elements& b, SourceLine at, Binary function) {
  const CallSite site(at);
  const Fragment* divisor = b.fragment();
  if (!divisor || !divisor->type().is_integer() || !divisor->layout().is_ragged()) return map(a, b, function);
  const std::vector<Operand> holds = detail::holds_elements(divisor->layout());
  std::vector<Value> safe;
  for (const Value& element : divisor->values()) safe.push_back(select(holds[safe.size()], element, 1));
  return map(a, Fragment(divisor->layout(), safe), function);
}

Fragment unary(const Fragment& x, SourceLine at, Value (*function)(const Operand&)) {
  const CallSite site(at);
  return map(x, function);
}

Fragment choose(const Elements& condition, const Elements& a, const Elements& b, SourceLine at) {
  const CallSite site(at);
  return map(condition, a, b, [](const Operand& x, const Operand& y, const Operand& z) { return select(x, y, z); });
}

Fragment fuse(const Elements& a, const Elements& b, const Elements& c, SourceLine at) {
  const CallSite site(at);
  std::optional<Fragment> paired = map_pairs({a, b, c}, [](DType type, const std::vector<Value>& words) {
    return pairs::fma(type, words[0], words[1], words[2]);
  });
  if (paired) return std::move(*paired);
  return map(a, b, c, [](const Operand& x, const Operand& y, const Operand& z) { return fma(x, y, z); });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are operators and names of functions.
#define HEDDLE_BINARY(function, on_pairs)                                                                      \
  Fragment function(const Fragment& a, const Elements& b) { return binary(a, b, b.at(), function, on_pairs); } \
  Fragment function(const Operand& a, const Fragment& b) { return binary(a, b, a.at(), function, on_pairs); }

#define HEDDLE_EQUALITY(function)                                                                                 \
  Fragment function(const FragmentOperand& a, const FragmentOperand& b) {                                         \
    return binary(a.fragment, b.fragment, a.at, function);                                                        \
  }                                                                                                               \
  Fragment function(const FragmentOperand& a, const Operand& b) { return binary(a.fragment, b, a.at, function); } \
  Fragment function(const Operand& a, const FragmentOperand& b) { return binary(a, b.fragment, b.at, function); }

#define HEDDLE_COMPOUND(assignment, symbol)               \
  Fragment& assignment(Fragment& a, const Elements& b) {  \
    const CallSite site(b.at());                          \
    return a = a symbol b;                                \
  }                                                       \
  Fragment& assignment(Fragment&& a, const Elements& b) { \
    const CallSite site(b.at());                          \
    const Fragment result = a symbol b;                   \
    return std::move(a) = result;                         \
  }

#define HEDDLE_UNARY(function) \
  Fragment function(const Fragment& x, SourceLine at) { return unary(x, at, function); }
// NOLINTEND(bugprone-macro-parentheses)

HEDDLE_BINARY(operator+, pairs::add)
HEDDLE_BINARY(operator-, pairs::subtract)
HEDDLE_BINARY(operator*, pairs::multiply)
HEDDLE_BINARY(operator&, nullptr)
HEDDLE_BINARY(operator|, nullptr)
HEDDLE_BINARY(operator^, nullptr)
HEDDLE_BINARY(operator<<, nullptr)
HEDDLE_BINARY(operator>>, nullptr)
HEDDLE_BINARY(operator<, nullptr)
HEDDLE_BINARY(operator<=, nullptr)
HEDDLE_BINARY(operator>, nullptr)
HEDDLE_BINARY(operator>=, nullptr)
HEDDLE_BINARY(min, pairs::min)
HEDDLE_BINARY(max, pairs::max)
HEDDLE_BINARY(fmin, nullptr)
HEDDLE_BINARY(fmax, nullptr)
HEDDLE_EQUALITY(operator==)
HEDDLE_EQUALITY(operator!=)

HEDDLE_COMPOUND(operator+=, +)
HEDDLE_COMPOUND(operator-=, -)
HEDDLE_COMPOUND(operator*=, *)
HEDDLE_COMPOUND(operator/=, /)
HEDDLE_COMPOUND(operator%=, %)
HEDDLE_COMPOUND(operator&=, &)
HEDDLE_COMPOUND(operator|=, |)
HEDDLE_COMPOUND(operator^=, ^)
HEDDLE_COMPOUND(operator<<=, <<)
HEDDLE_COMPOUND(operator>>=, >>)

HEDDLE_UNARY(abs)
HEDDLE_UNARY(sqrt)
HEDDLE_UNARY(reciprocal)
HEDDLE_UNARY(rsqrt)
HEDDLE_UNARY(rint)
HEDDLE_UNARY(trunc)
HEDDLE_UNARY(floor)
HEDDLE_UNARY(ceil)
HEDDLE_UNARY(exp)
HEDDLE_UNARY(exp2)
HEDDLE_UNARY(log)
HEDDLE_UNARY(log2)
HEDDLE_UNARY(sin)
HEDDLE_UNARY(cos)
HEDDLE_UNARY(tanh)
HEDDLE_UNARY(erf)
HEDDLE_UNARY(approx::exp2)
HEDDLE_UNARY(approx::log2)
HEDDLE_UNARY(approx::reciprocal)
HEDDLE_UNARY(approx::rsqrt)
HEDDLE_UNARY(approx::sqrt)
HEDDLE_UNARY(approx::sin)
HEDDLE_UNARY(approx::cos)
HEDDLE_UNARY(approx::tanh)
HEDDLE_UNARY(approx::exp)
HEDDLE_UNARY(approx::log)
HEDDLE_UNARY(approx::ceil_to_i32)

Fragment operator/(const Fragment& a, const Elements& b) { return divide(a, b, b.at(), operator/); }
Fragment operator/(const Operand& a, const Fragment& b) { return divide(a, b, a.at(), operator/); }
Fragment operator%(const Fragment& a, const Elements& b) { return divide(a, b, b.at(), operator%); }
Fragment operator%(const Operand& a, const Fragment& b) { return divide(a, b, a.at(), operator%); }

Fragment operator-(const FragmentOperand& a) { return unary(a.fragment, a.at, operator-); }
Fragment operator~(const FragmentOperand& a) { return unary(a.fragment, a.at, operator~); }
Fragment operator!(const FragmentOperand& a) { return unary(a.fragment, a.at, operator!); }

Fragment select(const Fragment& condition, const Elements& a, const Elements& b) {
  return choose(condition, a, b, a.at());
}
Fragment select(const Operand& condition, const Fragment& a, const Elements& b) {
  return choose(condition, a, b, b.at());
}
Fragment select(const Operand& condition, const Operand& a, const Fragment& b) {
  return choose(condition, a, b, a.at());
}

Fragment fma(const Fragment& a, const Elements& b, const Elements& c) { return fuse(a, b, c, b.at()); }
Fragment fma(const Operand& a, const Fragment& b, const Elements& c) { return fuse(a, b, c, a.at()); }
Fragment fma(const Operand& a, const Operand& b, const Fragment& c) { return fuse(a, b, c, a.at()); }

}  // namespace heddle
