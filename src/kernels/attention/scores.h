#pragma once

// All that happens to a tile of scores between QK and the softmax, and to a row after its last key.

#include "src/kernels/attention/tensors.h"

namespace heddle::kernels {

/// Where a tile of scores [queries, keys] lies.
struct ScoreTile {
  Sequence sequence;
  Operand head = 0, first_query = 0, first_key = 0;
  /// The rows are *packed*: they go through the heads of a GQA group, from `head`, for each query. `first_query` counts
  /// such rows.
  bool is_packed = false;
  /// The tile is [keys, queries].
  bool is_transposed = false;
  /// The mask tensors and the variant's mask are known to hide nothing in it.
  Operand is_unmasked = false;
};

/// One score's position, as a variant's callables get it. It notes what they look at.
class Position : public ScorePosition {
 public:
  Position(const AttentionInputs& in, const Sequence& sequence, const Value& head, const Value& query, const Value& key)
      : in_(in), sequence_(sequence), head_(head), query_(query), key_(key) {}

  Value batch() const override;
  Value head() const override;
  Value query() const override { return query_; }
  Value key() const override { return key_; }
  Value distance() const override { return query_ + (sequence_.keys - sequence_.queries) - key_; }
  const View& input(const std::string& name, SourceLine at) const override;

  /// By the mask tensors and the variant's mask.
  Value is_seen() const;
  /// Of a tensor [batch, heads, seq, kv_seq].
  Value element_of(const View& tensor) const { return tensor.load({sequence_.index, head_, query_, key_}); }

  mutable bool used_batch = false, used_head = false;

 private:
  const AttentionInputs& in_;
  const Sequence& sequence_;
  const Value head_, query_, key_;
};

/// What is left of a row's softmax after its last key.
struct RowResult {
  /// The factor turns the sums of weighted values into the output.
  Fragment factor, lse;
};

class ScoreRule {
 public:
  /// Declares, of those that the form has: the scale times log2(e), and an e4m3 cache's k_scale and v_scale.
  ScoreRule(Signature& sig, const AttentionInputs& in);

  /// The scale of the scores.
  Value scale() const;
  /// After `apply`, a weight is 2^(score * this).
  Value exponent_scale() const;
  /// Whole warps call it. Caps, shifts and masks the products of queries and keys. With a soft cap it returns the
  /// derivative of each capped score.
  std::optional<Fragment> apply(Fragment& scores, const ScoreTile& tile) const;
  /// From an online softmax's state, and each row's head.
  RowResult finish_rows(const Fragment& row_max, const Fragment& row_sum, const Elements& heads) const;

 private:
  /// What `change` makes of each score.
  Fragment map_positions(const Fragment& scores, const ScoreTile& tile,
                         const std::function<Value(const Value&, const Position&)>& change) const;
  Fragment load_bias(const Fragment& scores, const ScoreTile& tile) const;
  Fragment capped(const Fragment& scores) const;

  const AttentionInputs& in_;
  const AttentionForm& form_;
  Operand scale_log2_, value_scale_;
};

}  // namespace heddle::kernels
