#pragma once

// Softmax over a stream of keys, as FlashAttention does it, and the masks that go before it.

#include <optional>

#include "heddle/tile/fragment.h"

namespace heddle {

/// Which keys each query sees.
struct KeyMask {
  /// No query sees a key from this one on.
  Operand keys;
  /// A causal mask: query i sees key j only if j <= i + diagonal.
  std::optional<Operand> diagonal;
  /// With `diagonal`, a sliding window: each query sees at most this many keys, the last of them on the diagonal.
  std::optional<Operand> window;

  /// No query from `first_query` on sees a key before this one, and none before `query_end` sees one from that one on.
  /// A loop over the keys need cover no others.
  Value begin_for(const Operand& first_query) const;
  Value end_for(const Operand& query_end) const;
  /// Whole warps call these. They set the scores [queries, keys] that are masked to minus infinity. Where they have
  /// nothing to mask they cost one branch.
  void apply(Fragment& scores, const Operand& first_query, const Operand& first_key, SourceLine at = {}) const;
  /// The same with each row's own query, as where the heads of a GQA group share a tile.
  void apply(Fragment& scores, const Fragment& queries, const Operand& first_key, SourceLine at = {}) const;
  /// The same for scores [keys, queries], as a backward pass has them.
  void apply_transposed(Fragment& scores, const Operand& first_query, const Operand& first_key,
                        SourceLine at = {}) const;
};

/// The running maximum and sum of each row of scores. Like a fragment, it is a variable, and all the threads of its
/// layout make every call. A step is `update`, then `rescale` of the output, then the product of weights and values.
class OnlineSoftmax {
 public:
  /// `scores` is the layout of a step's scores: an accumulator's, of any unit. The weights are 2^(score * scale), so
  /// `scale` includes log2(e). It must be positive.
  OnlineSoftmax(const Layout& scores, const Operand& scale, SourceLine at = {});

  /// Turns f32 scores into their weights, relative to `row_max`. Finite scores give weights of 256 or less.
  void update(Fragment& scores, SourceLine at = {});
  /// In place of `update`: takes in the `row_max` and `row_sum` of other keys, as from another split of them. Returns
  /// the factor for each row of that split's output.
  Fragment merge(const Fragment& row_max, const Fragment& row_sum, SourceLine at = {});
  /// Brings an output of the steps before the last `update` or `merge` to the new maximum.
  void rescale(Fragment& output, SourceLine at = {}) const;
  /// The same apart, for threads other than the softmax's: each row's factor, and an output times such factors.
  const Fragment& correction() const { return correction_; }
  static void rescale(Fragment& output, const Fragment& correction, SourceLine at = {});
  /// Starts again, for other queries.
  void reset(SourceLine at = {});

  /// Of the scores so far, unscaled; with none, the lowest finite f32. It may lag behind the true maximum by 8 / scale,
  /// which spares most steps their rescaling.
  const Fragment& row_max() const { return row_max_; }
  /// Of the weights so far. Threads keep their own parts of it, which this adds up.
  Fragment row_sum(SourceLine at = {}) const;
  /// From `row_sum`: the natural logarithm of each row's sum of exponentials (LSE).
  Fragment log_sum_exp(const Fragment& row_sum, SourceLine at = {}) const;
  /// The output divided by `row_sum`. A row that saw no key gives zeros.
  static Fragment normalized(const Fragment& output, const Fragment& row_sum, SourceLine at = {});

 private:
  void raise_max(const Fragment& raised);

  Operand scale_;
  /// The sums are [rows, 8], so that a step adds to them with no shuffle.
  Fragment row_max_, partial_sums_, correction_;
};

}  // namespace heddle
