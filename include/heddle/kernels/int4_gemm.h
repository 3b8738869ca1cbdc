#pragma once

#include <optional>
#include <string>

#include "heddle/op.h"

namespace heddle {

/// A matrix [n, k] of 4-bit weights, with a scale for each group of positions along k.
struct Int4Weights {
  /// u8 [n, k / 2]: two in each byte, the first in the low bits. They are signed; with `zeros` unsigned; and with
  /// MXFP4's scales, e2m1.
  Tensor w;
  /// [n, k / group], in the type of the activations; or for MXFP4 u8 [n, k / 32], which hold e8m0.
  Tensor scales;
  /// Zero points, u8 [n, k / group] from 0 to 15. A weight is then (w - zero) * scale.
  std::optional<Tensor> zeros;
  /// 32, 64 or 128. MXFP4 ignores it.
  int group = 128;
};

/// The same weights, in the order in which the kernel converts them fastest. The order is the same for every target.
struct RepackedInt4Weights : Int4Weights {
  std::vector<Buffer> memory;
};

/// Allocates the repacked weights, and queues the kernels that fill them.
RepackedInt4Weights int4_repack(const Device& device, const LaunchOptions& launch, const Int4Weights& weights);

struct Int4GemmOptions {
  /// Such as "128x16,depth=256,stages=4". By default, a cost model picks it.
  std::optional<std::string> config;
};

/// Queues c[m, n] = a[m, k] * weights^T, on plain or repacked weights. `a` and `c` are both bf16 or f16, and may have
/// leading dimensions. Each scaled weight is rounded to that type, and sums are f32.
void int4_gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Int4Weights& weights,
               const Tensor& c, const Int4GemmOptions& options = {});

}  // namespace heddle
