#include "src/tile/copies/boxes.h"

#include <algorithm>
#include <numeric>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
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
  int64_t left = cluster_size(axes);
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
         cluster_size(axes));
  // The part has no edges of its own, so all parts share a descriptor with the copies from other places.
  auto slice = slices.begin();
  for (Axis& axis : global.axes) {
    if (axis.squeezed) continue;
    if (slice->kind == Slice::Kind::range) {
      axis.start = axis.start + slice->start;
      axis.size = slice->size;
    }
    ++slice;
  }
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

Operand extent_of(const Axis& axis, const View& global, bool stores, SourceLine at) {
  if (axis.end && is_host_value(*axis.end)) return min(axis.extent, *axis.end);
  if (axis.end && stores) {
    fail(at,
         "a TMA store clips only at edges that the host knows, but dimension {} of '{}' ends where the kernel "
         "computes; store from registers, or through device_tensor_map",
         axis.source, global.name);
  }
  return axis.extent;
}

/// One dimension of the descriptor, before any are fused. The innermost counts bytes if elements are narrower.
struct Extent {
  TensorMap::Dimension dimension;
  Operand start;
};

void check_extent(const Operand& extent, const std::string& what, SourceLine at) {
  const std::string rule = format("TMA's coordinates reach {} positions, but {} has", kMaxTmaExtent, what);
  if (extent.constant() > kMaxTmaExtent) fail(at, "{} {}", rule, extent);
  if (extent.type() == i64 && is_host_value(extent)) require(extent <= kMaxTmaExtent, rule + " {}", extent);
}

/// A position that is far outside must not wrap around into the tensor.
Value coordinate(const Value& position) {
  return position.type() == i64 ? min(max(position, -1024), kMaxTmaExtent).to(i32) : position;
}

/// Dimensions with a box of 1, as one whose stride divides all of theirs.
class Fused {
 public:
  Fused(std::vector<Extent> parts, const View& global, SourceLine at) : parts_(std::move(parts)) {
    for (const Extent& part : parts_) {
      const Operand& stride = part.dimension.stride_bytes;
      require_multiple(
          stride, 16,
          format("for TMA, the stride in bytes of dimension {} of '{}'", part.dimension.source, global.name));
      unit_ = std::gcd(unit_, known_multiple(stride));
    }
    if (unit_ == 0 || unit_ % 16 != 0) unit_ = 16;
    Operand empty = false;
    for (const auto& [dimension, start] : parts_) {
      extent_ = extent_ + (dimension.extent - 1) * (dimension.stride_bytes / unit_);
      empty = empty | (dimension.extent <= 0);
    }
    extent_ = select(empty, 0, extent_);
    check_extent(extent_, format("the dimension that the outer ones of '{}' are fused into", global.name), at);
  }

  TensorMap::Dimension dimension() const { return {extent_, unit_, 1, parts_[0].dimension.source}; }

  /// A position outside any of the parts is outside the whole.
  Value position(const Shape& offsets) const {
    Operand sum = constant(i64, 0);
    Operand inside = true;
    for (size_t index = 0; index < parts_.size(); ++index) {
      const auto& [dimension, start] = parts_[index];
      const Value place = start + offsets[index];
      sum = sum + place * (dimension.stride_bytes / unit_);
      inside = inside & (place >= 0) & (place < dimension.extent);
    }
    return select(inside, sum, kMaxTmaExtent);
  }

 private:
  std::vector<Extent> parts_;
  int64_t unit_ = 0;
  Operand extent_ = constant(i64, 1);
};

/// The dimensions of a tensor, with its squeezed ones first. `box` covers them all.
std::vector<Extent> extents_of(const View& global, const Shape& box, bool stores, SourceLine at) {
  std::vector<Axis> axes;
  std::ranges::copy_if(global.axes, std::back_inserter(axes), &Axis::squeezed);
  std::ranges::remove_copy_if(global.axes, std::back_inserter(axes), &Axis::squeezed);
  const int unit = global.type.bytes();
  std::vector<Extent> extents;
  for (const Axis& axis : axes) {
    const Operand extent = extent_of(axis, global, stores, at);
    const int64_t size = box[extents.size()];
    if (stores && axis.start.constant().value_or(0) < 0)
      fail(at, "a TMA store cannot start at the negative position {} of {}", axis.start, global);
    if (&axis != &axes.back()) {
      extents.push_back(
          {{extent, in_bytes(axis.stride, global, "stride").to(i64) * unit, static_cast<int>(size), axis.source},
           axis.start});
      continue;
    }
    require_multiple(axis.start, 128 / global.type.bits(),
                     format("to fall on 16 bytes, a TMA copy's start along the innermost dimension of {}", global));
    const auto units = static_cast<int>(Operand(in_bytes(size, global, "box")).constant().value_or(0));
    extents.push_back({{in_bytes(extent, global, "innermost extent"), axis.stride * unit, units, axis.source},
                       axis.start / std::max(1, 8 / global.type.bits())});
  }
  return extents;
}

