// A persistent, warp-specialised GEMM. One warp keeps a ring of stages full with TMA; two warpgroups multiply them
// with wgmma, 64 rows each. The blocks of a cluster work on the same columns, so each loads only its share of b.
// The profile regions record nothing, except under `heddle run plain_gemm --trace FILE`.

#include "samples/samples.h"

namespace samples {
namespace {

using Work = std::function<void(hd::Tile)>;

/// Sets the grid and the cluster, and returns the loop over one block's tiles.
std::function<void(const Work&)> share_tiles(const hd::Operand& m, const hd::Operand& n, const GemmConfig& config) {
  if (config.persistent) {
    const hd::TileScheduler tiles({m, n}, {128, config.tile_n}, {.cluster = {.x = config.cluster}, .group = 16});
    return [tiles](const Work& work) { tiles.for_each(work); };
  }
  hd::cluster(config.cluster);
  hd::grid(hd::ceil_div(m, 128 * config.cluster) * config.cluster, hd::ceil_div(n, config.tile_n));
  const hd::Tile own{hd::chunk(hd::block_index(0), 128), hd::chunk(hd::block_index(1), config.tile_n),
                     hd::constant(hd::i32, 0)};
  return [own](const Work& work) { work(own); };
}

}  // namespace

void multiply(const hd::View& a, const hd::View& b, const hd::View& c, const GemmConfig& config,
              const Epilogue& epilogue) {
  if (config.stages < 2) throw hd::Error("this GEMM needs 2 stages or more: it holds one while it waits for the next");
  if (config.tile_n < 8) throw hd::Error("this GEMM needs a tile_n of 8 or more");
  const auto for_each_tile = share_tiles(c.size(0), c.size(1), config);
  auto as = hd::shared("a", a.type, {config.stages, 128, 64}, hd::swizzle(128));
  auto bs = hd::shared("b", b.type, {config.stages, config.tile_n, 64}, hd::swizzle(128));
  hd::TileStore store({.warpgroups = 2});
  const hd::Pipeline ring(
      "operands", {.producer = hd::tma(as, hd::multicast(bs, hd::ClusterAxes::x)), .consumer = hd::wgmma_readers(2)});
  auto steps = hd::ceil_div(a.size(1), 64);

  hd::role("load", {.warps = 1, .registers = 40}, [&] {
    auto slot = ring.producer();
    for_each_tile([&](const hd::Tile& tile) {
      hd::profile("load", [&] {
        hd::for_(steps, [&](hd::Value step) {
          slot.acquire();  // Waits for the stage, and posts its bytes once.
          slot.load(a(tile.rows, hd::chunk(step, 64)), as);
          slot.load(b(tile.cols, hd::chunk(step, 64)), bs);
          ++slot;
        });
      });
    });
  });

  hd::role("multiply", {.warps = 8, .registers = 232}, [&](hd::Value group) {
    auto slot = ring.consumer();
    auto rows = hd::chunk(group, 64);
    for_each_tile([&](const hd::Tile& tile) {
      auto sum = hd::zeros(hd::f32, {64, config.tile_n});
      hd::profile("multiply", [&] {
        hd::for_(steps, [&](hd::Value step) {
          slot.wait();
          hd::wgmma(sum, as[slot](rows), bs[slot].transposed());
          hd::wgmma_wait(1);  // This step's MMAs stay in flight; the last step's are done, so its stage can go.
          hd::if_(step > 0, [&] { slot.previous().release(); });
          ++slot;
        });
        hd::wgmma_wait(0, sum);
        hd::if_(steps > 0, [&] { slot.previous().release(); });
      });
      hd::profile("store", [&] { store(epilogue(sum, tile.cols).to(c.type), c(tile.rows(rows), tile.cols)); });
    });
  });
}

hd::Kernel plain_gemm(const hd::Target& target, hd::DType type, const GemmConfig& config) {
  return hd::record("plain_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k});
    auto b = sig.input("b", type, {n, k});
    auto c = sig.output("c", type, {m, n});
    multiply(a, b, c, config, [](const hd::Fragment& sum, const hd::Slice&) { return sum; });
  });
}

}  // namespace samples
