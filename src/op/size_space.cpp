#include "src/op/size_space.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "runtime/arithmetic.h"
#include "runtime/support.h"
#include "src/op/key_text.h"

namespace heddle::detail {

using Op = Plan::Op;

namespace {

/// Values saturate here, beyond any size, so that nothing overflows.
constexpr int64_t kHuge = int64_t{1} << 62;
constexpr SizeRange kAnything{-kHuge, kHuge};
/// How far a variable with no range of its own is explored.
constexpr int64_t kLargestDim = int64_t{1} << 40, kMostSms = 1024;

__extension__ using Wide = __int128;

bool is_point(const SizeRange& range) { return range.low == range.high; }

SizeRange hull(std::initializer_list<Wide> values) {
  const auto clamped = [](Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, -kHuge, kHuge)); };
  return {clamped(std::min(values)), clamped(std::max(values))};
}

SizeRange verdict(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

SizeRange combine(Op op, const SizeRange& a, const SizeRange& b) {
  const Wide a_low = a.low;
  const Wide a_high = a.high;
  const bool apart = a.high < b.low || b.high < a.low;
  const bool same = is_point(a) && a == b;
  switch (op) {
    case Op::add: return hull({a_low + b.low, a_high + b.high});
    case Op::sub: return hull({a_low - b.high, a_high - b.low});
    case Op::mul: return hull({a_low * b.low, a_low * b.high, a_high * b.low, a_high * b.high});
    case Op::div:
      return b.contains(0) ? kAnything : hull({a_low / b.low, a_low / b.high, a_high / b.low, a_high / b.high});
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::eq: return verdict(same, apart);
    case Op::ne: return verdict(apart, same);
    case Op::lt: return verdict(a.high < b.low, a.low >= b.high);
    case Op::le: return verdict(a.high <= b.low, a.low > b.high);
    default: break;
  }
  if (int64_t exact = 0; is_point(a) && is_point(b))
    return apply_i64(op, a.low, b.low, exact) ? hull({exact}) : kAnything;
  if (a.low < 0 || b.low < 0) return kAnything;
  if (op == Op::rem && b.low > 0) {
    const bool one_lap = is_point(b) && a.low / b.low == a.high / b.low;
    return one_lap ? SizeRange{a.low % b.low, a.high % b.low} : SizeRange{0, std::min(a.high, b.high - 1)};
  }
  if (op == Op::bit_and && std::max(a.high, b.high) <= 1) return {a.low & b.low, a.high & b.high};
  if (op == Op::bit_or && std::max(a.high, b.high) <= 1) return {a.low | b.low, a.high | b.high};
  return kAnything;
}

/// Wide ranges are cut by ratio, since guards lie as thickly between 1 and 1,000 as between that and a million.
int64_t middle(const SizeRange& range) {
  if (range.low < 0) return range.high >= 0 ? -1 : range.low + (range.high - range.low) / 2;
  const auto mean =
      static_cast<int64_t>(std::sqrt((static_cast<double>(range.low) + 1) * static_cast<double>(range.high)));
  return std::clamp(mean, range.low, range.high - 1);
}

}  // namespace

SizeSpace::Box SizeSpace::whole() const {
  Box box;
  for (size_t dim = 0; dim < plan_.ranges.size(); ++dim) {
    const SizeRange& range = plan_.ranges[dim];
    const int64_t largest = plan_.signature.dims[dim].type == i32 ? INT32_MAX : kLargestDim;
    box.push_back({range.low, range == SizeRange() ? largest : std::min(range.high, kHuge)});
  }
  for (const Plan::Parameter& parameter : plan_.signature.parameters) {
    const bool counts = !parameter.is_tensor && !parameter.type.is_float();
    const int64_t largest =
        parameter.type == boolean
            ? 1
            : static_cast<int64_t>(low_bits(std::min(parameter.type.bits() - parameter.type.is_signed(), 40)));
    box.push_back(counts ? SizeRange{parameter.type.is_signed() ? -largest - 1 : 0, largest} : SizeRange{0, 0});
  }
  box.push_back({1, kMostSms});
  return box;
}

