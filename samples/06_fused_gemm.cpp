// A fused epilogue: lesson 5's GEMM adds a bias and applies SiLU while its sums are still in registers.

#include "samples/samples.h"

namespace samples {
namespace {

hd::Fragment silu(const hd::Fragment& x) { return x * hd::approx::reciprocal(1 + hd::approx::exp(-x)); }

}  // namespace

hd::Kernel fused_gemm(const hd::Target& target, hd::DType type, const GemmConfig& config) {
  return hd::record("fused_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k});
    auto b = sig.input("b", type, {n, k});
    auto bias = sig.input("bias", type, {n}, {.alignment = 16});
    auto c = sig.output("c", type, {m, n});

    multiply(a, b, c, config, [&](const hd::Fragment& sum, const hd::Slice& cols) {
      // Each thread loads the bias of just those columns in which it holds sums.
      auto shift = hd::load(bias(cols), hd::Layout::column(config.tile_n));
      return silu(sum + shift.to(hd::f32));
    });
  });
}

}  // namespace samples
