#include "heddle/runtime/plan.h"

#include <algorithm>

#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

/// Shared operands could make the text grow exponentially, so deep ones are left out.
std::string show(const Plan& plan, Plan::Ref ref, int depth) {
  using Op = Plan::Op;
  static constexpr std::array kSymbols{"+",  "-", "*", "/", "%",  "min", "max", "<<",
                                       ">>", "&", "|", "^", "==", "!=",  "<",   "<="};
  if (depth > 8) return "...";
  const Plan::Node& node = plan.nodes[ref];
  const auto operand = [&](Plan::Ref other) { return show(plan, other, depth + 1); };
  switch (node.op) {
    case Op::constant: return format("{}", node.value);
    case Op::dim: return plan.dims[node.a].name;
    case Op::data: return plan.parameters[node.a].name + ".data";
    case Op::stride: return format("{}.stride({})", plan.parameters[node.a].name, node.b);
    case Op::scalar: return plan.parameters[node.a].name;
    case Op::sm_count: return "sm_count";
    case Op::max_clusters: return "max_clusters";
    case Op::scratch: return "scratch";
    case Op::zeroed_scratch: return "zeroed_scratch";
    case Op::device_id: return "device_id";
    case Op::device_count: return "device_count";
    case Op::peer_offset: return format("{}.offset_to({})", plan.parameters[node.a].name, operand(node.b));
    case Op::multicast_offset: return plan.parameters[node.a].name + ".offset_to_all";
    case Op::select: return format("({} ? {} : {})", operand(node.a), operand(node.b), operand(node.c));
    case Op::convert: return format("{}({})", node.type, operand(node.a));
    default: break;
  }
  const char* symbol = kSymbols.at(static_cast<size_t>(node.op) - static_cast<size_t>(Op::add));
  if (node.op == Op::min || node.op == Op::max) return format("{}({}, {})", symbol, operand(node.a), operand(node.b));
  return format("({} {} {})", operand(node.a), symbol, operand(node.b));
}

}  // namespace

bool Plan::is_symmetric(int parameter) const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return node.op == Op::device_id && node.a == parameter; });
}

std::string to_string(const Plan& plan, Plan::Ref ref) { return show(plan, ref, 0); }

std::string to_string(const Plan& plan) {
  const auto describe = [&](const Plan::Parameter& parameter) {
    if (!parameter.is_tensor) return format("{}: {}", parameter.name, parameter.type);
    static constexpr std::array kAccess{"in", "out", "in-out"};
    const bool is_symmetric = plan.is_symmetric(static_cast<int>(&parameter - plan.parameters.data()));
    return format("{} {}: {}{}[{}]", kAccess.at(static_cast<size_t>(parameter.access)), parameter.name,
                  is_symmetric ? "symmetric " : "", parameter.type,
                  join(parameter.extents, ", ", [&](Plan::Ref ref) { return to_string(plan, ref); }));
  };
  return "(" + join(plan.parameters, ", ", describe) + ")";
}

}  // namespace heddle
