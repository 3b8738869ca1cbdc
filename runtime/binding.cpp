#include "runtime/binding.h"

#include <algorithm>

#include "runtime/arithmetic.h"
#include "runtime/support.h"

namespace heddle::detail {

using Op = Plan::Op;

namespace {

std::string describe_location(int location) {
  return location == Tensor::kHost ? "in host memory" : format("on GPU {}", location);
}

int64_t scalar_bits(const Argument& argument, DType type) {
  if (!type.is_float()) return argument.integer;
  if (argument.kind == Argument::Kind::real) return static_cast<int64_t>(encode(type, argument.real));
  const DType given = argument.kind == Argument::Kind::integer ? i64 : u64;
  return static_cast<int64_t>(encode(type, decode(given, static_cast<uint64_t>(argument.integer))));
}

}  // namespace

std::string describe_number(const Argument& argument) {
  if (argument.kind == Argument::Kind::real) return format("{}", argument.real);
  if (argument.kind == Argument::Kind::big_unsigned) return format("{}", static_cast<uint64_t>(argument.integer));
  return format("{}", argument.integer);
}

std::optional<int64_t> apply(Op op, DType type, int64_t a, int64_t b) {
  ensure(op >= Op::add && op <= Op::le, "not a binary operation");
  const auto ua = static_cast<uint64_t>(a);
  const auto ub = static_cast<uint64_t>(b);
  if (op == Op::shr && !type.is_signed()) return ub >= 64 ? 0 : static_cast<int64_t>(ua >> ub);
  if (type == u64) {
    if ((op == Op::div || op == Op::rem) && b != 0) return static_cast<int64_t>(op == Op::div ? ua / ub : ua % ub);
    if (op == Op::min || op == Op::max) return (ua < ub) == (op == Op::min) ? a : b;
    if (op == Op::lt || op == Op::le) return op == Op::lt ? ua < ub : ua <= ub;
  }
  int64_t result = 0;
  if (!apply_i64(op, a, b, result)) return std::nullopt;
  return op <= Op::div || op == Op::shl ? wrap(type, static_cast<uint64_t>(result)) : result;
}

template <class... Args>
void Binding::refuse(std::string_view pattern, const Args&... args) const {
  fail("{}: {}", kernel_, detail::format(pattern, args...));
}

Binding::Binding(const std::string& kernel, const Plan& plan, const Capacity& capacity, int max_sms,
                 std::span<const Argument> arguments)
    : kernel_(kernel), plan_(plan), capacity_(capacity), arguments_(arguments) {
  if (arguments.size() != plan.parameters.size()) {
    refuse("got {} arguments, but takes {}: {}", arguments.size(), plan.parameters.size(), to_string(plan));
  }
  if (max_sms < 0) refuse("max_sms is {}; it must be positive, or 0 for all", max_sms);
  if (max_sms > 0 && max_sms < capacity.sm_count) {
    capacity_.sm_count = max_sms;
    const int blocks_per_sm =
        static_cast<int>(divide_up(int64_t{capacity.max_clusters} * plan.cluster_size(), capacity.sm_count));
    capacity_.max_clusters = std::clamp(max_sms * blocks_per_sm / plan.cluster_size(), 1, capacity.max_clusters);
  }
  for (size_t index = 0; index < arguments.size(); ++index) check_kind(index);
  for (const Plan::Dim& dim : plan.dims) check_dim(dim);
  evaluate();
  for (size_t index = 0; index < arguments.size(); ++index) check_layout(index);
  for (const Plan::Requirement& rule : plan.requirements) {
    if (values_[rule.holds] != 0) continue;
    refuse("{}", rule.shown == Plan::kNone ? rule.message : fill_hole(rule.message, values_[rule.shown]));
  }
  check_grid();
}

void Binding::check_kind(size_t index) const {
  const Plan::Parameter& wanted = plan_.parameters[index];
  const Argument& given = arguments_[index];
  if (wanted.is_tensor != (given.kind == Argument::Kind::tensor)) {
    refuse("argument '{}' must be a {}; the signature is {}", wanted.name, wanted.is_tensor ? "tensor" : "number",
           to_string(plan_));
  }
  if (!wanted.is_tensor) {
    const bool held = wanted.type.is_float() || (given.kind == Argument::Kind::integer
                                                     ? fits(given.integer, wanted.type)
                                                     : given.kind != Argument::Kind::real && wanted.type == u64);
    if (!held)
      refuse("argument '{}' is {}, which its type {} cannot hold", wanted.name, describe_number(given), wanted.type);
    return;
  }
  const Tensor& tensor = *given.tensor;
  if (tensor.type != wanted.type)
    refuse("argument '{}' has type {}, but must be {}", wanted.name, tensor.type, wanted.type);
  if (tensor.rank != std::ssize(wanted.extents)) {
    refuse("argument '{}' has rank {} (shape {}), but must have rank {}", wanted.name, tensor.rank, tensor.shape(),
           wanted.extents.size());
  }
  if (tensor.device != Tensor::kUnknown && tensor.device != capacity_.location) {
    refuse("argument '{}' is {}, but the kernel's device needs it {}", wanted.name, describe_location(tensor.device),
           describe_location(capacity_.location));
  }
}

void Binding::check_dim(const Plan::Dim& dim) const {
  const int64_t extent = arguments_[dim.argument].tensor->extents[dim.axis];
  const std::string& owner = plan_.parameters[dim.argument].name;
  if (extent < 0 || (dim.type == i32 && extent > INT32_MAX)) {
    refuse("dimension {} of argument '{}' is {}, which '{}' cannot hold: it is an {} of 0 or more", dim.axis, owner,
           extent, dim.name, dim.type);
  }
  if (dim.multiple_of != 1 && extent % dim.multiple_of != 0) {
    refuse("dimension {} of argument '{}' is {}, but '{}' must be a multiple of {}", dim.axis, owner, extent, dim.name,
           dim.multiple_of);
  }
}

void Binding::check_layout(size_t index) const {
  const Plan::Parameter& wanted = plan_.parameters[index];
  if (!wanted.is_tensor) return;
  const Tensor& tensor = *arguments_[index].tensor;
  bool empty = false;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    const Plan::Ref ref = wanted.extents[dim];
    empty |= tensor.extents[dim] == 0;
    if (tensor.extents[dim] == values_[ref]) continue;
    const Plan::Node& node = plan_.nodes[ref];
    std::string rule = format("{}", values_[ref]);
    if (node.op != Op::constant) rule = format("{} = {}", to_string(plan_, ref), rule);
    if (node.op == Op::dim) {
      const Plan::Dim& first = plan_.dims[node.a];
      rule += format(", as in dimension {} of '{}'", first.axis, plan_.parameters[first.argument].name);
    }
    refuse("dimension {} of argument '{}' is {}, but must be {}", dim, wanted.name, tensor.extents[dim], rule);
  }
  if (empty) return;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  if (address == 0) refuse("argument '{}' has shape {} but a null address", wanted.name, tensor.shape());
  if (const uintptr_t past = address & (wanted.alignment - 1)) {
    refuse("the address of argument '{}' is {} bytes past a multiple of {}, to which it must be aligned", wanted.name,
           past, wanted.alignment);
  }
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.extents[dim] == 1) continue;
    const int64_t stride = tensor.strides[dim];
    const Plan::Ref fixed = wanted.strides[dim];
    if (fixed != Plan::kNone) {
      if (stride == values_[fixed]) continue;
      refuse("dimension {} of argument '{}' has stride {}, but must have stride {}{}", dim, wanted.name, stride,
             values_[fixed], values_[fixed] == 1 && dim == tensor.rank - 1 ? ", as it has in a contiguous copy" : "");
    }
    if (stride < 0 || stride > INT64_MAX / 64 || (stride == 0 && wanted.access != Access::in)) {
      refuse("dimension {} of argument '{}' has stride {}; strides must be positive, or 0 in an input", dim,
             wanted.name, stride);
    }
    if (((stride * tensor.type.bits()) & (int64_t{wanted.alignment} * 8 - 1)) != 0) {
      refuse(
          "dimension {} of argument '{}' has a stride of {} elements ({} bits), but it must be a multiple of {} bytes",
          dim, wanted.name, stride, stride * tensor.type.bits(), wanted.alignment);
    }
  }
}

