// TMA and barriers: each block brings one tile into shared memory, and sends it out again.

#include "samples/samples.h"

namespace samples {

hd::Kernel tma_copy(const hd::Target& target, hd::DType type) {
  return hd::record("tma_copy", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto cols = sig.dim("cols");
    auto x = sig.input("x", type, {rows, cols});
    auto y = sig.output("y", type, {rows, cols});

    constexpr int kTileRows = 32, kTileCols = 256;
    auto across = hd::ceil_div(cols, kTileCols);
    hd::block(32);
    hd::grid(hd::ceil_div(rows, kTileRows) * across);
    auto my_rows = hd::chunk(hd::block_index() / across, kTileRows);
    auto my_cols = hd::chunk(hd::block_index() % across, kTileCols);

    auto tile = hd::shared("tile", type, {kTileRows, kTileCols});
    const hd::Barriers landed("landed", 1, 1);  // One barrier, which waits for one arrival.

    // One thread arrives, tells the barrier how many bytes to expect, and starts the copy. Tiles clip at the edges.
    hd::tma_load(x(my_rows, my_cols), tile, landed[0]);
    landed[0].wait(0);
    hd::tma_store(tile, y(my_rows, my_cols));
    hd::wait_stores_read(0);  // The block's shared memory must outlive the store's reading of it.
  });
}

}  // namespace samples
