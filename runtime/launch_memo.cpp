#include "runtime/launch_memo.h"

namespace heddle::detail {

uint64_t telling_address_bits(const Plan& plan) {
  using Op = Plan::Op;
  bool computes = false;
  const auto uses = [&](Plan::Ref ref) { computes |= ref != Plan::kNone && plan.nodes[ref].op == Op::data; };
  for (const Plan::Node& node : plan.nodes) {
    if (node.op < Op::add || node.op > Op::convert) continue;
    uses(node.a);
    if (node.op != Op::convert) uses(node.b);
    if (node.op == Op::select) uses(node.c);
  }
  int32_t alignment = 16;  // TMA's.
  for (const Plan::Parameter& parameter : plan.parameters) {
    alignment = std::max(alignment, parameter.alignment);
    std::ranges::for_each(parameter.extents, uses);
    std::ranges::for_each(parameter.strides, uses);
  }
  for (const Plan::TensorMap& map : plan.tensor_maps) {
    for (const Plan::TensorMap::Axis& axis : map.axes) {
      uses(axis.extent);
      uses(axis.stride_bytes);
    }
  }
  for (const Plan::Requirement& rule : plan.requirements) uses(rule.holds);
  std::ranges::for_each(plan.grid, uses);
  return computes ? ~uint64_t{0} : alignment - 1;
}

}  // namespace heddle::detail
