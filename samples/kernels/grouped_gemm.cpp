// The GEMM of a mixture of experts. Only the device knows the groups' sizes, so the grid is one block for each SM, and
// every block walks the sizes to find its own tiles. A group's last tile loads rows of the next group too, which is
// harmless: they reach only rows of the sum that are never stored.

#include "samples/kernels/grouped_gemm.h"

namespace samples {
namespace {

constexpr int kTileM = 128, kTileK = 64;

struct GroupTile {
  hd::Value group;
  /// All the group's rows; and the tile's, counted from the group's first.
  hd::Slice group_rows, rows;
  hd::Slice cols;
};

/// Deals the tiles of all groups to the blocks in turn, and runs `body` for this block's.
void for_each_tile(const hd::View& sizes, const hd::View& c, int tile_n,
                   const std::function<void(const GroupTile&)>& body) {
  hd::Var first_row(hd::i32, 0);
  hd::Var tile(hd::block_index());  // Counted from the present group's first.
  hd::for_(sizes.size(0), [&](hd::Value group) {
    auto size = hd::min(hd::max(sizes.load({group}), 0), c.size(0) - first_row);
    auto down = hd::ceil_div(size, kTileM);
    auto count = down * hd::ceil_div(c.size(1), tile_n);
    const auto in_group = [&] { return tile < count; };
    hd::while_(in_group, [&] {
      // Blocks that run together go down a column of tiles, and so share the expert's weights in L2.
      body({group, hd::range(first_row, size), hd::chunk(tile % down, kTileM), hd::chunk(tile / down, tile_n)});
      tile += hd::grid_size();
    });
    tile -= count;
    first_row += size;
  });
}

}  // namespace

hd::Kernel grouped_gemm(const hd::Target& target, hd::DType type, const GroupedGemmConfig& config) {
  if (type != hd::bf16 && type != hd::f16) throw hd::Error("grouped_gemm takes bf16 or f16, not " + to_string(type));
  return hd::record("grouped_gemm", target, [&](hd::Signature& sig) {
    auto groups = sig.dim("groups");
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k});
    auto b = sig.input("b", type, {groups, n, k});
    auto sizes = sig.input("sizes", hd::i32, {groups});
    auto c = sig.output("c", type, {m, n}, {.alignment = 16});
    hd::grid(hd::sm_count());

    auto as = hd::shared("a", type, {config.stages, kTileM, kTileK}, hd::swizzle(128));
    auto bs = hd::shared("b", type, {config.stages, config.tile_n, kTileK}, hd::swizzle(128));
    hd::TileStore store({.warpgroups = 2});
    const hd::Pipeline ring("operands", {.producer = hd::tma(as, bs), .consumer = hd::wgmma_readers(2)});
    auto steps = hd::ceil_div(k, kTileK);

    hd::role("load", {.warps = 1, .registers = 40}, [&] {
      auto slot = ring.producer();
      for_each_tile(sizes, c, config.tile_n, [&](const GroupTile& tile) {
        hd::for_(steps, [&](hd::Value step) {
          slot.acquire();
          slot.load(a(tile.group_rows)(tile.rows, hd::chunk(step, kTileK)), as);
          slot.load(b(tile.group, tile.cols, hd::chunk(step, kTileK)), bs);
          ++slot;
        });
      });
    });

    hd::role("multiply", {.warps = 8, .registers = 232}, [&](hd::Value warpgroup) {
      auto slot = ring.consumer();
      auto mine = hd::chunk(warpgroup, 64);
      for_each_tile(sizes, c, config.tile_n, [&](const GroupTile& tile) {
        auto sum = hd::zeros(hd::f32, {64, config.tile_n});
        const auto release_last = [&] { slot.previous().release(); };
        hd::for_(steps, [&](hd::Value step) {
          slot.wait();
          hd::wgmma(sum, as[slot](mine), bs[slot].transposed());
          hd::wgmma_wait(1);
          hd::if_(step > 0, release_last);
          ++slot;
        });
        hd::wgmma_wait(0, sum);
        hd::if_(steps > 0, release_last);
        // Cutting the group out first makes its end an edge of the view, so the store stops there.
        store(sum.to(type), c(tile.group_rows)(tile.rows(mine), tile.cols));
      });
    });
  });
}

}  // namespace samples
