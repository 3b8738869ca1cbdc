#pragma once

// What an operation's definition computes with: sizes and views whose values each call supplies.

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/runtime/plan.h"

namespace heddle {

class SizeExpr;

namespace detail {

struct Expression;
struct TensorSource;
class Tracer;

/// What the operators and the functions on sizes are made of.
SizeExpr size_op(Plan::Op op, const SizeExpr& a, const SizeExpr& b, const SizeExpr& c);

}  // namespace detail

/// A 64-bit integer that the host works out from a call's arguments. It has `+`, `-`, `*`, `/`, `%`, `!` and the
/// comparisons, and conditions are 0 or 1. Division truncates, as in C++, and `&&` and `||` always evaluate both sides.
class SizeExpr {
 public:
  template <std::integral T>
  SizeExpr(T value) : SizeExpr(number(static_cast<int64_t>(value))) {}
  explicit SizeExpr(std::shared_ptr<const detail::Expression> node) : node_(std::move(node)) {}

  /// Its value, if no argument affects it.
  std::optional<int64_t> constant() const;
  const std::shared_ptr<const detail::Expression>& node() const { return node_; }

  friend SizeExpr operator+(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::add, a, b); }
  friend SizeExpr operator-(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::sub, a, b); }
  friend SizeExpr operator*(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::mul, a, b); }
  friend SizeExpr operator/(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::div, a, b); }
  friend SizeExpr operator%(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::rem, a, b); }
  friend SizeExpr operator==(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::eq, a, b); }
  friend SizeExpr operator!=(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::ne, a, b); }
  friend SizeExpr operator<(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::lt, a, b); }
  friend SizeExpr operator<=(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::le, a, b); }
  friend SizeExpr operator>(const SizeExpr& a, const SizeExpr& b) { return b < a; }
  friend SizeExpr operator>=(const SizeExpr& a, const SizeExpr& b) { return b <= a; }
  friend SizeExpr operator&&(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::bit_and, a != 0, b != 0); }
  friend SizeExpr operator||(const SizeExpr& a, const SizeExpr& b) { return apply(Plan::Op::bit_or, a != 0, b != 0); }
  friend SizeExpr operator!(const SizeExpr& a) { return a == 0; }

 private:
  static SizeExpr apply(Plan::Op op, const SizeExpr& a, const SizeExpr& b) { return detail::size_op(op, a, b, 0); }
  static SizeExpr number(int64_t value);

  std::shared_ptr<const detail::Expression> node_;
};

/// Numbers of which at least one is a `SizeExpr`.
template <class... T>
concept SizeOperands = (std::same_as<T, SizeExpr> || ...) && (std::convertible_to<T, SizeExpr> && ...);

template <class A, class B>
  requires SizeOperands<A, B>
SizeExpr min(const A& a, const B& b) {
  return detail::size_op(Plan::Op::min, a, b, 0);
}
template <class A, class B>
  requires SizeOperands<A, B>
SizeExpr max(const A& a, const B& b) {
  return detail::size_op(Plan::Op::max, a, b, 0);
}
/// For an `a` of 0 or more, and a positive `b`.
template <class A, class B>
  requires SizeOperands<A, B>
SizeExpr ceil_div(const A& a, const B& b) {
  return (SizeExpr(a) + (SizeExpr(b) - 1)) / b;
}
template <class Condition, class A, class B>
  requires SizeOperands<Condition, A, B>
SizeExpr select(const Condition& condition, const A& if_true, const B& if_false) {
  return detail::size_op(Plan::Op::select, condition, if_true, if_false);
}

/// An argument or a temporary of an operation, or a view of one. Strides count elements.
class TensorExpr {
 public:
  DType type() const { return type_; }
  int rank() const { return static_cast<int>(extents_.size()); }
  /// A negative `dim` counts from the end.
  const SizeExpr& size(int dim) const;
  /// An argument's stride reads as 0 along a dimension of one position, and in an empty tensor.
  const SizeExpr& stride(int dim) const;
  /// For guards on alignment. A temporary lies on a multiple of 256 bytes.
  SizeExpr address() const;

  /// `count` positions of dimension `dim`, from `start`. A call in which they are not all there is refused.
  TensorExpr slice(int dim, const SizeExpr& start, const SizeExpr& count) const;
  /// The last two dimensions swapped.
  TensorExpr transposed() const;
  /// The same memory with another shape. As with `Tensor`'s constructor, the extents and strides are taken on trust.
  TensorExpr view(const std::vector<SizeExpr>& extents, const std::vector<SizeExpr>& strides) const;
  /// The same, with another type too.
  TensorExpr view(DType type, const std::vector<SizeExpr>& extents, const std::vector<SizeExpr>& strides) const;

 private:
  friend class detail::Tracer;
  TensorExpr() = default;
  size_t axis(int dim) const;

  std::shared_ptr<const detail::TensorSource> source_;
  DType type_;
  std::vector<SizeExpr> extents_, strides_;
  SizeExpr offset_bytes_ = 0;
  /// What its slices need in order to lie inside.
  SizeExpr is_inside_ = 1;
  bool is_whole_ = true;
};

/// A number that each call of an operation passes.
class ScalarExpr {
 public:
  /// An integer's value, for shapes and guards.
  SizeExpr value() const;

 private:
  friend class detail::Tracer;
  ScalarExpr(int32_t parameter, DType type) : parameter_(parameter), type_(type) {}

  int32_t parameter_;
  DType type_;
  /// In a nested call, the caller may have passed one of these in place of a parameter.
  std::optional<SizeExpr> integer_;
  std::optional<double> real_;
};

}  // namespace heddle
