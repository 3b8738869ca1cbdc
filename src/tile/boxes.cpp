#include "src/tile/boxes.h"

#include <algorithm>
#include <numeric>

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "runtime/support.h"

namespace heddle::detail {

namespace {

constexpr int64_t kMaxBox = 256;

/// Signedness matters only to a reducing store.
DType descriptor_type(DType type, Combine combine) {
  if (type.bits() <= 8) return u8;
  const bool compares = combine == Combine::min || combine == Combine::max;
  return type.is_float() || (compares && type.bits() >= 32) ? type : unsigned_type(type.bits());
}

/// Puts the dimensions of both views into the order in which they lie in shared memory.
void order_as_stored(View& global, View& shared) {
  std::vector<int> order(shared.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int dim) { return std::pair(-shared.axis(dim).stride.constant().value_or(0), dim); });
  global = global.permuted(order);
  shared = shared.permuted(order);
}

/// Narrows both views to the part that this block fetches for its group.
void take_share(View& global, View& shared, ClusterAxes axes, SourceLine at) {
  const Shape shape = shared.shape();
  std::vector<Slice> slices(shape.size(), all);
  Operand position = cluster_rank(axes);
  int64_t left = group_size(axes);
  const bool rows_are_whole = shared.swizzle != 0 || shared.axis(-1).panel != 0;
  for (size_t dim = 0; left > 1 && dim + (rows_are_whole ? 1 : 0) < shape.size(); ++dim) {
    const int64_t parts = std::min(left, shape[dim]);
    if (shape[dim] % parts != 0 || left % parts != 0) break;
    slices[dim] = chunk(position % parts, shape[dim] / parts);
    position = position / parts;
    left /= parts;
  }
  if (left > 1)
    fail(at, "{} cannot be shared out among {} blocks for a multicast: its outer dimensions must divide evenly", shared,
         group_size(axes));
  global = global.slice(slices);
  shared = shared.slice(slices);
}

/// The largest box that lies densely in shared memory.
Shape largest_box(const View& shared, SourceLine at) {
  const Shape shape = shared.shape();
  const Axis& inner = shared.axis(-1);
  const int bits = shared.type.bits();
  const int64_t line = shared.swizzle != 0 ? shared.swizzle * 8 / bits : inner.panel;
  if (inner.stride.constant() != 1 ||
      (line != 0 && (shape.back() % line != 0 || known_multiple(inner.start) % line != 0))) {
    fail(at,
         "TMA cannot copy {}: its innermost dimension must have stride 1, and with a swizzle cover whole lines of it",
         shared);
  }
  Shape box(shape.size(), 1);
  int64_t dense = 1;
  for (int dim = shared.rank() - 1; dim >= 0 && (shape[dim] == 1 || shared.axis(dim).stride.constant() == dense);
       --dim) {
    const bool is_inner = dim + 1 == shared.rank();
    box[dim] =
        is_inner && line != 0 ? line : std::min(shape[dim], is_inner ? kMaxBox * std::max(1, 8 / bits) : kMaxBox);
    // Further boxes along a dimension must start on 128 bytes too.
    const bool is_cut = box[dim] < shape[dim] && !(is_inner && line != 0);
    while (is_cut && box[dim] > 1 && (shape[dim] % box[dim] != 0 || box[dim] * dense * bits % 1024 != 0)) --box[dim];
    dense *= box[dim];
    if (is_cut) break;
  }
  return box;
}

/// Elements narrower than a byte travel as bytes.
Value in_bytes(const Operand& elements, const View& global, const char* what) {
  const int per_byte = 8 / global.type.bits();
  if (per_byte <= 1) return elements.value();
  const std::string rule = format("for TMA, the {} of '{}' must be a whole number of bytes", what, global.name);
  if (known_multiple(elements) % per_byte != 0) {
    if (elements.constant() || !is_host_value(elements))
      fail(CallSite({}).line(), "{}, but is {} {} elements", rule, elements, global.type);
    require(elements % per_byte == 0, rule + ", but is {} elements", elements);
  }
  return elements / per_byte;
}

Operand extent_of(const Axis& axis, const View& global, bool stores, SourceLine at) {
  if (axis.end && is_host_value(*axis.end)) return min(axis.extent, *axis.end);
  if (axis.end && stores) {
    fail(at,
         "a TMA store clips only at edges that the host knows, but dimension {} of '{}' ends where the kernel "
         "computes; store from registers",
         axis.source, global.name);
  }
  return axis.extent;
}

}  // namespace