void check_shapes(const View& global, const View& shared, bool stores, SourceLine at) {
  check_sides(global, shared, stores, at);
  if (global.shape() != shared.shape())
    fail(at, "a copy needs one type and shape on both sides, but got {} and {}", global, shared);
  if (element_count(shared.shape()) == 0) fail(at, "a TMA copy needs at least one element, but got {}", global);
}

/// A copy in its descriptor's terms. The squeezed axes count, with a size of 1.
struct Arrangement {
  TensorMap map;
  Shape shape, box;
  std::vector<Extent> extents;
  /// Above five axes, so many outer ones fuse, and take a box each.
  size_t fusing = 0;
  std::optional<Fused> fused;
};

/// It leaves both views in the descriptor's order, and narrowed to this block's part.
Arrangement arrange(View& global, View& shared, const TmaOptions& options, bool stores, SourceLine at) {
  order_as_stored(global, shared);
  if (options.multicast != ClusterAxes::none && cluster_size(options.multicast) > 1)
    take_share(global, shared, options.multicast, at);

  Arrangement copy{.map = {.name = global.name,
                           .type = descriptor_type(global.type, options.combine),
                           .address = global.base,
                           .swizzle = shared.swizzle,
                           .l2_promotion = options.l2_promotion,
                           .stores = stores},
                   .shape = shared.shape(),
                   .box = largest_box(shared, at),
                   .fusing = global.axes.size() > kMaxTmaRank ? global.axes.size() - kMaxTmaRank + 1 : 0};
  for (Shape* sizes : {&copy.shape, &copy.box}) sizes->insert(sizes->begin(), global.axes.size() - global.rank(), 1);
  std::fill_n(copy.box.begin(), copy.fusing, 1);
  copy.extents = extents_of(global, copy.box, stores, at);
  if (copy.fusing > 0) {
    copy.fused.emplace(std::vector(copy.extents.begin(), copy.extents.begin() + copy.fusing), global, at);
    copy.map.dimensions.push_back(copy.fused->dimension());
  }
  for (size_t dim = copy.fusing; dim < copy.extents.size(); ++dim) {
    const TensorMap::Dimension& dimension = copy.map.dimensions.emplace_back(copy.extents[dim].dimension);
    check_extent(dimension.extent, format("dimension {} of '{}'", dimension.source, global.name), at);
  }
  return copy;
}

void check_no_new_edge(const View& global, SourceLine at) {
  for (const Axis& axis : global.axes) {
    if (!axis.end) continue;
    fail(at,
         "dimension {} of {} was cut to an edge that its tensor map, made at {}, does not have; cut the view before "
         "device_tensor_map, and only tiles after it",
         axis.source, global, global.device_map->made);
  }
}

/// All of a descriptor but the tensor's place and size.
std::string form_of(const TensorMap& map) {
  return format("{} {} in boxes of [{}] along the dimensions [{}], with swizzle {} and L2 promotion {}",
                map.stores ? "stores of" : "loads of", map.type,
                join(map.dimensions, ", ", [](const auto& dimension) { return format("{}", dimension.box); }),
                join(map.dimensions, ", ", [](const auto& dimension) { return format("{}", dimension.source); }),
                map.swizzle, map.l2_promotion);
}

Value device_descriptor(const View& global, const TensorMap& needed, SourceLine at) {
  const DeviceMap& made = *global.device_map;
  if (global.reach != made.reach)
    fail(at, "{} is on another device than its tensor map, made at {}; call on_device first", global, made.made);
  if (form_of(needed) != form_of(made.description)) {
    fail(at,
         "this copy needs a descriptor for {}, but the one made at {} is for {}; give device_tensor_map this copy's "
         "tile and options",
         form_of(needed), made.made, form_of(made.description));
  }
  return made.address;
}

}  // namespace

void require_multiple(const Operand& value, int64_t factor, const std::string& what) {
  if (known_multiple(value) % factor == 0) return;
  const std::string rule = format("{} must be a multiple of {}, but is", what, factor);
  if (value.constant()) fail(CallSite({}).line(), "{} {}", rule, value);
  if (is_host_value(value)) require(value % factor == 0, rule + " {}", value);
}