void Binding::check_grid() {
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t blocks = values_[plan_.grid[axis]];
    const int64_t limit = axis == 0 ? INT32_MAX : 65535;
    if (blocks < 0 || blocks > limit || (plan_.cluster[axis] > 1 && blocks % plan_.cluster[axis] != 0)) {
      refuse("the grid has {} = {} blocks along {}; it must be from 0 to {}, and a multiple of the cluster's {}",
             to_string(plan_, plan_.grid[axis]), blocks, "xyz"[axis], limit, plan_.cluster[axis]);
    }
    grid_[axis] = static_cast<uint32_t>(blocks);
  }
}

void Binding::evaluate() {
  const Plan::Node* const nodes = plan_.nodes.data();
  const int64_t* const values = values_.data();
  // Nearly all of a plan is signed arithmetic that stays in range. The rest, and every error, takes the long way.
  const auto quick = [&](const Plan::Node& node, Op op, int64_t& result) __attribute__((always_inline)) {
    if (op == Op::dim) result = arguments_[plan_.dims[node.a].argument].tensor->extents[plan_.dims[node.a].axis];
    if (op == Op::data) result = reinterpret_cast<int64_t>(arguments_[node.a].tensor->data);
    if (op == Op::stride) result = plan_stride(*arguments_[node.a].tensor, node.b);
    if (op < Op::add) return true;
    const DType type = nodes[node.a].type;
    return (type == i64 || type == i32) && apply_i64(op, values[node.a], values[node.b], result) &&
           (type == i64 || result == static_cast<int32_t>(result));
  };
  evaluate_nodes(plan_.nodes, values_.data(), quick, [this](const Plan::Node& node) { return evaluate(node); });
}

