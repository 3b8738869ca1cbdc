#pragma once

#include <optional>

#include "heddle/op.h"
#include "heddle/tile/fragment.h"

namespace heddle {

/// One tile of a GEMM's result, on its way out.
struct GemmTile {
  /// f32, after the scales, bias, activation and residual. Its layout varies, so load what goes with it in
  /// `sum.layout()`, or for a vector along the columns, in `sum.layout().without(0)`.
  const Fragment& sum;
  Value batch;
  Slice rows, cols;
  /// `GemmEpilogue::inputs`, as views.
  const std::vector<View>& inputs;
};

/// Code that is fused into a GEMM, before the result is rounded and stored.
struct GemmEpilogue {
  std::function<Fragment(const GemmTile&)> apply;
  std::vector<Tensor> inputs;
  /// A promise that `apply` records the same code whenever this is the same. Without one, each call records the
  /// kernel again to find it in the cache.
  std::string id;
};

enum class Activation : uint8_t {
  none,
  /// The exact form, with erf.
  gelu,
  /// The first half of b's rows is the gate: c[m, n / 2] = silu(a * gate^T) * (a * up^T).
  swiglu,
  /// GELU's form with tanh.
  gelu_tanh,
  silu,
  relu,
};

/// How a GEMM is cut up. Clusters, splits and ping-pong need wgmma, and tcgen05 takes no config.
struct GemmConfig {
  /// A block's tile: 64, 128, 192 or 256 rows, by a multiple of 8 columns up to 256.
  int tile_m = 128, tile_n = 256;
  /// Blocks down a cluster share their b, and those across it their a.
  int cluster_m = 1, cluster_n = 1;
  /// Split-K in a cluster: this many blocks share each tile's K, and add their sums in a fixed order.
  int splits = 1;
  /// Two warpgroups take whole tiles in turn, so that one stores while the other multiplies.
  bool ping_pong = false;
  /// Computes the transpose, so that m can be cut in multiples of 8. The fields above then describe that product.
  bool swapped = false;
  /// Tiles are walked down bands of this many.
  int group = 16;
  /// 0 for as many as fit.
  int stages = 0;
  /// Split-K through global memory: K is cut into this many parts, whose sums a second kernel adds in a fixed order.
  int global_splits = 1;
  /// The matrix-vector form, for a small m. A block takes `tile_m` rows of b (16 or 32) and `tile_n` rows of a (8 or
  /// 16), and its `splits` warps share K. The other fields must have their defaults.
  bool matvec = false;

  bool operator==(const GemmConfig&) const = default;
};

/// "128x256,cluster=2x1,splits=2,ping_pong,swapped,group=8,stages=3,global_splits=4,matvec", less the parts that have
/// their defaults.
std::string to_string(const GemmConfig& config);
/// The inverse of `to_string`.
GemmConfig parse_gemm_config(const std::string& text);

struct GemmOptions {
  /// [n], added to each row.
  std::optional<Tensor> bias;
  Activation activation = Activation::none;
  GemmEpilogue epilogue;
  /// For operands of 8 bits, in f32. Either each has one element, or for fp8 they scale blocks: a_scale is [m, ceil(k /
  /// 128)] and b_scale [ceil(n / 128), ceil(k / 128)], each with a leading batch where its operand has one.
  std::optional<Tensor> a_scale, b_scale;
  /// For fp8 without block scales: keep the whole sum in the tensor cores, which hold fewer bits than f32. By
  /// default, partial sums move to f32 every 128 steps of K.
  bool fast_accumulation = false;
  /// By default, a cost model picks it.
  std::optional<GemmConfig> config;
  /// c = activation(alpha * product + bias) + beta * residual. It has c's shape and any float type, and may be c
  /// itself.
  std::optional<Tensor> residual;
  /// Other values than 1 need a residual.
  double alpha = 1, beta = 1;
  /// Floats that multiply the product: one for each row of a, with a's leading dimensions, and [n].
  std::optional<Tensor> row_scale, column_scale;
  /// Allows f32 operands, which are rounded to tf32's 11 bits.
  bool tf32 = false;
  /// A row's bits do not depend on m, nor on the other rows. K is then never split, which slows thin products.
  bool batch_invariant = false;
  /// Allows temporaries and further kernels: aligned copies of operands, and split-K through global memory.
  bool temporaries = true;
};

/// Queues c[m, n] = a[m, k] * b[n, k]^T. `a` and `b` are both bf16, f16, i8 or f32, or each e4m3 or e5m2, with any
/// strides; `c` is bf16, f16 or f32, or for i8 also i32. `a` and `c` may have leading dimensions, and then so may `b`.
/// `c` may be the residual or one of the epilogue's inputs, and overlaps nothing else. On one GPU, the same arguments
/// give the same bits every time.
void gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b, const Tensor& c,
          const GemmOptions& options = {});

/// The launch that `gemm` would make without `temporaries`. The tensors' addresses may be null, as when warming the
/// cache.
Call gemm_call(const Target& target, const Tensor& a, const Tensor& b, const Tensor& c,
               const GemmOptions& options = {});

/// Each has the shape and the type of the tensor that it is the gradient of.
struct GemmGradients {
  Tensor da, db;
  std::optional<Tensor> dbias;
};

/// Queues the gradients of a `gemm` in bf16 or f16 that fused nothing but a bias, from `dc`, which is that of `c`.
void gemm_backward(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b,
                   const Tensor& dc, const GemmGradients& gradients);

}  // namespace heddle
