#include "heddle/blocks/schedulers.h"

#include "heddle/dsl/bits.h"
#include "heddle/dsl/threads.h"
#include "heddle/dsl/variable.h"
#include "runtime/support.h"

namespace heddle {

using detail::fail;

namespace {

/// The sum of this lane's count and those of the lanes before it, up to `most`.
Value running_total(const Value& count, const Operand& most) {
  Operand total = count.to(u32);
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const Value earlier = shuffle(total, distance, Shuffle::up);
    total = min(total + select(lane_index() >= distance, earlier, 0), most.value().to(u32));
  }
  return total.value().to(i32);
}

}  // namespace

GroupedScheduler::GroupedScheduler(const View& sizes, const std::array<Operand, 2>& extents,
                                   const std::array<int64_t, 2>& tile, const ClusterShape& cluster, SourceLine at)
    : sizes_(sizes), extents_(extents), tile_(tile), cluster_(cluster), origin_(origin_here(at)) {
  const CallSite site(at);
  if (sizes.rank() != 1 || sizes.type != i32)
    fail(site.line(), "the sizes of a scheduler's groups are one dimension of i32, not {}", sizes);
  if (tile[0] < 1 || tile[1] < 1)
    fail(site.line(), "a scheduler needs a positive tile, but got {} x {}", tile[0], tile[1]);
  heddle::cluster(cluster.x, cluster.y, cluster.z);
  grid(max_clusters() * cluster.x, cluster.y, cluster.z);
}

void GroupedScheduler::for_each(const std::function<void(Tile)>& body, SourceLine at) const {
  for_each([&](const Tile& tile, const Value&) { body(tile); }, at);
}

// Every warp walks the sizes, a group in each lane, and finds its block's turns among the tiles of all groups.
void GroupedScheduler::for_each(const std::function<void(Tile, Value)>& body, SourceLine at) const {
  const CallSite site(at);
  check_origin(origin_, "a grouped scheduler", {}, at);
  const Value rows = extents_[0].value().to(i32);
  const Value across = ceil_div(extents_[1], tile_[1] * cluster_.y).to(i32);
  Var rows_before(i32, 0);
  Var number(block_index() / cluster_.x);  // Counted from the first tile of lane 0's group.
  for_(0, sizes_.size(0), kWarpThreads, [&](const Value& first_group) {
    const Value size = max(sizes_.load({first_group + lane_index()}), 0);
    const Value left = rows - rows_before;
    const Value end = rows_before + running_total(min(size, left), left);
    const Value start = select(lane_index() == 0, rows_before, shuffle(end, 1, Shuffle::up));
    const Value down = ceil_div(end - start, tile_[0] * cluster_.x);
    const Value tiles_so_far = running_total(down * across, INT32_MAX);
    const Value tiles = shuffle(tiles_so_far, kWarpThreads - 1);
    while_([&] { return number < tiles; },
           [&] {
             const Value lane = population_count(ballot(tiles_so_far <= number));
             const Value own_down = shuffle(down, lane);
             const Value within = number - shuffle(tiles_so_far, lane) + own_down * across;
             const Tile tile = tile_of(first_group + lane, shuffle(start, lane), own_down, within);
             const Value own_end = shuffle(end, lane);
             site.call_back([&] { body(tile, own_end); });
             number += grid_size() / cluster_.x;
           });
    number -= tiles;
    rows_before = shuffle(end, kWarpThreads - 1);
  });
}

// Blocks that run together go down a band of rows, and so share their operands in L2.
Tile GroupedScheduler::tile_of(const Value& group, const Value& first_row, const Value& down,
                               const Value& number) const {
  const int band = std::max(1, 16 / cluster_.x);
  const Value per_band = from_host(band * ceil_div(extents_[1], tile_[1] * cluster_.y).to(i32)).to(u32);
  const Value top = number.to(u32) / per_band * band;
  const Value height = min(band, down.to(u32) - top);
  const Value rest = number.to(u32) % per_band;
  const Value row = (top + rest % height).to(i32) * cluster_.x + cluster_rank(ClusterAxes::x);
  const Value column = (rest / height).to(i32) * cluster_.y + cluster_rank(ClusterAxes::y);
  return {range(first_row + row * tile_[0], tile_[0]), chunk(column, tile_[1]), group};
}

RowScheduler::RowScheduler(const Operand& rows, int64_t tile_rows, const RowSchedulerOptions& options, SourceLine at)
    : tile_rows_(tile_rows), options_(options), origin_(origin_here(at)) {
  const CallSite site(at);
  if (tile_rows < 1) fail(site.line(), "a scheduler needs a positive tile, but got {} rows", tile_rows);
  cluster(options.cluster);
  per_layer_ = from_host(ceil_div(max(rows, 0), tile_rows * options.cluster));
  total_ = from_host(per_layer_ * max(options.layers, 0));
  resident_ = from_host(min(ceil_div(total_, options.causal ? 2 : 1), max_clusters()));
  grid(resident_ * options.cluster);
}

Value RowScheduler::number_of(const Operand& turn) const {
  check_origin(origin_, "a row scheduler", {}, turn.at());
  const int together = options_.causal ? 2 : 1;
  return (turn / together * resident_ + block_index() / options_.cluster) * together + turn % together;
}

Value RowScheduler::has_tile(const Operand& turn) const {
  const CallSite site(turn.at());
  return number_of(turn) < total_;
}

Tile RowScheduler::tile(const Operand& turn) const {
  const CallSite site(turn.at());
  const Value number = number_of(turn);
  // Unsigned division is the cheaper.
  const Value layer = (number.to(u32) / per_layer_.value().to(u32)).to(i32);
  const Value place = number - layer * per_layer_;
  const Value index = options_.causal ? select(place % 2 == 0, per_layer_ - 1 - place / 2, place / 2) : place;
  return {chunk(index * options_.cluster + cluster_rank(), tile_rows_), all, layer};
}

void RowScheduler::for_each(const std::function<void(Tile)>& body, SourceLine at) const {
  const CallSite site(at);
  Var turn(0);
  const auto goes_on = [&] { return has_tile(turn); };
  while_(goes_on, [&] {
    const Tile present = tile(turn);
    site.call_back([&] { body(present); });
    turn += 1;
  });
}

}  // namespace heddle
