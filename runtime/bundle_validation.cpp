// What a bundle must satisfy before a call may trust it.

#include <algorithm>

#include "runtime/support.h"
#include "runtime/target_table.h"
#include "runtime/variants.h"

namespace heddle::detail {

namespace {

using Op = Plan::Op;

void check(bool holds, const char* what) {
  if (!holds) fail("the bundle is damaged: it has {}", what);
}

bool all_within(const std::vector<int32_t>& indices, size_t count) {
  return std::ranges::all_of(indices, [&](int32_t index) { return within(index, count); });
}

bool is_tensor(const Plan& signature, int32_t index) {
  return within(index, signature.parameters.size()) && signature.parameters[index].is_tensor;
}

/// `first` is the position of the first node along its path. Returns that of the next.
size_t validate_nodes(const Plan& signature, const std::vector<Plan::Node>& nodes, size_t first) {
  check(first + nodes.size() <= Plan::kMaxNodes, "too many expressions");
  for (const Plan::Node& node : nodes) {
    bool sound = node.op == Op::constant || node.op == Op::sm_count;
    if (node.op == Op::dim) sound = within(node.a, signature.dims.size());
    if (node.op == Op::scalar) sound = within(node.a, signature.parameters.size()) && !is_tensor(signature, node.a);
    if (node.op == Op::data) sound = is_tensor(signature, node.a);
    if (node.op == Op::stride)
      sound = is_tensor(signature, node.a) && within(node.b, signature.parameters[node.a].extents.size());
    if (node.op >= Op::add && node.op <= Op::select)
      sound = within(node.a, first) && within(node.b, first) && (node.op != Op::select || within(node.c, first));
    check(sound && node.type == i64, "a bad expression");
    ++first;
  }
  return first;
}

void validate_plan(const OperationPlan& plan) {
  const Plan& signature = plan.signature;
  const size_t count = signature.parameters.size();
  check(count <= kMaxArguments && plan.rules.size() == count && plan.ranges.size() == signature.dims.size() &&
            (plan.leading_dim == Plan::kNone || within(plan.leading_dim, signature.dims.size())),
        "a bad signature");
  validate_nodes(signature, signature.nodes, 0);
  // Shapes are worked out before there are outputs to have a layout.
  check(std::ranges::none_of(signature.nodes,
                             [](const auto& node) { return node.op == Op::data || node.op == Op::stride; }),
        "a shape that depends on a layout");
  int folded = 0;
  for (int index = 0; index < std::ssize(signature.parameters); ++index) {
    const Plan::Parameter& p = signature.parameters[index];
    const ArgumentRule& rule = plan.rules[index];
    const auto is_extent = [&](Plan::Ref ref) { return ref == Plan::kNone || within(ref, signature.nodes.size()); };
    check(p.type.code < DType::kCount && p.access <= Access::in_out &&
              p.extents.size() <= (p.is_tensor ? Tensor::kMaxRank : 0) && std::ranges::all_of(p.extents, is_extent) &&
              all_within(rule.in_place_of, count) && rule.default_value.kind != Argument::Kind::tensor &&
              rule.default_value.kind <= Argument::Kind::real,
          "a bad parameter");
    folded += plan.has_leading_dims(index);
  }
  check(folded <= kMaxViews, "too many tensors with leading dimensions");
  for (const Plan::Dim& dim : signature.dims) {
    check(dim.multiple_of > 0 && is_tensor(signature, dim.argument) &&
              within(dim.axis, signature.parameters[dim.argument].extents.size()),
          "a bad dimension");
  }
}

void validate_argument(const Plan& signature, const Variant& variant, const StoredOperand& passed, size_t nodes) {
  using Kind = StoredOperand::Kind;
  check(passed.kind < Kind::count, "an unknown kind of argument");
  if (passed.kind == Kind::argument) check(within(passed.index, signature.parameters.size()), "an unknown argument");
  if (passed.kind == Kind::integer) check(within(passed.index, nodes), "an unknown expression");
  if (passed.kind != Kind::argument_view && passed.kind != Kind::temporary_view) return;
  check((passed.kind == Kind::argument_view ? is_tensor(signature, passed.index)
                                            : within(passed.index, variant.temporaries.size())) &&
            passed.type.code < DType::kCount && within(passed.offset_bytes, nodes) &&
            passed.extents.size() <= Tensor::kMaxRank && passed.strides.size() == passed.extents.size() &&
            all_within(passed.extents, nodes) && all_within(passed.strides, nodes),
        "a bad view");
}

void validate_variant(const Plan& signature, const BundleCode& code, const Variant& variant, size_t first) {
  const size_t nodes = validate_nodes(signature, variant.nodes, first);
  check(variant.temporaries.size() <= kMaxViews, "too many temporaries");
  for (const Temporary& temporary : variant.temporaries) {
    check(temporary.type.code < DType::kCount && temporary.extents.size() <= Tensor::kMaxRank &&
              all_within(temporary.extents, nodes),
          "a bad temporary");
  }
  for (const Launch& launch : variant.launches) {
    const auto views = std::ranges::count_if(launch.arguments, [](const StoredOperand& passed) {
      return passed.kind == StoredOperand::Kind::argument_view || passed.kind == StoredOperand::Kind::temporary_view;
    });
    check(within(launch.kernel, code.kernels.size()) && launch.arguments.size() <= kMaxArguments && views <= kMaxViews,
          "a bad launch");
    for (const StoredOperand& passed : launch.arguments) validate_argument(signature, variant, passed, nodes);
  }
}

void validate_code(const Plan& signature, const BundleCode& code) {
  if (!is_known(code.arch))
    fail("the bundle has code for an architecture that this Heddle does not know; upgrade Heddle");
  // Several paths may lead to one decision, but all with as many expressions.
  constexpr size_t kUnreached = SIZE_MAX;
  std::vector<size_t> firsts(code.decisions.size(), kUnreached);
  check(!firsts.empty(), "no variants");
  firsts[0] = 0;
  for (size_t at = 0; at < firsts.size(); ++at) {
    const Decision& decision = code.decisions[at];
    check(firsts[at] != kUnreached, "a guard that nothing leads to");
    const size_t nodes = validate_nodes(signature, decision.nodes, firsts[at]);
    if (decision.tested == Plan::kNone) {
      check(within(decision.variant, code.variants.size()), "an unknown variant");
      validate_variant(signature, code, code.variants[decision.variant], nodes);
      continue;
    }
    check(within(decision.tested, nodes) && (decision.shown == Plan::kNone || within(decision.shown, nodes)),
          "a bad guard");
    const SizeRange* before = nullptr;
    for (const Decision::Branch& branch : decision.branches) {
      check(branch.values.low <= branch.values.high && (!before || before->high < branch.values.low) &&
                within(branch.next, firsts.size()) && static_cast<size_t>(branch.next) > at &&
                (firsts[branch.next] == kUnreached || firsts[branch.next] == nodes),
            "a bad branch");
      firsts[branch.next] = nodes;
      before = &branch.values;
    }
  }
}

}  // namespace

void validate(const BundleContents& bundle) {
  validate_plan(bundle.plan);
  check(!bundle.codes.empty(), "no code");
  for (const BundleCode& code : bundle.codes) validate_code(bundle.plan.signature, code);
}

}  // namespace heddle::detail
