// wgmma: one warpgroup computes one tile of a GEMM. It loads, waits, multiplies and waits, with nothing overlapped.

#include "samples/samples.h"

namespace samples {

hd::Kernel wgmma_gemm(const hd::Target& target, hd::DType type) {
  return hd::record("wgmma_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k});
    auto b = sig.input("b", type, {n, k});
    auto c = sig.output("c", type, {m, n}, {.alignment = 16});

    hd::block(hd::kWarpgroupThreads);
    hd::grid(hd::ceil_div(m, 128), hd::ceil_div(n, 128));
    auto rows = hd::chunk(hd::block_index(0), 128);
    auto cols = hd::chunk(hd::block_index(1), 128);

    auto a_tile = hd::shared("a", type, {128, 64}, hd::swizzle(128));
    auto b_tile = hd::shared("b", type, {128, 64}, hd::swizzle(128));
    const hd::Barriers landed("landed", 1, 2);  // Each of the two loads arrives once.
    auto sum = hd::zeros(hd::f32, {128, 128});

    hd::for_(hd::ceil_div(k, 64), [&](hd::Value step) {
      hd::tma_load(a(rows, hd::chunk(step, 64)), a_tile, landed[0]);
      hd::tma_load(b(cols, hd::chunk(step, 64)), b_tile, landed[0]);
      landed[0].wait(step % 2);
      hd::wgmma(sum, a_tile, b_tile.transposed());
      hd::wgmma_wait(0, sum);
      hd::sync_block();  // A warp waits for its own MMAs alone, and the next loads overwrite what all four read.
    });
    hd::store(sum.to(type), c(rows, cols));
  });
}

}  // namespace samples
