#include "src/op/expression.h"

#include "runtime/arithmetic.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;
using Op = Plan::Op;

namespace {

bool is_condition(const Expression& expression) {
  const Op op = expression.node.op;
  return op == Op::bit_and || op == Op::bit_or || (op >= Op::eq && op <= Op::le);
}

/// The result, where a constant operand settles it or makes the operation needless.
std::optional<SizeExpr> simplified(Op op, const SizeExpr& a, const SizeExpr& b) {
  const std::optional<int64_t> right = b.constant();
  if (!right) return std::nullopt;
  if (const std::optional<int64_t> left = a.constant()) {
    int64_t result = 0;
    if (!apply_i64(op, *left, *right, result)) fail("a size of the operation is {} divided by zero", *left);
    return result;
  }
  const bool is_identity =
      *right == 0 ? op == Op::add || op == Op::sub || op == Op::bit_or || (op == Op::ne && is_condition(*a.node()))
                  : *right == 1 && (op == Op::mul || op == Op::div || op == Op::bit_and);
  if (is_identity) return a;
  if (*right == 0 ? op == Op::mul || op == Op::bit_and : *right == 1 && op == Op::bit_or) return b;
  return std::nullopt;
}

}  // namespace

SizeExpr SizeExpr::number(int64_t value) {
  return SizeExpr(std::make_shared<const Expression>(Expression{.node = {.value = value}}));
}

SizeExpr detail::leaf_expression(Op op, int32_t a, int32_t b) {
  return SizeExpr(std::make_shared<const Expression>(Expression{.node = {.op = op, .a = a, .b = b}}));
}

std::optional<int64_t> SizeExpr::constant() const {
  return node_->node.op == Op::constant ? std::optional(node_->node.value) : std::nullopt;
}

SizeExpr detail::size_op(Op op, const SizeExpr& a, const SizeExpr& b, const SizeExpr& c) {
  const bool commutes = op == Op::add || op == Op::mul || op == Op::bit_and || op == Op::bit_or;
  if (commutes && a.constant() && !b.constant()) return size_op(op, b, a, c);
  if (op == Op::select && a.constant()) return *a.constant() != 0 ? b : c;
  if (const std::optional<SizeExpr> simple = op == Op::select ? std::nullopt : simplified(op, a, b)) return *simple;
  return SizeExpr(std::make_shared<const Expression>(
      Expression{{.op = op}, {a.node(), b.node(), op == Op::select ? c.node() : nullptr}}));
}

size_t TensorExpr::axis(int dim) const {
  if (dim < -rank() || dim >= rank()) fail("'{}' has no dimension {}: its rank is {}", source_->name, dim, rank());
  return dim < 0 ? dim + rank() : dim;
}

const SizeExpr& TensorExpr::size(int dim) const { return extents_[axis(dim)]; }
const SizeExpr& TensorExpr::stride(int dim) const { return strides_[axis(dim)]; }

SizeExpr TensorExpr::address() const {
  if (source_->parameter == Plan::kNone) return offset_bytes_;
  return leaf_expression(Op::data, source_->parameter) + offset_bytes_;
}

TensorExpr TensorExpr::slice(int dim, const SizeExpr& start, const SizeExpr& count) const {
  TensorExpr part = view(extents_, strides_);
  part.extents_[axis(dim)] = count;
  part.is_inside_ = is_inside_ && start >= 0 && count >= 0 && start + count <= size(dim);
  if (type_.bits() >= 8) {
    part.offset_bytes_ = offset_bytes_ + start * stride(dim) * type_.bytes();
    return part;
  }
  const SizeExpr bits = start * stride(dim) * type_.bits();
  part.offset_bytes_ = offset_bytes_ + bits / 8;
  part.is_inside_ = part.is_inside_ && bits % 8 == 0;
  return part;
}

TensorExpr TensorExpr::transposed() const {
  TensorExpr swapped = view(extents_, strides_);
  std::swap(swapped.extents_[axis(-1)], swapped.extents_[axis(-2)]);
  std::swap(swapped.strides_[axis(-1)], swapped.strides_[axis(-2)]);
  return swapped;
}

TensorExpr TensorExpr::view(const std::vector<SizeExpr>& extents, const std::vector<SizeExpr>& strides) const {
  return view(type_, extents, strides);
}

TensorExpr TensorExpr::view(DType type, const std::vector<SizeExpr>& extents,
                            const std::vector<SizeExpr>& strides) const {
  if (extents.size() != strides.size() || extents.size() > Tensor::kMaxRank) {
    fail("a view of '{}' has {} extents and {} strides; it needs as many of each, and at most {}", source_->name,
         extents.size(), strides.size(), Tensor::kMaxRank);
  }
  TensorExpr made = *this;
  made.type_ = type;
  made.extents_ = extents;
  made.strides_ = strides;
  made.is_whole_ = false;
  return made;
}

SizeExpr ScalarExpr::value() const {
  if (type_.is_float()) fail("a scalar of type {} cannot be a size or a guard; only integers can", type_);
  return integer_ ? *integer_ : leaf_expression(Op::scalar, parameter_);
}

Plan::Ref NodeList::add(const std::shared_ptr<const Expression>& expression, SourceLine at) {
  if (const auto found = by_identity_.find(expression); found != by_identity_.end()) return found->second;
  Plan::Node node = expression->node;
  const auto& [a, b, c] = expression->operands;
  if (a) node.a = add(a, at);
  if (b) node.b = add(b, at);
  if (c) node.c = add(c, at);
  const auto [entry, is_new] =
      by_contents_.try_emplace({node.op, node.a, node.b, node.c, node.value}, static_cast<Plan::Ref>(nodes_.size()));
  if (is_new && nodes_.size() == Plan::kMaxNodes)
    fail(at, "the operation computes more than {} sizes for one call, which is the limit", Plan::kMaxNodes);
  if (is_new) nodes_.push_back(node);
  return by_identity_[expression] = entry->second;
}

}  // namespace heddle
