// Swizzles and views: a tile comes in by TMA, turns in registers, and leaves by TMA.

#include "samples/kernels/transpose.h"

namespace samples {

hd::Kernel transpose(const hd::Target& target, hd::DType type, const TransposeConfig& config) {
  return hd::record("transpose", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto cols = sig.dim("cols");
    auto x = sig.input("x", type, {rows, cols});
    auto y = sig.output("y", type, {cols, rows});

    // The swizzle lets a warp read along rows and write along columns, both without bank conflicts.
    auto tile = hd::shared("tile", type, {config.tile_rows, config.tile_cols}, hd::swizzle(128));
    auto turned = hd::shared("turned", type, {config.tile_cols, config.tile_rows}, {.swizzle = 128, .over = tile});
    auto layout = hd::Layout::accumulator(64, config.tile_cols);
    if (config.tile_rows % 64 != 0 || config.band < 1)
      throw hd::Error("transpose needs tile_rows in a multiple of 64, and a band of 1 or more");

    // One warpgroup for each 64 rows. Blocks that run together take neighbouring tiles of both x and y.
    hd::block(config.tile_rows / 64 * hd::kWarpgroupThreads);
    auto down = hd::ceil_div(rows, config.tile_rows);
    auto bands = hd::ceil_div(down, config.band);
    auto band = hd::from_host(hd::ceil_div(down, hd::max(bands, 1)));
    auto per_band = hd::ceil_div(cols, config.tile_cols) * band;
    hd::grid(bands * per_band);
    auto in_band = hd::block_index() % per_band;
    auto my_rows = hd::chunk(hd::block_index() / per_band * band + in_band % band, config.tile_rows);
    auto my_cols = hd::chunk(in_band / band, config.tile_cols);
    auto group_rows = hd::chunk(hd::warp_index() / 4, 64);

    const hd::Barriers landed("landed", 1, 1);
    const hd::TmaOptions first_group{.when = hd::warp_index() == 0};
    hd::tma_load(x(my_rows, my_cols), tile, landed[0], first_group);
    landed[0].wait(0);

    auto part = hd::load(tile(group_rows), layout);
    hd::sync_block();  // `turned` lies over `tile`, which all must have read.
    hd::store(part, turned.transposed()(group_rows));
    hd::fence_async_proxy();
    hd::sync_block();
    hd::tma_store(turned, y(my_cols, my_rows), first_group);
    hd::wait_stores_read(0);
  });
}

}  // namespace samples
