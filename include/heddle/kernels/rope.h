#pragma once

// Rotary position embedding (RoPE) of queries and keys, and the append to a paged KV cache.

#include "heddle/op.h"

namespace heddle {

/// The angles by which each token is rotated.
struct RopeAngles {
  /// [max_positions, pairs], both of one float type. A head's first 2 * pairs elements are rotated, and any others
  /// kept.
  Tensor cos, sin;
  /// i32 or i64 [tokens...]: each token's row of those. One that is no row gives NaN.
  Tensor positions;
  /// A pair is elements 2i and 2i + 1, as in GPT-J. Otherwise it is i and i + pairs, as in GPT-NeoX and Hugging Face's
  /// Llama.
  bool interleaved = false;
};

/// Queues the rotation of q[tokens..., heads, dim] and k[tokens..., kv_heads, dim], in bf16, f16 or f32. dim is even
/// and has stride 1. Each output may be its input.
void rope(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const RopeAngles& angles,
          const Tensor& q_out, const Tensor& k_out);
/// Queues its gradient, which is the rotation back.
void rope_backward(const Device& device, const LaunchOptions& launch, const Tensor& dq_out, const Tensor& dk_out,
                   const RopeAngles& angles, const Tensor& dq, const Tensor& dk);

/// Where new tokens go in the KV cache that `paged_attention` reads.
struct CacheSlots {
  /// [pages, page_size, kv_heads, dim], of q's type or of e4m3.
  Tensor k_cache, v_cache;
  /// Of the type of the positions, [tokens...]: each token's page * page_size + row. A token whose slot is negative, or
  /// past the cache, is left out.
  Tensor slots;
  /// They divide what goes into an e4m3 cache.
  double k_scale = 1, v_scale = 1;
};

/// Queues `rope`, but puts the rotated keys, and the values, which are like `k`, into the cache.
void rope_append(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
                 const RopeAngles& angles, const CacheSlots& cache, const Tensor& q_out);

}  // namespace heddle
