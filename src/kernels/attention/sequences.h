#pragma once

// Finds work among sequences whose lengths only the device knows.

#include "src/kernels/attention/tensors.h"

namespace heddle::kernels {

/// Lays the sequences' work end to end, and tells which sequence a position falls in. Whole warps call it, and read 32
/// sequences at a time. Each cumulative length is raised to the one before it and capped at the tensor's rows, so that
/// whatever they hold, sequences never overlap or leave the tensor.
class SequenceCursor {
 public:
  using Work = std::function<Value(const Sequence&)>;

  struct Found {
    /// False past the last work; the rest then means nothing.
    Value exists;
    Sequence sequence;
    /// That of the sequences before it, and its own.
    Value work_before, work;
  };
  struct Totals {
    /// The work of all sequences, and of the one that has the most.
    Value work, most;
  };

  SequenceCursor(const AttentionInputs& in, Work work);

  /// A position must be no less than the one before.
  Found seek(const Value& position);
  Totals totals() const;

 private:
  /// Where a run of 32 sequences starts.
  struct Start {
    explicit Start(const AttentionInputs& in);
    void pass(const Sequence& own);

    Var index, first_query{0}, first_key{0};
  };

  bool is_uniform() const { return !in_.form.is_ragged() && in_.form.page_size == 0; }
  Value end_index() const { return in_.form.is_ragged() ? in_.batch + 1 : in_.batch.value(); }
  Sequence of_lane(const Start& start) const;
  Value work_of(const Sequence& sequence) const { return select(sequence.index < end_index(), work_(sequence), 0); }

  const AttentionInputs& in_;
  const Work work_;
  Start start_;
  Var work_before_{0};
};

/// The fields of a sequence that `sequence_at` cannot tell, and the sequence again from those.
std::vector<Value> fields_of(const AttentionInputs& in, const Sequence& sequence);
Sequence from_fields(const AttentionInputs& in, const std::function<Value(int field)>& field);
inline constexpr int kSequenceFields = 5;

}  // namespace heddle::kernels
