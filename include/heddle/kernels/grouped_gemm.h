#pragma once

#include "heddle/kernels/gemm.h"

namespace heddle {

struct GroupedGemmOptions {
  /// i32 [m]: row i of the product takes this row of a, and of a_scale. One that is no row of a gives zeros.
  std::optional<Tensor> rows;
  Activation activation = Activation::none;
  /// For e4m3, f32 block scales: [rows of a, ceil(k / 128)] and [groups, ceil(n / 128), ceil(k / 128)].
  std::optional<Tensor> a_scale, b_scale;
  /// By default, it follows from the groups' average size.
  std::optional<GemmConfig> config;
};

/// Queues the GEMM of a mixture of experts (MoE). The m rows lie group after group, and i32 sizes[groups], in device
/// memory, counts them. For the rows of group g, c[m, n] = a[m, k] * b[g, n, k]^T. A negative size counts as 0, groups
/// end at m, and rows after the last group are not written. `a` and `b` are bf16, f16 or e4m3.
void grouped_gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b,
                  const Tensor& sizes, const Tensor& c, const GroupedGemmOptions& options = {});

}  // namespace heddle