int group_size(ClusterAxes axes) {
  int size = 1;
  for (int axis = 0; axis < 3; ++axis) size *= (static_cast<int>(axes) >> axis & 1) != 0 ? cluster_shape()[axis] : 1;
  return size;
}

Value group_mask(ClusterAxes axes) {
  uint32_t pattern = 1;
  Operand first = 0;
  for (int axis = 0, step = 1; axis < 3; step *= cluster_shape()[axis++]) {
    const auto one = static_cast<ClusterAxes>(1 << axis);
    if ((static_cast<int>(axes) >> axis & 1) == 0) {
      first = first + cluster_rank(one) * step;
      continue;
    }
    for (int member = 1; member < cluster_shape()[axis]; ++member) pattern |= pattern << step;
  }
  return static_cast<int>(pattern) << first;
}

BoxedCopy cut_into_boxes(View global, View shared, const TmaOptions& options, bool stores, SourceLine at) {
  if (global.space != Space::global || shared.space != Space::shared) {
    fail(at, "a TMA {} goes from {} memory to {}, but got {} and {}", stores ? "store" : "load",
         stores ? "shared" : "global", stores ? "global" : "shared", stores ? shared : global,
         stores ? global : shared);
  }
  if (global.type != shared.type || global.shape() != shared.shape() || shared.rank() == 0)
    fail(at, "a copy needs one type and shape on both sides, but got {} and {}", global, shared);
  if (stores && global.access == Access::in)
    fail(at, "cannot write to '{}', which is declared as an input; declare it with in_out", global.name);
  order_as_stored(global, shared);
  if (options.multicast != ClusterAxes::none && group_size(options.multicast) > 1)
    take_share(global, shared, options.multicast, at);
  const Shape shape = shared.shape();
  const Shape box = largest_box(shared, at);

  // Squeezed axes come first, with a box of 1.
  std::vector<Axis> axes;
  std::ranges::copy_if(global.axes, std::back_inserter(axes), &Axis::squeezed);
  const size_t squeezed = axes.size();
  std::ranges::remove_copy_if(global.axes, std::back_inserter(axes), &Axis::squeezed);
  TensorMap map{.name = global.name,
                .type = descriptor_type(global.type, options.combine),
                .address = global.base,
                .swizzle = shared.swizzle,
                .l2_promotion = options.l2_promotion,
                .stores = stores};
  for (size_t index = 0; index < axes.size(); ++index) {
    const Axis& axis = axes[index];
    const Operand extent = extent_of(axis, global, stores, at);
    const int64_t size = index < squeezed ? 1 : box[index - squeezed];
    if (index + 1 < axes.size()) {
      map.dimensions.push_back({extent, in_bytes(axis.stride, global, "stride").to(i64) * map.type.bytes(),
                                static_cast<int>(size), axis.source});
      continue;
    }
    const auto units = static_cast<int>(Operand(in_bytes(size, global, "box")).constant().value_or(0));
    map.dimensions.push_back(
        {in_bytes(extent, global, "innermost extent"), axis.stride * map.type.bytes(), units, axis.source});
    if (const std::optional<int64_t> start = axis.start.constant(); start && *start * global.type.bits() % 128 != 0) {
      fail(at, "a TMA copy cannot start at position {} of the innermost dimension of {}: that must fall on 16 bytes",
           *start, global);
    }
  }
  for (const Axis& axis : axes) {
    if (stores && axis.start.constant().value_or(0) < 0)
      fail(at, "a TMA store cannot start at the negative position {} of {}", axis.start, global);
  }

  BoxedCopy copy{tensor_map(map)};
  shared.swizzle = 0;  // The hardware applies it.
  for (Shape corner(shape.size()); corner[0] < shape[0];) {
    Box& next = copy.boxes.emplace_back(Box{.shared_address = shared.address({corner.begin(), corner.end()})});
    if (known_multiple(next.shared_address) % 128 != 0)
      fail(at, "TMA needs each box aligned to 128 bytes, but the box {} at {} of {} is not known to be", box, corner,
           shared);
    for (size_t index = axes.size(); index-- > 0;) {
      const Value position = axes[index].start + (index < squeezed ? 0 : corner[index - squeezed]);
      next.coordinates.emplace_back(
          (index + 1 == axes.size() ? in_bytes(position, global, "start") : position).to(i32));
    }
    size_t dim = shape.size() - 1;
    for (; (corner[dim] += box[dim]) == shape[dim] && dim > 0; --dim) corner[dim] = 0;
  }
  return copy;
}

}  // namespace heddle::detail
