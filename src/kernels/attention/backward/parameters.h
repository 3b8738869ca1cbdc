#pragma once

#include "src/kernels/attention/backward/form.h"
#include "src/kernels/attention/loads.h"
#include "src/kernels/attention/scores.h"
#include "src/kernels/attention/tiles.h"

namespace heddle::kernels {

/// The statistics of a query, as the planes of [heads, 2, padded rows]: its LSE in base 2, and its delta, both negated.
/// Padding has minus infinity and 0, and so no weights.
inline constexpr int kLsePlane = 0, kDeltaPlane = 1;

/// Where a sequence's first query is in the temporaries.
Value first_padded_row(const AttentionInputs& in, const Sequence& sequence);

/// A tile of resident rows, and the steps that stream past it.
struct ResidentTile : WorkTile {
  /// Keys meet the queries of each head of their group in turn.
  Operand first_step = 0, steps_of_head = 0, heads = 1;
  Value steps() const { return steps_of_head * heads; }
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
  /// Declares the inputs, do, the statistics, those that it gives of dq or its sums, dk and dv, and the scale.
  BackwardParameters(Signature& sig, const BackwardForm& form, int resident_rows);

  TileKind kind() const { return {resident_rows, form.keeps_keys()}; }
  ResidentTile resident_of(const WorkTile& tile) const;
  StreamedRows streamed_of(const ResidentTile& tile, const Operand& head, const Operand& step) const;
  /// The same by a step's number among those of all heads.
  StreamedRows streamed_of(const ResidentTile& tile, const Operand& number) const;
  Side resident_side(const ResidentTile& tile) const { return side_of(tile.sequence, tile.head, form.keeps_keys()); }
  Side streamed_side(const ResidentTile& tile, const StreamedRows& rows) const {
    return side_of(tile.sequence, rows.head, !form.keeps_keys());
  }
  /// [2, count].
  View statistics_of(const Sequence& sequence, const Operand& head, const Operand& first_query, int count) const;

  /// Turns the products [resident from `row` on, streamed] into their weights. Returns those times the soft cap's slope.
  Fragment weigh(Fragment& scores, const Fragment& negated_lse, const ResidentTile& tile, const Operand& row,
                 const StreamedRows& rows) const;
  /// Of dq or dk; and of dv. They cover 64 resident rows from `row` on.
  View gradient_of_scored(const ResidentTile& tile, const Operand& row) const;
  View gradient_of_values(const ResidentTile& tile, const Operand& row) const;

  const BackwardForm& form;
  const int resident_rows;
  const AttentionInputs in;
  const View d_o, statistics, dq, dk, dv;
  const ScoreRule rule;

 private:
  Side side_of(const Sequence& sequence, const Operand& head, bool of_keys) const;
  View declare_dq(Signature& sig) const;
};

/// The rows of one warpgroup's MMAs.
inline constexpr int kGroupRows = 64;

}  // namespace heddle::kernels