const std::string& SizeSpace::fallback(size_t dim) const {
  return std::ranges::find(declared_.keys, plan_.signature.dims[dim].name, &Operation::Key::name)->fallback;
}

std::optional<size_t> SizeSpace::default_dim(size_t dim) const {
  for (size_t earlier = 0; earlier < dim; ++earlier) {
    if (plan_.signature.dims[earlier].name == fallback(dim)) return earlier;
  }
  return std::nullopt;
}

SizeSpace::Box SizeSpace::usual_point(bool refuses_ranges) const {
  const std::vector<Plan::Dim>& dims = plan_.signature.dims;
  Box point;
  const auto add = [&](int64_t value) { point.push_back({value, value}); };
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const std::string& name = dims[dim].name;
    const SizeRange& range = plan_.ranges[dim];
    const std::optional<size_t> model = default_dim(dim);
    if (range != SizeRange()) {
      add(refuses_ranges ? Keys{{{name, to_string(range)}}}.count(name) : range.high);
    } else {
      add(model ? point[*model].low : Keys{{{name, fallback(dim)}}}.count(name));
    }
  }
  for (const ArgumentRule& rule : plan_.rules)
    add(rule.has_default ? rule.default_value.integer : std::stoi(kUsualScalar));
  add(target_.sm_count);
  return point;
}

SizeSpace::Bounds SizeSpace::leaf_bounds(const Plan::Node& node, const Box& box,
                                         const std::vector<Bounds>& shapes) const {
  const auto variable = [&](size_t index) { return Bounds{box[index], bit_of(index)}; };
  if (node.op == Op::constant) return {hull({node.value})};
  if (node.op == Op::dim) return variable(node.a);
  if (node.op == Op::scalar) return variable(plan_.ranges.size() + node.a);
  if (node.op == Op::sm_count) return variable(box.size() - 1);
  if (node.op == Op::data) return {{0, 0}};
  const std::vector<Plan::Ref>& extents = plan_.signature.parameters[node.a].extents;
  Bounds stride{{1, 1}};
  bool may_be_zero = false;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    const Bounds& extent = shapes[extents[axis]];
    if (extent.values.high <= (axis == node.b ? 1 : 0) && extent.values.low >= 0) return {{0, 0}};
    const bool zeroes = extent.values.low <= (axis == node.b ? 1 : 0);
    may_be_zero |= zeroes;
    if (axis > node.b) stride.values = combine(Op::mul, stride.values, extent.values);
    if (axis > node.b || zeroes) stride.variables |= extent.variables;
  }
  if (may_be_zero) stride.values.low = 0;
  return stride;
}

std::vector<SizeSpace::Bounds> SizeSpace::bounds(const std::vector<Plan::Node>& nodes, const Box& box,
                                                 const std::vector<Bounds>& shapes) const {
  std::vector<Bounds> all;
  all.reserve(nodes.size());
  for (const Plan::Node& node : nodes) {
    Bounds next;
    if (node.op < Op::add) {
      next = leaf_bounds(node, box, shapes);
    } else if (const Bounds& a = all[node.a], &b = all[node.b]; node.op != Op::select) {
      next = {combine(node.op, a.values, b.values), a.variables | b.variables};
    } else if (const Bounds& c = all[node.c]; !a.values.contains(0) || is_point(a.values)) {
      next = a.values.contains(0) ? c : b;
    } else {
      next = {hull({b.values.low, b.values.high, c.values.low, c.values.high}),
              a.variables | b.variables | c.variables};
    }
    if (is_point(next.values)) next.variables = 0;
    all.push_back(next);
  }
  return all;
}

std::vector<SizeSpace::Bounds> SizeSpace::bounds(const std::vector<Plan::Node>& nodes, const Box& box) const {
  return bounds(nodes, box, bounds(plan_.signature.nodes, box, {}));
}

