// Checking an operation's arguments, and choosing its variant.

#include "runtime/operation_call.h"

#include <algorithm>

#include "runtime/arithmetic.h"
#include "runtime/overlap.h"
#include "runtime/support.h"

namespace heddle::detail {

using Op = Plan::Op;

OperationCall::OperationCall(const OperationPlan& plan, std::span<const Argument> arguments, int sm_count,
                             Outputs outputs)
    : plan_(plan), parameters_(plan.signature.parameters), sm_count_(sm_count) {
  place_arguments(arguments, outputs);
  const auto count = static_cast<int>(parameters_.size());
  for (int index = 0; index < count; ++index) {
    if (!given_[index]) continue;
    if (plan.has_leading_dims(index)) fold(index);
    if (arguments_.items[index].tensor->rank != std::ssize(parameters_[index].extents)) refuse_tensor(index);
  }
  evaluate(plan.signature.nodes);
  for (int index = 0; index < count; ++index) {
    if (given_[index]) check_tensor(index);
  }
  for (int index = 0; index < std::ssize(plan.ranges); ++index) check_dim(index);
  for (int index = 0; index < count; ++index) {
    if (plan.rules[index].exclusive && given_[index]) check_overlaps(index);
  }
}

void OperationCall::place_arguments(std::span<const Argument> given, Outputs outputs) {
  size_t next = 0;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Plan::Parameter& wanted = parameters_[index];
    Argument& placed = arguments_.items[index];
    given_[index] = nullptr;
    if (outputs == Outputs::left_out && is_output(wanted)) {
      placed = Argument();
      continue;
    }
    if (next < given.size()) {
      placed = given[next++];
    } else if (const ArgumentRule& rule = plan_.rules[index]; rule.has_default) {
      placed = rule.default_value;
    } else {
      fail("{}: got {} arguments, and '{}' is missing; the signature is {}", plan_.name, given.size(), wanted.name,
           plan_);
    }
    if (wanted.is_tensor != (placed.kind == Argument::Kind::tensor)) {
      fail("{}: argument '{}' must be a {}; the signature is {}", plan_.name, wanted.name,
           wanted.is_tensor ? "tensor" : "number", plan_);
    }
    if (wanted.is_tensor) {
      given_[index] = placed.tensor;
    } else {
      check_scalar(static_cast<int>(index));
    }
  }
  if (next < given.size()) fail("{}: got {} arguments, but takes {}: {}", plan_.name, given.size(), next, plan_);
}

void OperationCall::check_scalar(int index) const {
  const Plan::Parameter& wanted = parameters_[index];
  const Argument& given = arguments_.items[index];
  const double value = given.kind == Argument::Kind::real ? given.real : static_cast<double>(given.integer);
  if (given.kind == Argument::Kind::real && !wanted.type.is_float())
    fail("{}: argument '{}' is {}, given as a float, but must be an integer of type {}", plan_.name, wanted.name, value,
         wanted.type);
  if (const double least = plan_.rules[index].least; least > ArgumentRule().least && !(value >= least))
    fail("{}: {} is {}, but must be {} or more", plan_.name, wanted.name, value, least);
}

void OperationCall::fold(int index) {
  const Tensor& whole = *given_[index];
  const int trailing = static_cast<int>(parameters_[index].extents.size()) - 1;
  const int leading = whole.rank - trailing;
  if (leading < 0 || whole.rank > Tensor::kMaxRank) refuse_tensor(index);
  if (!leader_) {
    leader_ = &whole;
    leading_rank_ = leading;
  }
  if (leading == 1) return;
  const int64_t count = element_count({whole.extents.data(), static_cast<size_t>(leading)});
  int64_t stride = 0;
  int64_t inside = 1;
  for (int dim = leading - 1; dim >= 0 && whole.size() > 0; --dim) {
    if (whole.extents[dim] == 1) continue;
    if (inside == 1) stride = whole.strides[dim];
    if (int64_t dense = 0; __builtin_mul_overflow(stride, inside, &dense) || whole.strides[dim] != dense) {
      fail<FoldError>(
          "{}: the tensor '{}' has the shape {} and the strides {}, so its first {} dimensions cannot be folded into "
          "one; {}",
          plan_.name, parameters_[index].name, whole.shape(), std::span(whole.strides.data(), whole.rank), leading,
          parameters_[index].access == Access::in ? "pass a contiguous copy" : "it is written, so keep it contiguous");
    }
    inside *= whole.extents[dim];
  }
  Tensor& folded = folded_.items[folded_count_++] = whole;
  folded.rank = trailing + 1;
  folded.extents[0] = count;
  folded.strides[0] = stride;
  std::copy_n(whole.extents.begin() + leading, trailing, folded.extents.begin() + 1);
  std::copy_n(whole.strides.begin() + leading, trailing, folded.strides.begin() + 1);
  arguments_.items[index].tensor = &folded;
}

