#pragma once

#include "src/kernels/attention/decode/form.h"
#include "src/kernels/attention/loads.h"
#include "src/kernels/attention/scores.h"
#include "src/kernels/attention/sequences.h"

namespace heddle::kernels {

/// The steps of one sequence that lie in a block's part.
struct Segment {
  Sequence sequence;
  Value kv_head, first_row;
  /// It may have no steps.
  Value first_step, steps;
  /// It is all of the sequence. If not, its sums go to this place among the partial results.
  Value is_whole, place;
};

/// The results of the sequences that were cut. Each part has two places: for the sequence that it starts in the middle
/// of, and for the one that starts in it and runs on.
struct PartialResults {
  /// [places, kv_heads, packed rows, value_dim], not normalised; and the same with each row's maximum and sum.
  View sums, statistics;
  /// Which sequence was cut, into how many pieces, from which part on.
  View cuts;
};

/// What the decode kernels share.
class DecodeParameters {
 public:
  /// Declares the inputs, o, [lse] and the scales. Then the partial results with this access, or if the kernel joins
  /// itself, `splits`.
  DecodeParameters(Signature& sig, const DecodeForm& form, Access to_partials);

  /// Sets the grid for `for_each_segment`.
  void set_grid() const;
  /// Whole warps call it. Of those that share a unit, one's `notes_cuts` holds.
  void for_each_segment(const Operand& notes_cuts, const std::function<void(const Segment&)>& body) const;

  KeyStep step_of(const Segment& segment, const Operand& step) const;
  /// The segment's packed rows of q, from this column on.
  Fragment load_queries(const Segment& segment, const Layout& layout, const Operand& first_column) const;
  void score(Fragment& scores, const Segment& segment, const Operand& step) const;
  /// Returns the factors for the rows' sums. Where `writes`, it also writes their LSE or their statistics.
  Fragment finish(const OnlineSoftmax& softmax, const Segment& segment, const Operand& writes) const;
  /// Of a whole sequence; and the sums of one that was cut.
  void store_output(const Fragment& output, const Segment& segment, const Operand& first_column) const;
  void store_partial(const Fragment& sums, const Segment& segment, const Operand& first_column) const;

  /// Whole warps call it. Joins the sequence that an entry of `cuts` names, if any, with `warps` others.
  void join(const Value& entry, const Operand& warp, const Operand& warps) const;
  /// The entries of `cuts`, and the warps that one can keep busy.
  Value entries() const { return select(has_entry_for_each_sequence(), in.batch, parts_); }
  Value join_items() const;

  const DecodeForm& form;
  const AttentionInputs in;
  const View o, lse;
  const ScoreRule rule;

 private:
  /// If not, each part has one.
  Value has_entry_for_each_sequence() const { return (in.batch <= parts_) & !form.attention.is_ragged(); }
  Value packed_rows() const;
  Value row_tiles() const;
  Value units() const { return in.kv_heads * row_tiles(); }
  /// The first step that any query of a sequence sees, and how many they do.
  std::pair<Value, Value> steps_of(const Sequence& sequence) const;
  /// The steps of each part, and what the work of every sequence is padded to.
  std::pair<Value, Value> share_out(const SequenceCursor::Totals& totals) const;
  /// The steps of a sequence, and what starting on it costs.
  Value work_of(const Sequence& sequence) const;
  void note_cut(const Value& entry, const Sequence& sequence, const Operand& pieces, const Value& first_part,
                const Operand& when) const;
  /// The query and the head of a packed row.
  Index unpack(const Operand& kv_head, const Operand& row) const;
  /// The columns of a packed row of q or o from this thread's first on. It is empty if the row is padding.
  View own_part_of_row(const View& tensor, const Segment& segment, const Layout& layout, const Value& row,
                       const Operand& first_column) const;

  Operand parts_ = 0;
  PartialResults partials_;
};

/// The fields of an entry of `cuts`: the pieces, the first part, and a sequence's.
inline constexpr int kCutFields = 2 + kSequenceFields;

}  // namespace heddle::kernels
