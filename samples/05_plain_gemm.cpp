// A persistent, warp-specialised GEMM. One warp keeps a ring of stages full with TMA; two warpgroups multiply them
// with wgmma, 64 rows each. The blocks of a cluster work on the same columns, so each loads only its share of b.
// The profile regions record nothing, except under `heddle run plain_gemm --trace FILE`.

#include "heddle/tile/profiler.h"
#include "samples/samples.h"

namespace samples {

hd::Kernel plain_gemm(const hd::Target& target, hd::DType type, const GemmConfig& config) {
  return hd::record("plain_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k});
    auto b = sig.input("b", type, {n, k});
    auto c = sig.output("c", type, {m, n});

    const hd::TileScheduler tiles({m, n}, {128, config.tile_n}, {.cluster = {config.cluster, 1, 1}, .group = 16});
    auto as = hd::shared("a", type, {config.stages, 128, 64}, hd::swizzle(128));
    auto bs = hd::shared("b", type, {config.stages, config.tile_n, 64}, hd::swizzle(128));
    hd::TileStore store(hd::warpgroups(2));
    const hd::Pipeline ring(
        "operands", {.producer = hd::tma(as, hd::multicast(bs, hd::ClusterAxes::x)), .consumer = hd::wgmma_readers(2)});
    auto steps = hd::ceil_div(k, 64);

    hd::role("load", {.warps = 1, .registers = 40}, [&] {
      auto slot = ring.producer();
      tiles.for_each([&](const hd::Tile& tile) {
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
      tiles.for_each([&](const hd::Tile& tile) {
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
        hd::profile("store", [&] { store(config.epilogue(sum).to(type), c(tile.rows(rows), tile.cols)); });
      });
    });
  });
}

}  // namespace samples