void OperationCall::check_tensor(int index) const {
  const Plan::Parameter& wanted = parameters_[index];
  const Tensor& tensor = *arguments_.items[index].tensor;
  bool fits = tensor.type == wanted.type;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const Plan::Ref ref = wanted.extents[dim];
    fits &= ref == Plan::kNone || tensor.extents[dim] == values_[ref] || !is_settled(ref);
  }
  if (const Tensor& whole = *given_[index]; leader_ && plan_.has_leading_dims(index)) {
    fits &= whole.rank - tensor.rank + 1 == leading_rank_ &&
            std::equal(whole.extents.begin(), whole.extents.begin() + leading_rank_, leader_->extents.begin());
  }
  if (!fits) refuse_tensor(index);
}

void OperationCall::refuse_tensor(int index) const {
  const Tensor& given = *given_[index];
  if (given.rank < 0 || given.rank > Tensor::kMaxRank)
    fail("{}: the tensor '{}' has a rank of {}", plan_.name, parameters_[index].name, given.rank);
  const std::string start =
      format("{}: the tensor '{}' is {}{}", plan_.name, parameters_[index].name, given.type, given.shape());
  if (count_ == 0) fail("{}, but needs the dimensions {}", start, describe_extents(plan_, index));
  const bool is_known = std::ranges::all_of(parameters_[index].extents, [&](Plan::Ref ref) { return is_settled(ref); });
  if (!is_known) fail("{}, but must be {}{}", start, parameters_[index].type, describe_extents(plan_, index));
  const Tensor wanted = output(index);
  const std::string& hint = plan_.rules[index].hint;
  std::string origins;
  for (int axis = 0; axis < wanted.rank && wanted.rank == given.rank && !plan_.has_leading_dims(index); ++axis) {
    const Plan::Node& node = plan_.signature.nodes[parameters_[index].extents[axis]];
    if (node.op != Plan::Op::dim || wanted.extents[axis] == given.extents[axis]) continue;
    const Plan::Dim& origin = plan_.signature.dims[node.a];
    origins += format("; {} comes from '{}', which is {}", origin.name, parameters_[origin.argument].name,
                      describe_extents(plan_, origin.argument));
  }
  fail("{}, but to fit the others it must be {}{}, as {}{}{}", start, wanted.type, wanted.shape(),
       describe_extents(plan_, index), hint.empty() ? "" : ": " + fill_hole(hint, wanted.size()), origins);
}

void OperationCall::check_dim(int index) const {
  const Plan::Dim& declared = plan_.signature.dims[index];
  if (!given_[declared.argument]) return;
  const int64_t size = dim(index);
  if (!plan_.ranges[index].contains(size)) {
    fail<RangeError>("{}: the tensor '{}' has {}={}, but the operation was made for {}={}", plan_.name,
                     parameters_[declared.argument].name, declared.name, size, declared.name, plan_.ranges[index]);
  }
  if (declared.multiple_of != 1 && size % declared.multiple_of != 0) {
    fail("{}: dimension {} of argument '{}' is {}, but '{}' must be a multiple of {}", plan_.name, declared.axis,
         parameters_[declared.argument].name, size, declared.name, declared.multiple_of);
  }
}

void OperationCall::check_overlaps(int index) const {
  const Tensor& written = *given_[index];
  for (int other = 0; other < std::ssize(parameters_); ++other) {
    if (other == index || !given_[other] || !overlap(written, *given_[other])) continue;
    const bool may_be_it = std::ranges::count(plan_.rules[index].in_place_of, other) > 0;
    if (may_be_it && is_same_view(written, *given_[other])) continue;
    fail("{}: '{}' is written, and overlaps '{}' in memory; {}", plan_.name, parameters_[index].name,
         parameters_[other].name,
         may_be_it ? "it must be that very tensor, with the same type and strides, or lie apart from it"
                   : "give it memory of its own");
  }
}

int64_t OperationCall::dim(int index) const {
  const Plan::Dim& declared = plan_.signature.dims[index];
  if (given_[declared.argument]) return arguments_.items[declared.argument].tensor->extents[declared.axis];
  // Only an output has it, and that is left out.
  return std::max<int64_t>(1, plan_.ranges[index].low) * (plan_.ranges[index].high != 0);
}

