// The launch encodes a template: the descriptor of an empty tensor with the right type, box and swizzle. A warp copies
// that to shared memory, fills in the tensor, and publishes the result to its own slot of scratch.

#include "heddle/tile/device_tensor_map.h"

#include <span>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/record.h"
#include "heddle/dsl/shared.h"
#include "heddle/dsl/tensor_map_slot.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"

namespace heddle {

using namespace detail;

namespace {

/// The positions of an axis's window that exist.
Operand existing_size(const Axis& axis) {
  if (axis.whole && !axis.end) return axis.extent;
  const Value end = axis.end ? min(axis.extent, *axis.end) : axis.extent.value();
  return max(min(axis.size, end - axis.start), 0);
}

/// The same elements as a tensor of their own, whose edges are those of the view.
View as_whole_tensor(const View& view, SourceLine at) {
  View whole = view;
  whole.base = view.address(Index(view.rank(), 0));
  whole.clips = true;
  whole.device_map = nullptr;
  whole.axes.clear();
  Operand exists = true;
  for (const Axis& axis : view.axes) {
    if (axis.squeezed) {
      exists = exists & (axis.start >= 0) & (existing_size(axis) > 0);
      continue;
    }
    check_precondition(axis.start >= 0,
                       {.before = format("a tensor map of '{}' cannot start at the position ", view.name),
                        .fix = "start it inside the tensor, and cut the window from the view that it returns"},
                       axis.start, at);
    const Operand extent = existing_size(axis);
    whole.axes.push_back({.extent = extent, .stride = axis.stride, .size = extent, .source = whole.rank()});
  }
  Axis& outermost = whole.axes[0];
  if (exists.constant() != 1) outermost.extent = outermost.size = select(exists, outermost.extent, 0);
  return whole;
}

/// A part of the tensor that has the tile's shape.
View first_tile(const View& tensor, const View& tile) {
  std::vector<Slice> slices(tensor.rank() - tile.rank(), 0);
  for (const int64_t size : tile.shape()) slices.push_back(range(0, size));
  return tensor.slice(slices);
}

/// Nothing steps along a dimension of one position, so its stride may be anything.
Value used_stride(const TensorMap::Dimension& dimension) {
  return select(dimension.extent > 1, dimension.stride_bytes, 0);
}

/// Checks what the host can, at launch. The slot's own calls leave the rest to the simulator.
void check_alignment(const View& tensor, const TensorMap& map, SourceLine at) {
  require_multiple(tensor.base, 16, format("for TMA, the address of '{}'", map.name));
  for (const TensorMap::Dimension& dimension : std::span(map.dimensions).first(map.dimensions.size() - 1)) {
    require_multiple(is_host_value(dimension.extent) ? used_stride(dimension) : dimension.stride_bytes, 16,
                     format("for TMA, the stride in bytes of dimension {} of '{}'", dimension.source, map.name));
  }
  if (!map.stores) return;
  const Value row = map.dimensions.back().extent.value().to(i64) * map.type.bytes();
  check_precondition(row % 16 == 0,
                     {.before = format("the rows of '{}' have ", map.name),
                      .after = " bytes, but a TMA store writes whole units of 16 and would run past the edge",
                      .fix = "use a multiple of 16 bytes, or store from registers"},
                     row, at);
}

Value template_of(TensorMap map) {
  map.address = constant(i64, 0);
  for (TensorMap::Dimension& dimension : map.dimensions) {
    dimension.extent = 0;
    if (&dimension != &map.dimensions.back()) dimension.stride_bytes = 0;
  }
  return tensor_map(map);
}

/// A map cannot have an extent of 0, so an empty tensor keeps the template.
void fill_in(const TensorMapSlot& slot, const TensorMap& map, SourceLine at) {
  Operand has_elements = true;
  for (const TensorMap::Dimension& dimension : map.dimensions) has_elements = has_elements & (dimension.extent > 0);
  if_(elect_one() & has_elements, [&] {
    slot.set_address(map.address);
    for (int dim = 0; dim < std::ssize(map.dimensions); ++dim) {
      const TensorMap::Dimension& dimension = map.dimensions.rbegin()[dim];
      check_precondition(dimension.extent <= kMaxTmaExtent,
                         {.before = format("dimension {} of '{}' has ", dimension.source, map.name),
                          .after = format(" positions, and TMA's coordinates reach {}", kMaxTmaExtent),
                          .fix = "make the map of a part"},
                         dimension.extent, at);
      slot.set_extent(dim, dimension.extent);
      if (dim > 0) slot.set_stride(dim, used_stride(dimension));
    }
  });
}

}  // namespace

View device_tensor_map(const View& tensor, const View& tile, const DeviceTensorMapOptions& options, SourceLine at) {
  const CallSite site(at);
  require_feature(Feature::device_tensor_maps, "device_tensor_map");
  if (tensor.space != Space::global || tensor.reach == Reach::all_devices || tile.space != Space::shared ||
      tile.rank() < 1 || tile.rank() > tensor.rank() || tensor.rank() > kMaxTmaRank) {
    fail(site.line(),
         "a tensor map needs one device's global view of at most {} dimensions, and a shared tile of from one to as "
         "many, but got {} and {}",
         kMaxTmaRank, tensor, tile);
  }
  if (role_threads() % kWarpThreads != 0)
    fail(site.line(), "device_tensor_map needs whole warps, but got {} threads", role_threads());
  check_bounds(tensor, true);

  View whole = as_whole_tensor(tensor, site.line());
  const bool stores = options.stores || options.combine != Combine::none;
  if (stores && options.multicast != ClusterAxes::none) fail(site.line(), "only a load can be multicast");
  const TensorMap map =
      describe_copy(first_tile(whole, tile), tile,
                    {.multicast = options.multicast, .combine = options.combine, .l2_promotion = options.l2_promotion},
                    stores ? Direction::store : Direction::load, site.line());
  check_alignment(tensor, map, site.line());

  const int warps = role_threads() / kWarpThreads;
  const View drafts = shared(tensor.name + ".map_draft", u8, {warps, TensorMapSlot::kBytes});
  const View slots = scratch(tensor.name + ".map", u8, {total_blocks(), warps, TensorMapSlot::kBytes});
  const TensorMapSlot draft(drafts[warp_in_role()]);
  const TensorMapSlot slot(slots.unchecked()(block_in_grid(), warp_in_role()));

  // In a loop, the last pass's copies may still have to read the slot.
  commit_stores();
  wait_stores_read(0);
  draft.copy_from(template_of(map));
  sync_warp();
  fill_in(draft, map, site.line());
  sync_warp();
  draft.publish(slot);
  slot.acquire();

  whole.device_map = std::make_shared<DeviceMap>(DeviceMap{map, slot.address(), whole.reach, site.line()});
  return whole;
}

}  // namespace heddle
