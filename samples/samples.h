#pragma once

// The kernels of the lessons. The launcher runs each by its name.

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

/// z[n] = x[n] + y[n].
hd::Kernel vector_add(const hd::Target& target, hd::DType type);

/// y[rows, cols] = x[rows, cols], through shared memory.
hd::Kernel tma_copy(const hd::Target& target, hd::DType type);

struct GemmConfig {
  int tile_n = 256, stages = 4, cluster = 2;
  /// Applied to each f32 tile of the result.
  std::function<hd::Fragment(const hd::Fragment&)> epilogue = [](const hd::Fragment& sum) { return sum; };
};

/// c[m, n] = a[m, k] * b[n, k]^T, for bf16 or f16, with n and k multiples of 8.
hd::Kernel plain_gemm(const hd::Target& target, hd::DType type, const GemmConfig& config = {});

}  // namespace samples
