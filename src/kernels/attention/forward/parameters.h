#pragma once

#include "src/kernels/attention/forward/form.h"
#include "src/kernels/attention/loads.h"
#include "src/kernels/attention/scores.h"
#include "src/kernels/attention/tiles.h"

namespace heddle::kernels {

/// One tile of one head's queries.
struct QueryTile : WorkTile {
  Operand kv_head = 0;
  /// Over the keys that it sees; at least one.
  Operand steps = 0;
  /// The number of the step after them; or with step lists, the address of its list.
  Operand end_step = 0, list = 0;
};

/// What both forms of the forward pass share.
class ForwardParameters {
 public:
  /// Declares the inputs, o, [lse], the scales, and [the step lists and the tickets].
  ForwardParameters(Signature& sig, const ForwardForm& form);

  QueryTile queries_of(const WorkTile& tile) const;
  /// Steps go from the last keys to the first, so that those which need a causal mask come first.
  KeyStep step_of(const QueryTile& tile, const Operand& step) const;
  /// Of the scores of the tile's rows from `row` on.
  ScoreTile place_of(const QueryTile& tile, const Operand& row, const Operand& step) const;
  /// Writes the LSE of the tile's rows from `row` on, and returns the factors that make their output.
  Fragment finish(const OnlineSoftmax& softmax, const QueryTile& tile, const Operand& row) const;
  View output_of(const QueryTile& tile, const Operand& row) const;

  const ForwardForm& form;
  const AttentionInputs in;
  const View o, lse;
  const ScoreRule rule;

  /// For a `TileQueue`.
  View tickets() const { return form.has_step_lists ? tickets_ : scratch("tickets", i32, {}, {.zeroed = true}); }

 private:
  Value list_entry(const QueryTile& tile, const Operand& index) const;

  View lists_, tickets_;
};

}  // namespace heddle::kernels
