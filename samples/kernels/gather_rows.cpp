// Gathers: each block brings a piece of several listed rows into one tile, and stores the tile whole.

#include "samples/kernels/gather_rows.h"

#include "heddle/tile/gather.h"

namespace samples {

hd::Kernel gather_rows(const hd::Target& target, hd::DType type, const GatherConfig& config) {
  return hd::record("gather_rows", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto cols = sig.dim("cols");
    auto count = sig.dim("count");
    auto x = sig.input("x", type, {rows, cols});
    auto index = sig.input("index", hd::i32, {count});
    auto y = sig.output("y", type, {count, cols});

    auto tile = hd::shared("tile", type, {config.tile_rows, config.tile_cols});
    if (config.warps > 4) throw hd::Error("gather_rows takes at most 4 warps, which share one gather");
    hd::block(config.warps * hd::kWarpThreads);
    auto across = hd::ceil_div(cols, config.tile_cols);
    hd::grid(hd::ceil_div(count, config.tile_rows) * across);
    auto my_rows = hd::chunk(hd::block_index() / across, config.tile_rows);
    auto my_cols = hd::chunk(hd::block_index() % across, config.tile_cols);

    // Each thread reads one index and starts the copy of that row. The barrier counts the bytes of them all.
    const hd::Barriers landed("landed", 1, 1);
    hd::tma_gather(x(hd::all, my_cols), hd::listed_in(index(my_rows)), tile, landed[0]);
    landed[0].wait(0);
    hd::tma_store(tile, y(my_rows, my_cols));
    hd::wait_stores_read(0);
  });
}

}  // namespace samples
