#include "heddle/tile/scheduler.h"

#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/threads.h"
#include "runtime/support.h"

namespace heddle {

TileScheduler::TileScheduler(const std::array<Operand, 2>& extents, const std::array<int64_t, 2>& tile,
                             const TileSchedulerOptions& options, SourceLine at)
    : tile_(tile), options_(options), origin_(origin_here(at)) {
  const CallSite site(at);
  if (tile[0] < 1 || tile[1] < 1 || options.group < 1) {
    detail::fail(site.line(), "a scheduler needs a positive tile and group, but got {} x {} and {}", tile[0], tile[1],
                 options.group);
  }
  const auto [x, y, z] = options.cluster;
  cluster(x, y, z);
  down_ = from_host(ceil_div(max(extents[0], 0), tile[0] * x).to(i32));
  across_ = from_host(ceil_div(max(extents[1], 0), tile[1] * y).to(i32));
  total_ = from_host(down_ * across_ * max(options.layers, 0));
  resident_ = from_host(min(total_, max_clusters()));
  grid(resident_ * x, y, z);
}

void TileScheduler::for_each(const Operand& first, int step, const std::function<void(Tile)>& body,
                             SourceLine at) const {
  const CallSite site(at);
  check_origin(origin_, "a tile scheduler", {}, at);
  if (step < 1) detail::fail(site.line(), "the step between a block's tiles must be positive, but is {}", step);
  check_precondition(first >= 0, {.before = "a block has no tile ", .fix = "count its tiles from 0"}, first, at);
  const int x = options_.cluster.x;
  const int y = options_.cluster.y;
  const int band = std::max(1, options_.group / x);
  for_(block_index() / x + first * resident_, total_, resident_ * step, [&](const Value& number) {
    // Unsigned division is the cheaper.
    const Value per_layer = from_host(down_ * across_).to(u32);
    const Value per_band = from_host(min(band, down_) * across_).to(u32);
    const Value layer = options_.layers.constant() == 1 ? constant(u32, 0) : number.to(u32) / per_layer;
    const Value within = number.to(u32) - layer * per_layer;
    const Value top = within / per_band * band;
    const Value height = min(band, down_.value().to(u32) - top);
    const Value rest = within % per_band;
    const Tile tile{chunk((top + rest % height).to(i32) * x + cluster_rank(ClusterAxes::x), tile_[0]),
                    chunk((rest / height).to(i32) * y + cluster_rank(ClusterAxes::y), tile_[1]), layer.to(i32)};
    site.call_back([&] { body(tile); });
  });
}

}  // namespace heddle
