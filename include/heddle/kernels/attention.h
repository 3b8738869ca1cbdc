#pragma once

#include <optional>

#include "heddle/op.h"

namespace heddle {

/// How attention is cut up.
struct AttentionConfig {
  /// Each takes its own `queries` of a tile: 1, 2 or 3.
  int warpgroups = 2;
  /// The keys of one step: a multiple of 16.
  int keys = 128;
  /// With wgmma and without `causal`, this many blocks work on one head, and share its keys and values.
  int cluster = 1;
  /// Of the keys, and of the values. Without wgmma there is always one.
  int stages = 2;
  /// 64; or without wgmma, 128 too.
  int queries = 64;

  bool operator==(const AttentionConfig&) const = default;
};

/// Sequences of different lengths, end to end along the first dimension of q[seq, heads, dim] and of k and v. Each is
/// i32 [sequences + 1], in device memory: sequence i has the rows from entry i up to entry i + 1.
struct RaggedBatch {
  Tensor cu_seqlens_q, cu_seqlens_k;
};

struct AttentionOptions {
  /// Query i sees key j only if j <= i + kv_seq - seq. A query that sees no key gives zeros.
  bool causal = false;
  /// Multiplies the scores; it must be positive. By default, 1 / sqrt(dim).
  std::optional<double> scale;
  /// An output, f32 [batch, heads, seq]: the natural logarithm of each query's sum of exponentials (LSE).
  std::optional<Tensor> lse;
  /// By default, it follows from the shapes.
  std::optional<AttentionConfig> config;
  /// With `causal`, a sliding window: a query sees this many keys, its own included. 0 is no limit.
  int64_t window = 0;
  /// Scaled scores s become softcap * tanh(s / softcap). 0 is none.
  double softcap = 0;
  /// No tensor then has a batch.
  std::optional<RaggedBatch> ragged;
  /// Floats [heads]: a score for each head that joins every softmax, and has no value.
  std::optional<Tensor> sinks;
  /// [batch, heads, seq, kv_seq], of which the first three may be 1: floats that are added to the scores after the soft
  /// cap, and bools that are true where the query sees the key.
  std::optional<Tensor> bias, mask;
  /// The same as `mask`, with an element for each 128 queries by 128 keys.
  std::optional<Tensor> block_mask;
  /// For `attention_backward`: the same bits on every run.
  bool deterministic = false;
};

/// Queues o = softmax(scale * q * k^T) * v, by FlashAttention. `q` and `o` are [batch, seq, heads, dim], and `k` and
/// `v` are [batch, kv_seq, kv_heads, dim], where kv_heads divides heads (GQA). All are bf16, or all f16. dim is a
/// multiple of 8 up to 256, and where it is 192, `v` and `o` may have 128. It is innermost, and the other strides are
/// multiples of 16 bytes. `o` may be `q`, except in a ragged batch, and overlaps nothing else.
void attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
               const Tensor& o, const AttentionOptions& options = {});

/// The one launch that `attention` would make if it could use no temporary. The tensors' addresses may be null, as when
/// warming the cache.
Call attention_call(const Target& target, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                    const AttentionOptions& options = {});

/// Each has the shape and the type of the tensor that it is the gradient of.
struct AttentionGradients {
  Tensor dq, dk, dv;
};

/// Queues the gradients of `attention`, from `d_o`, which is that of `o`. `options` are those of the forward pass,
/// whose `lse` it reads; their `config` is ignored.
void attention_backward(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k,
                        const Tensor& v, const Tensor& o, const Tensor& d_o, const AttentionGradients& gradients,
                        const AttentionOptions& options);

}  // namespace heddle
