#pragma once

// Operations that reduce each row of a matrix. The matrices are bf16, f16 or f32, with stride 1 along a row, any stride
// between rows, and any leading dimensions that fold into one. Sums are in f32. An output may be its input, but may not
// overlap it in any other way.

#include <optional>

#include "heddle/op.h"

namespace heddle {

/// The longest row that `softmax` and `rmsnorm` read only once. They read longer ones twice, and also any that does
/// not fit the shared memory of one block, or with clusters, of eight.
inline constexpr int64_t kMaxRowColumns = 262144;
/// A row with this label has a loss of 0.
inline constexpr int64_t kIgnoredLabel = -100;

/// How a row is shared out. It may have up to `threads * cluster * steps * vectors` vectors of 16 bytes.
struct RowConfig {
  /// Those of one block that work on one row: a power of two up to 32, or whole warps.
  int threads = 32;
  /// More than 1 needs `Feature::clusters`.
  int cluster = 1;
  /// Each thread loads `vectors` at a time, `steps` times. With more than one step, the row waits in shared memory.
  /// 0 steps stands for as many as the row needs, with no limit; then a row that is written is read a second time.
  int steps = 1, vectors = 4;
  /// Each block's part comes to shared memory all at once: in one bulk copy, or where there is no TMA, by cp.async. It
  /// needs one step, 128 threads or more, and an output that is aligned like the input.
  bool bulk = false;

  bool operator==(const RowConfig&) const = default;
};

struct RowOptions {
  /// By default, it follows from the shape.
  std::optional<RowConfig> config;
};

/// Queues y = softmax(x), along each row.
void softmax(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& y,
             const RowOptions& options = {});
/// Queues y = x / sqrt(mean(x^2) + eps) * w, along each row. `w` is [cols], of any of the three types.
void rmsnorm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
             double eps = 1e-6, const RowOptions& options = {});
/// Queues loss[r] = -log(softmax(logits[r])[labels[r]]), for i64 labels and an f32 loss. A label that is neither a
/// column nor `kIgnoredLabel` gives NaN.
void cross_entropy(const Device& device, const LaunchOptions& launch, const Tensor& logits, const Tensor& labels,
                   const Tensor& loss, const RowOptions& options = {});

/// The launches that those would make. The tensors' addresses may be null, as when warming the cache.
Call softmax_call(const Target& target, const Tensor& x, const Tensor& y, const RowOptions& options = {});
Call rmsnorm_call(const Target& target, const Tensor& x, const Tensor& w, const Tensor& y, double eps = 1e-6,
                  const RowOptions& options = {});
Call cross_entropy_call(const Target& target, const Tensor& logits, const Tensor& labels, const Tensor& loss,
                        const RowOptions& options = {});

/// Queues the gradient of `softmax`, from its result. `dx` may be `y` or `dy`.
void softmax_backward(const Device& device, const LaunchOptions& launch, const Tensor& y, const Tensor& dy,
                      const Tensor& dx);
/// Queues the gradient of `cross_entropy`, for an f32 `dloss`. `dlogits` may be `logits`.
void cross_entropy_backward(const Device& device, const LaunchOptions& launch, const Tensor& logits,
                            const Tensor& labels, const Tensor& dloss, const Tensor& dlogits);

/// What is fused into a norm.
struct NormOptions {
  /// By default 1e-6 for `rmsnorm`, and 1e-5 for `layer_norm`.
  std::optional<double> eps;
  /// For `layer_norm`: [cols], of any of the three types.
  std::optional<Tensor> bias;
  /// Both or neither, each like `x`. The output `sum` gets x + residual, which is then normalized in place of `x`. It
  /// may be either of those.
  std::optional<Tensor> residual, sum;
  /// An f32 output, for a `y` of e4m3: [rows...] for a scale for each row, or [rows..., ceil(cols / 128)] for one for
  /// each 128 columns. Each is the greatest magnitude that it stands for, or 1e-30 if that is more, over 448. The
  /// result is y * y_scale.
  std::optional<Tensor> y_scale;
  /// By default, it follows from the shape.
  std::optional<RowConfig> config;
};

/// Queues `rmsnorm` with what the options fuse into it. The form with a bare `eps` is short for it.
void rmsnorm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
             const NormOptions& options);
/// Queues y = (x - mean(x)) / sqrt(variance(x) + eps) * w + bias, along each row.
void layer_norm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
                const NormOptions& options = {});

/// Each has the shape and the type of the tensor that it is the gradient of. `dx` may be `dy` or `dsum`.
struct NormGradients {
  Tensor dx, dw;
  std::optional<Tensor> dbias;
};

struct NormBackwardOptions {
  /// That of the forward pass.
  std::optional<double> eps;
  /// For a norm that added a residual: the gradient of its `sum`. Pass that sum as `x`. Then `dx` is the gradient of
  /// both of its terms.
  std::optional<Tensor> dsum;
};

/// Queue the gradients of the norms. On one GPU, the same arguments give the same bits every time.
void rmsnorm_backward(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w,
                      const Tensor& dy, const NormGradients& gradients, const NormBackwardOptions& options = {});
void layer_norm_backward(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w,
                         const Tensor& dy, const NormGradients& gradients, const NormBackwardOptions& options = {});

}  // namespace heddle
