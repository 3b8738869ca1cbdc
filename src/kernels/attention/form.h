#pragma once

#include <memory>
#include <optional>

#include "heddle/kernels/attention_variant.h"

namespace heddle::kernels {

/// The queries, and the keys, that an element of a block mask covers.
inline constexpr int kMaskBlock = 128;

/// The rows of one mma.sync.
inline constexpr int kWarpRows = 16;

/// How the queries of a batch lie.
enum class QueryLayout : uint8_t {
  /// [batch, seq, heads, dim].
  dense,
  /// [batch, heads, dim]: one for each sequence.
  single,
  /// [seq, heads, dim]: sequence after sequence, by cumulative lengths. So do the keys, unless they are paged.
  ragged,
};

/// What every kernel of one attention depends on: the forward pass, decoding and the backward pass.
struct AttentionForm {
  DType type = bf16, cache_type = bf16;
  int dim = 128, value_dim = 128;
  QueryLayout queries = QueryLayout::dense;
  /// 0 if the keys are not paged.
  int page_size = 0;
  /// MLA: there is no v, and a key's first elements are its value.
  bool is_latent = false;
  /// Of q, if that is part of the code; otherwise 0.
  int heads = 0;
  bool causal = false;
  int window = 0;
  double softcap = 0;
  /// The scale times log2(e), if it is part of the code and not an argument.
  std::optional<double> scale_log2;
  std::optional<DType> bias, sinks;
  /// Its rows can be read two elements at a time.
  bool has_paired_bias = false;
  bool has_mask = false, has_block_mask = false;
  std::shared_ptr<const AttentionVariant> variant;
  bool with_lse = false;
  /// In a ragged batch, the decode kernel takes the sequences whose queries fit one of its tiles, and the forward one
  /// the rest.
  bool decodes_short_sequences = false;

  bool operator==(const AttentionForm&) const = default;

  /// What the tiles have: the dims, padded with zeros.
  int width() const { return (dim + 31) / 32 * 32; }
  int value_width() const { return (value_dim + 31) / 32 * 32; }
  bool is_ragged() const { return queries == QueryLayout::ragged; }
  bool has_ragged_keys() const { return is_ragged() && page_size == 0; }
  bool has_own_mask() const { return has_mask || has_block_mask || (variant && variant->mask); }
  bool has_own_scores() const { return bias || (variant && variant->score); }
  bool loads_for_each_score() const {
    return bias || has_mask || has_block_mask || (variant && !variant->inputs.empty());
  }
  /// Whether there is work on each score that takes registers.
  bool is_custom() const { return has_own_mask() || has_own_scores(); }
};

}  // namespace heddle::kernels
