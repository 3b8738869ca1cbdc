#pragma once

// Attention to a KV cache that lies in pages.

#include <optional>

#include "heddle/op.h"

namespace heddle {

/// Where each sequence's keys are. Both are i32, and only the device reads them.
struct PageTable {
  /// [batch, max_pages]: each sequence's pages in order. The entries after them may hold anything.
  Tensor table;
  /// [batch]: each sequence's keys, those of its new tokens included.
  Tensor lengths;
};

/// The first five are as in `AttentionOptions`, but that it is causal by default.
struct PagedAttentionOptions {
  bool causal = true;
  std::optional<double> scale;
  std::optional<Tensor> lse;
  int64_t window = 0;
  double softcap = 0;
  /// The rest are not for `mla_decode`.
  std::optional<Tensor> sinks;
  /// i32 [batch + 1]: q is [tokens, heads, dim], and sequence i has its rows from entry i up to entry i + 1.
  std::optional<Tensor> cu_seqlens_q;
  /// They multiply the keys and the values of an e4m3 cache.
  double k_scale = 1, v_scale = 1;
};

/// Queues attention of each sequence's last tokens to its keys. `q` and `o` are [batch, heads, dim] for one token each,
/// or [batch, seq, heads, dim]. The caches are [pages, page_size, kv_heads, dim], of q's type or of e4m3; rows that no
/// sequence uses may hold anything. Types, widths and strides are as for `attention`.
void paged_attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k_cache,
                     const Tensor& v_cache, const PageTable& pages, const Tensor& o,
                     const PagedAttentionOptions& options = {});

/// The same for multi-head latent attention (MLA), where all heads share one cache [pages, page_size, 576], and a key's
/// first 512 elements are its value. The last dimension of `q` is 576, and of `o` 512.
void mla_decode(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& cache,
                const PageTable& pages, const Tensor& o, const PagedAttentionOptions& options = {});

}  // namespace heddle