bool OperationCall::is_settled(Plan::Ref ref) const {
  if (ref == Plan::kNone) return false;
  // Operands come before their users, so one pass downward finds all that `ref` rests on.
  std::array<bool, Plan::kMaxNodes> needed;
  std::fill_n(needed.begin(), ref, false);
  needed[ref] = true;
  for (; ref >= 0; --ref) {
    const Plan::Node& node = plan_.signature.nodes[ref];
    if (!needed[ref]) continue;
    if (node.op >= Op::add) needed[node.a] = needed[node.b] = needed[node.op == Op::select ? node.c : node.a] = true;
    if (node.op == Op::dim && !given_[plan_.signature.dims[node.a].argument] &&
        plan_.ranges[node.a].low != plan_.ranges[node.a].high)
      return false;
  }
  return true;
}

Tensor OperationCall::output(int parameter) const {
  const Plan::Parameter& wanted = parameters_[parameter];
  Tensor tensor;
  tensor.type = wanted.type;
  const bool unfolds = leader_ && plan_.has_leading_dims(parameter);
  if (unfolds) {
    tensor.rank = leading_rank_;
    tensor.extents = leader_->extents;
  }
  for (size_t dim = unfolds ? 1 : 0; dim < wanted.extents.size(); ++dim) {
    const Plan::Ref ref = wanted.extents[dim];
    if (!is_settled(ref) || values_[ref] < 0) {
      fail("{}: the inputs do not give dimension {} of '{}', {}, a value of 0 or more; pass that output in", plan_.name,
           dim, wanted.name, describe_extents(plan_, parameter));
    }
    if (tensor.rank == Tensor::kMaxRank)
      fail("{}: '{}' would have more than {} dimensions", plan_.name, wanted.name, Tensor::kMaxRank);
    tensor.extents[tensor.rank++] = values_[ref];
  }
  const bool empty = tensor.size() == 0;
  for (int64_t dim = tensor.rank - 1, dense = 1; dim >= 0; --dim) {
    tensor.strides[dim] = dense;
    if (!empty) dense *= tensor.extents[dim];
  }
  return tensor;
}

void OperationCall::evaluate(std::span<const Plan::Node> nodes) {
  const int64_t* const values = values_.data();
  const Argument* const arguments = arguments_.items.data();
  const auto quick = [&](const Plan::Node& node, Op op, int64_t& result) __attribute__((always_inline)) {
    if (op == Op::dim) result = dim(node.a);
    if (op == Op::data) result = reinterpret_cast<int64_t>(arguments[node.a].tensor->data);
    if (op == Op::stride) result = plan_stride(*arguments[node.a].tensor, node.b);
    return op < Op::add || apply_i64(op, values[node.a], values[node.b], result);
  };
  evaluate_nodes(nodes, values_.data() + count_, quick, [this](const Plan::Node& node) { return evaluate(node); });
  count_ += static_cast<int>(nodes.size());
}

int64_t OperationCall::evaluate(const Plan::Node& node) const {
  if (node.op == Op::scalar) return arguments_.items[node.a].integer;
  if (node.op < Op::add) return sm_count_;
  if (node.op == Op::select) return values_[values_[node.a] != 0 ? node.b : node.c];
  int64_t result = 0;
  if (!apply_i64(node.op, values_[node.a], values_[node.b], result))
    fail("{}: with these arguments, one of its sizes divides by zero", plan_.name);
  return result;
}

int32_t OperationCall::choose(const Decisions& decisions) {
  restart();
  for (size_t at = 0; at < decisions.size();) {
    const Decision& decision = decisions[at];
    if (!decision.nodes.empty()) evaluate(decision.nodes);
    if (decision.tested == Plan::kNone) return decision.variant;
    const int64_t value = values_[decision.tested];
    const auto branch = std::ranges::lower_bound(decision.branches, value, {},
                                                 [](const Decision::Branch& each) { return each.values.high; });
    if (branch == decision.branches.end() || value < branch->values.low) {
      if (!decision.refusal.empty()) refuse(decision);
      break;
    }
    at = branch->next;
  }
  return -1;
}

void OperationCall::refuse(const Decision& rule) const {
  std::vector<std::string> tensors;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    if (const Tensor* tensor = given_[index])
      tensors.push_back(format("{} is {}{}", parameters_[index].name, tensor->type, tensor->shape()));
  }
  fail("{}: {} ({})", plan_.name,
       rule.shown == Plan::kNone ? rule.refusal : fill_hole(rule.refusal, values_[rule.shown]), join(tensors));
}

}  // namespace heddle::detail