bool SizeSpace::keep_multiples(Box& box) const {
  for (size_t dim = 0; dim < plan_.ranges.size(); ++dim) {
    const int64_t step = plan_.signature.dims[dim].multiple_of;
    box[dim] = {round_up(box[dim].low, step), box[dim].high / step * step};
    if (box[dim].low > box[dim].high) return false;
  }
  return true;
}

SizeSpace::Search SizeSpace::find(const std::vector<Plan::Node>& nodes, const std::vector<Constraint>& constraints,
                                  const Box& box, int effort) const {
  // The variables that leave a constraint undecided; nothing if one fails throughout.
  const auto undecided = [&](const Box& part) -> std::optional<uint64_t> {
    const std::vector<Bounds> all = bounds(nodes, part);
    uint64_t variables = 0;
    for (const auto& [ref, wanted] : constraints) {
      const SizeRange& values = all[ref].values;
      const bool always = wanted.contains(values.low) && wanted.contains(values.high);
      if (values.high < wanted.low || values.low > wanted.high || (!always && all[ref].variables == 0))
        return std::nullopt;
      if (!always) variables |= all[ref].variables;
    }
    return variables;
  };
  // Breadth first, so that no region whose guards cannot be told apart uses up all the effort.
  std::deque<Box> parts{box};
  for (; !parts.empty() && effort > 0; parts.pop_front(), --effort) {
    Box part = parts.front();
    const std::optional<uint64_t> variables = keep_multiples(part) ? undecided(part) : std::nullopt;
    if (!variables) continue;
    // The least point with no size of 0, where there is one: a definition may divide by its sizes.
    Box point = part;
    for (SizeRange& range : point) range.low = std::clamp<int64_t>(1, range.low, range.high);
    keep_multiples(point);
    for (SizeRange& range : point) range.high = range.low;
    if (*variables == 0 || undecided(point) == uint64_t{0}) return {point};

    const auto width = [&](size_t index) {
      return (*variables & bit_of(index)) != 0 ? part[index].high - part[index].low : 0;
    };
    size_t widest = 0;
    for (size_t index = 0; index < part.size(); ++index) widest = width(index) > width(widest) ? index : widest;
    if (width(widest) == 0) continue;
    const int64_t cut = middle(part[widest]);
    parts.push_back(part);
    parts.back()[widest].high = cut;
    parts.push_back(part);
    parts.back()[widest].low = cut + 1;
  }
  return {.is_empty = parts.empty()};
}

std::vector<Tensor> SizeSpace::tensors_at(const Box& point) const {
  const std::vector<Bounds> shapes = bounds(plan_.signature.nodes, point, {});
  std::vector<Tensor> tensors;
  for (const Plan::Parameter& parameter : plan_.signature.parameters) {
    // Not by `Tensor`'s constructor, which refuses the largest points.
    Tensor& tensor = tensors.emplace_back();
    tensor.type = parameter.type;
    tensor.rank = static_cast<int>(parameter.extents.size());
    SizeRange dense{1, 1};
    for (int dim = tensor.rank - 1; dim >= 0; --dim) {
      const SizeRange extent =
          parameter.extents[dim] == Plan::kNone ? SizeRange{1, 1} : shapes[parameter.extents[dim]].values;
      if (!is_point(extent))
        fail("{}: with these sizes, the shape of '{}' divides by zero", plan_.name, parameter.name);
      tensor.extents[dim] = extent.low;
      tensor.strides[dim] = dense.low;
      dense = combine(Op::mul, dense, extent);
    }
  }
  return tensors;
}

std::vector<Argument> SizeSpace::arguments_at(const Box& point, const std::vector<Tensor>& tensors) const {
  std::vector<Argument> arguments;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Plan::Parameter& parameter = plan_.signature.parameters[index];
    if (parameter.is_tensor) {
      arguments.emplace_back(tensors[index]);
    } else if (parameter.type.is_float()) {
      arguments.emplace_back(std::max(1.0, plan_.rules[index].least));
    } else {
      arguments.emplace_back(point[plan_.ranges.size() + index].low);
    }
  }
  return arguments;
}

}  // namespace heddle::detail
