// A GEMM whose weights stay 4 bits wide until they are in registers. Only the MMA's left operand can come from there,
// so the kernel computes the transpose, w * a^T. That suits decoding too: m becomes the MMA's N, which may be as small
// as 8.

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

    const hd::OperandTransform dequantize{
        .apply = [&](const hd::Fragment& weights, int64_t,
                     const std::vector<hd::Fragment>& loaded) { return weights.to(type) * loaded[0]; },
        .load =
            [&](const hd::MainloopStep& step) {
              return std::vector{hd::load(scales(step.part.rows, step.index), step.layout.without(1))};
            }};
    const hd::Mainloop loop(w, a,
                            {.tile = {128, config.tile_m},
                             .depth = kInt4Group,
                             .stages = config.stages,
                             .cluster = hd::ClusterShape(),
                             .transform_a = dequantize});
    loop.run(loop.dense_tiles(), [&](const hd::Tile& part, const hd::Fragment& sum) {
      loop.store(sum.to(type), c.transposed()(part.rows, part.cols));
    });
  });
}

}  // namespace samples