int64_t Binding::evaluate(const Plan::Node& node) const {
  switch (node.op) {
    case Op::scalar: return scalar_bits(arguments_[node.a], node.type);
    case Op::sm_count: return capacity_.sm_count;
    case Op::max_clusters: return capacity_.max_clusters;
    case Op::scratch: return static_cast<int64_t>(scratch_);
    case Op::zeroed_scratch: return static_cast<int64_t>(zeroed_scratch_);
    case Op::device_id:
    case Op::device_count:
    case Op::peer_offset:
    case Op::multicast_offset: return ask_peers(node);
    case Op::select: return values_[node.a] != 0 ? values_[node.b] : values_[node.c];
    case Op::convert:
      if (node.type == i64) return values_[node.a];
      return node.type == boolean ? values_[node.a] != 0 : wrap(node.type, static_cast<uint64_t>(values_[node.a]));
    default: break;
  }
  const DType type = plan_.nodes[node.a].type;
  const int64_t a = values_[node.a];
  const int64_t b = values_[node.b];
  // A size that wrapped around would launch the wrong grid in silence.
  const bool checked = type == i32 && node.op <= Op::mul;
  const std::optional<int64_t> result = apply(node.op, checked ? i64 : type, a, b);
  if (result && (!checked || (*result >= INT32_MIN && *result <= INT32_MAX))) return *result;
  const std::string text = to_string(plan_, static_cast<Plan::Ref>(&node - plan_.nodes.data()));
  if (!result) refuse("{} divides by zero", text);
  refuse("{} is {}, which overflows i32; compute it in i64", text, *result);
}

