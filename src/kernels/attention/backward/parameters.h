#pragma once

#include "src/kernels/attention/backward/form.h"
#include "src/kernels/attention/loads.h"
#include "src/kernels/attention/scores.h"
#include "src/kernels/attention/tiles.h"

namespace heddle::kernels {

/// The *shifts* of a query are what is added to its products: -LSE / scale to each of Q K^T, and -delta to each of dO
/// V^T. They are [heads, padded rows, 16] of bf16, 8 for each, of which three add up to it, and the rest are 0. An MMA
/// with ones can then add them. Padding has a shift that leaves it no weights.
inline constexpr int kScoreShift = 0, kGradientShift = 1, kShiftTerms = 8;

/// The f32 sums of dq are [heads, padded rows / 16, width / 8, 128]: blocks of 16 rows by 8 columns, each as a warp
/// holds it of an accumulator, lane after lane.
inline constexpr int kSumRowBits = 4, kSumColumns = 8, kSumBlock = kSumColumns << kSumRowBits;
View declare_dq_sums(Signature& sig, const AttentionInputs& in, Access access);

/// Where a sequence's first query is in the temporaries.
Value first_padded_row(const AttentionInputs& in, const Sequence& sequence);

/// A tile of resident rows, and the steps that stream past it.
struct ResidentTile : WorkTile {
  /// Keys meet the queries of each head of their group in turn.
  Operand first_step = 0, steps_of_head = 0, heads = 1;
  Value steps() const { return steps_of_head * heads; }
};

/// Counts through a tile's steps, with no division.
class StepCounter {
 public:
  explicit StepCounter(const ResidentTile& tile) : tile_(tile) {}
  Value has_step() const { return (head < tile_.heads) & (tile_.steps_of_head > 0); }
  void advance();

  Var head{0}, step{0};

 private:
  const ResidentTile& tile_;
};

/// The streamed rows of one step.
struct StreamedRows {
  Operand head = 0, first_row = 0;
};

/// Two tensors that a side's rows come from: k and v, or q and do.
struct Side {
  /// From the first row of the sequence on, of which `rows` are its own.
  View scored, weighted;
  Operand first_row = 0, rows = 0;
};

/// What both forms of the backward pass share.
class BackwardParameters {
 public:
  /// Declares the inputs, do, the shifts, those that it gives of dq or its sums, dk and dv, and the scale.
  BackwardParameters(Signature& sig, const BackwardForm& form, int resident_rows);

  TileKind kind() const { return {resident_rows, form.keeps_keys()}; }
  ResidentTile resident_of(const WorkTile& tile) const;
  StreamedRows streamed_of(const ResidentTile& tile, const StepCounter& counter) const;
  Side resident_side(const ResidentTile& tile) const { return side_of(tile.sequence, tile.head, form.keeps_keys()); }
  Side streamed_side(const ResidentTile& tile, const StreamedRows& rows) const {
    return side_of(tile.sequence, rows.head, !form.keeps_keys());
  }
  /// [count, 16].
  View shifts_of(const Sequence& sequence, const Operand& head, const Operand& first_query, int count) const;

  /// Whether the products may be shifted before anything else happens to them.
  bool is_linear() const { return form.attention.softcap == 0 && !form.attention.has_own_scores(); }
  /// Turns the products [resident from `row` on, streamed] into their weights. Returns those times the soft cap's
  /// slope. With no `shifts`, they have been added already.
  Fragment weigh(Fragment& scores, const std::optional<Fragment>& shifts, const ResidentTile& tile, const Operand& row,
                 const StreamedRows& rows) const;
  /// Of dq or dk; and of dv. They cover 64 resident rows from `row` on.
  View gradient_of_scored(const ResidentTile& tile, const Operand& row) const;
  View gradient_of_values(const ResidentTile& tile, const Operand& row) const;

  const BackwardForm& form;
  const int resident_rows;
  const AttentionInputs in;
  const View d_o, shifts, dq, dk, dv;
  const ScoreRule rule;

 private:
  Side side_of(const Sequence& sequence, const Operand& head, bool of_keys) const;
  View declare_dq(Signature& sig) const;
};

/// One kind of shift, in f32, from [queries, 16].
Fragment load_shifts(const View& shifts, int kind, const Layout& layout);

/// The rows of one warpgroup's MMAs.
inline constexpr int kGroupRows = 64;

}  // namespace heddle::kernels
