// A GEMM whose weights stay 4 bits wide until they are in registers. wgmma takes only its left operand from there, so
// the kernel computes the transpose, w * a^T. That suits decoding too: m becomes wgmma's N, which may be as small as 8.
// While one warpgroup converts its weights, the other has the tensor cores.

#include "samples/kernels/int4_gemm.h"

namespace samples {

hd::Kernel int4_gemm(const hd::Target& target, hd::DType type, const Int4GemmConfig& config) {
  if (type != hd::bf16 && type != hd::f16) throw hd::Error("int4_gemm takes bf16 or f16, not " + to_string(type));
  return hd::record("int4_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = kInt4Group});
    auto steps = k / kInt4Group;
    auto a = sig.input("a", type, {m, k});
    auto w = sig.input("w", hd::i4, {n, k});
    auto scales = sig.input("scales", type, {n, steps});
    auto c = sig.output("c", type, {m, n});

    const hd::TileScheduler tiles({m, n}, {config.tile_m, 128});
    auto as = hd::shared("a", type, {config.stages, config.tile_m, kInt4Group}, hd::swizzle(128));
    auto ws = hd::shared("w", hd::i4, {config.stages, 128, kInt4Group}, hd::swizzle(64));
    hd::TileStore store({.warpgroups = 2});
    // Threads read the weights, so the consumers are not `wgmma_readers`.
    const hd::Pipeline ring("operands", {.producer = hd::tma(as, ws), .consumer = hd::warp_readers(8)});

    hd::role("load", {.warps = 1}, [&] {
      auto slot = ring.producer();
      tiles.for_each([&](const hd::Tile& tile) {
        hd::for_(steps, [&](hd::Value step) {
          slot.acquire();
          slot.load(a(tile.rows, hd::chunk(step, kInt4Group)), as);
          slot.load(w(tile.cols, hd::chunk(step, kInt4Group)), ws);
          ++slot;
        });
      });
    });

    hd::role("multiply", {.warps = 8}, [&](hd::Value warpgroup) {
      auto slot = ring.consumer();
      auto mine = hd::chunk(warpgroup, 64);
      tiles.for_each([&](const hd::Tile& tile) {
        const auto scale_of = [&](const hd::Operand& step) {
          return hd::load(scales(tile.cols(mine), step), hd::Layout::row(64));
        };
        auto sum = hd::zeros(hd::f32, {64, config.tile_m});
        auto scale = scale_of(0);
        hd::for_(steps, [&](hd::Value step) {
          auto next_scale = scale_of(step + 1);  // A step ahead, to hide its latency. The last one clips.
          slot.wait();
          // The weights are loaded in the layout that wgmma wants of the type that they become.
          auto weights = hd::load(ws[slot](mine), hd::Layout::operand(type, 64, kInt4Group));
          hd::wgmma(sum, weights.to(type) * scale, as[slot].transposed());
          hd::wgmma_wait(0, sum);
          slot.release();
          ++slot;
          scale = next_scale;
        });
        store(sum.to(type), c(tile.rows, tile.cols(mine)).transposed());
      });
    });
  });
}

}  // namespace samples