int64_t Binding::ask_peers(const Plan::Node& node) const {
  const Plan::Parameter& wanted = plan_.parameters[node.a];
  const Peers* peers = arguments_[node.a].tensor->peers;
  if (!peers) refuse("argument '{}' must be symmetric; take it from Team::allocate, or set its peers", wanted.name);
  const int64_t count = std::ssize(peers->addresses);
  if (count > Peers::kMaxDevices || peers->device_id < 0 || peers->device_id >= count ||
      !peers->addresses[peers->device_id]) {
    refuse(
        "the peers of argument '{}' have {} addresses, and the id {}; they need at most {}, this device's among them",
        wanted.name, count, peers->device_id, Peers::kMaxDevices);
  }
  if (node.op == Op::device_id) return peers->device_id;
  if (node.op == Op::device_count) return count;

  const void* copy = peers->multicast;
  if (node.op == Op::peer_offset) {
    const int64_t id = values_[node.b];
    if (id < 0 || id >= count)
      refuse("'{}' is wanted on device {} = {}, but its team has {}", wanted.name, to_string(plan_, node.b), id, count);
    copy = peers->addresses[id];
    if (!copy) {
      refuse("device {} has no address for '{}' on device {}; the two must be joined by NVLink or PCIe peer access",
             peers->device_id, wanted.name, id);
    }
  } else if (!copy) {
    refuse(
        "the kernel stores to '{}' on all devices, but it has no multicast address: that needs several GPUs on an "
        "NVSwitch; store to each with on_device instead",
        wanted.name);
  }
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(copy) - reinterpret_cast<uintptr_t>(peers->addresses[peers->device_id]);
  if (offset % wanted.alignment != 0)
    refuse("the copies of argument '{}' are not all aligned alike, to {} bytes", wanted.name, wanted.alignment);
  return static_cast<int64_t>(offset);
}

int64_t Binding::zeroed_scratch_bytes() const {
  return plan_.zeroed_scratch_bytes == Plan::kNone ? 0 : values_[plan_.zeroed_scratch_bytes];
}

int64_t Binding::scratch_bytes() const {
  return zeroed_scratch_bytes() + (plan_.scratch_bytes == Plan::kNone ? 0 : values_[plan_.scratch_bytes]);
}

void Binding::place_scratch(uint64_t address) {
  zeroed_scratch_ = address;
  scratch_ = address + static_cast<uint64_t>(zeroed_scratch_bytes());
  evaluate();
}

TensorMapFields Binding::tensor_map(const Plan::TensorMap& map) const {
  TensorMapFields fields{.address = static_cast<uint64_t>(values_[map.address]),
                         .rank = static_cast<uint8_t>(map.axes.size()),
                         .swizzle = static_cast<uint8_t>(map.swizzle),
                         .type = map.type};
  for (size_t dim = 0; dim < fields.rank; ++dim) {
    fields.empty |= values_[map.axes[dim].extent] <= 0;
    fields.box[dim] = static_cast<uint32_t>(map.axes[dim].box);
  }
  if (fields.empty) return fields;
  if (fields.address % 16 != 0) {
    refuse("the address of argument '{}' is {} bytes past a multiple of 16, and TMA needs it aligned to 16", map.name,
           fields.address % 16);
  }
  for (size_t dim = 0; dim < fields.rank; ++dim) {
    const Plan::TensorMap::Axis& axis = map.axes[dim];
    const int64_t extent = values_[axis.extent];
    const int64_t stride = extent == 1 && dim > 0 ? 0 : values_[axis.stride_bytes];
    if (extent > int64_t{1} << 32) {
      refuse("dimension {} of argument '{}' is {}, and TMA takes at most 2^32", axis.source, map.name, extent);
    }
    if (dim > 0 && (stride % 16 != 0 || stride < 0 || stride >= int64_t{1} << 40)) {
      refuse(
          "dimension {} of argument '{}' has a stride of {} bytes, and TMA needs a multiple of 16 below 2^40; pad the "
          "rows",
          axis.source, map.name, stride);
    }
    fields.extents[dim] = static_cast<uint64_t>(extent);
    fields.stride_bytes[dim] = static_cast<uint64_t>(stride);
  }
  if (const uint64_t row = fields.extents[0] * fields.stride_bytes[0]; map.stores && row % 16 != 0) {
    refuse(
        "dimension {} of argument '{}' is {} ({} bytes), but a TMA store writes whole units of 16 bytes and would run "
        "past the edge; use a multiple of 16 bytes, or store from registers, as a mainloop with store_buffers = 0 does",
        map.axes[0].source, map.name, fields.extents[0], row);
  }
  return fields;
}

}  // namespace heddle::detail