Value in_bytes(const Operand& elements, const View& global, const char* what) {
  const int per_byte = 8 / global.type.bits();
  if (per_byte <= 1) return elements.value();
  const std::string subject = format("to be a whole number of bytes, the {} of {}", what, global);
  if (known_multiple(elements) % per_byte != 0 && !is_host_value(elements))
    fail(CallSite({}).line(), "{} must be known to be a multiple of {}; use assume_multiple", subject, per_byte);
  require_multiple(elements, per_byte, subject);
  return elements / per_byte;
}

void check_sides(const View& global, const View& shared, bool stores, SourceLine at) {
  for (const View* side : {&global, &shared}) check_origin(*side, at);
  if (global.space != Space::global || shared.space != Space::shared) {
    fail(at, "a TMA {} goes from {} memory to {}, but got {} and {}", stores ? "store" : "load",
         stores ? "shared" : "global", stores ? "global" : "shared", stores ? shared : global,
         stores ? global : shared);
  }
  if (global.type != shared.type || global.rank() != shared.rank() || shared.rank() == 0)
    fail(at, "a copy needs one type and shape on both sides, but got {} and {}", global, shared);
  if (!stores && global.reach == Reach::all_devices)
    fail(at, "{} stands for all devices' copies, so it cannot be loaded or prefetched; pick one with on_device",
         global);
  if (stores) check_writable(global, at);
}

void check_issued(const View& tensor, const View& shared, const TmaOptions& options, SourceLine at) {
  if (options.issuer != Issuer::elected) return;
  check_shared_work(
      {.threads = kWarpgroupThreads,
       .views = {tensor, shared},
       .when = options.when.as(boolean, "the condition of a copy"),
       .message = format("nobody issues a copy between '{}' and '{}': it is left to a lane in the first warp of the "
                         "warpgroup, which did not make the call, or made it with other views or a false `when`",
                         tensor.name, shared.name),
       .fix = "let a thread of your choice issue it, with {.issuer = Issuer::caller, .when = elect_one()}"},
      at);
}

Value group_mask(ClusterAxes axes) {
  uint32_t pattern = 1;
  Operand first = 0;
  for (int step = 1; const ClusterAxes axis : {ClusterAxes::x, ClusterAxes::y, ClusterAxes::z}) {
    if ((axes & axis) == axis) {
      for (int member = 1; member < cluster_size(axis); ++member) pattern |= pattern << step;
    } else {
      first = first + cluster_rank(axis) * step;
    }
    step *= cluster_size(axis);
  }
  return static_cast<int>(pattern) << first;
}

TensorMap describe_copy(View global, View shared, const TmaOptions& options, Direction direction, SourceLine at) {
  check_shapes(global, shared, direction == Direction::store, at);
  return arrange(global, shared, options, direction == Direction::store, at).map;
}

BoxedCopy cut_into_boxes(View global, View shared, const TmaOptions& options, Direction direction, SourceLine at) {
  const bool stores = direction == Direction::store;
  check_shapes(global, shared, stores, at);
  if (direction != Direction::prefetch) {
    settle_stages(shared, StageLayout::aligned_for_tma, at);
    for (const View* side : {&global, &shared})
      check_bounds(*side, options.when.as(boolean, "the condition of a copy"), at);
  }
  if (global.device_map) check_no_new_edge(global, at);
  const auto [map, shape, box, extents, fusing, fused] = arrange(global, shared, options, stores, at);
  const auto squeezed = static_cast<ptrdiff_t>(global.axes.size()) - global.rank();

  BoxedCopy copy{global.device_map ? device_descriptor(global, map, at) : tensor_map(map)};
  shared.swizzle = 0;  // The hardware applies it.
  const int per_unit = std::max(1, 8 / global.type.bits());
  for (Shape corner(shape.size()); corner[0] < shape[0];) {
    const Shape place(corner.begin() + squeezed, corner.end());
    Box& next = copy.boxes.emplace_back(Box{.shared_address = shared.address({place.begin(), place.end()})});
    if (direction != Direction::prefetch && known_multiple(next.shared_address) % 128 != 0) {
      fail(at,
           "TMA needs each box aligned to 128 bytes, but the box {} at {} of {} is not known to be; make each part of "
           "the "
           "buffer that TMA copies a multiple of 128 bytes apart, by declaring a dimension larger and slicing it",
           Shape(box.begin() + squeezed, box.end()), place, shared);
    }
    for (size_t dim = shape.size(); dim-- > fusing;) {
      const int64_t offset = dim + 1 == shape.size() ? corner[dim] / per_unit : corner[dim];
      next.coordinates.emplace_back(coordinate(extents[dim].start + offset));
    }
    if (fused) next.coordinates.emplace_back(fused->position(corner).to(i32));
    size_t dim = shape.size() - 1;
    for (; (corner[dim] += box[dim]) == shape[dim] && dim > 0; --dim) corner[dim] = 0;
  }
  return copy;
}

}  // namespace heddle::detail
