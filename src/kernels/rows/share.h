#pragma once

#include "heddle/tile.h"
#include "src/kernels/rows/form.h"

namespace heddle::kernels {

using Values = std::vector<Value>;

/// Adjacent elements of a row that one thread has: a vector, or one element at a ragged end.
struct Run {
  /// Those of each input, in f32.
  std::vector<Values> inputs;
  /// Whether each is in the row.
  Values inside;
  /// The column of the first.
  Value column;
  /// Its number within its step, and its column within the block's part; -1 and 0 at a ragged end.
  int vector;
  Value offset;
  /// `inside` is the same for all of them.
  bool is_all_or_none = true;

  int size() const { return static_cast<int>(inside.size()); }
};

/// One thread's share of a row, in one or more matrices that lie alike: some vectors of its body, and at most one of
/// the elements at its ragged ends.
class RowShare {
 public:
  /// Sets the launch's shape, and waits for the kernel before. The caller holds `held_words` registers throughout.
  RowShare(Signature& sig, const RowForm& form, int held_words = 0);

  /// Declare a matrix [rows, cols].
  View input(const std::string& name) const { return sig_.input(name, form_.type, {rows, cols}, layout()); }
  View output(const std::string& name, std::optional<DType> type = {}) const {
    return sig_.output(name, type.value_or(form_.type), {rows, cols}, layout());
  }

  /// Finds the row's body, and starts its bulk copy if it has one. Elements that do not exist will read as `fill`.
  void open(const std::vector<View>& inputs, float fill);
  /// Where a vector of the first step starts in the row.
  Value first_column(int vector) const { return start_ + column(constant(i32, 0), vector); }
  /// Hands `take` this thread's elements of each input as f32, a batch at a time.
  void read(bool keeps, const std::function<void(const std::vector<Values>&)>& take);
  /// Goes through them again, after a `read` that keeps them.
  void revisit(const std::function<void(const Run&)>& visit) const;
  /// Writes f32 results to the place of a run.
  void store(const View& matrix, const Run& run, const Values& results) const;
  /// Every thread of the row gets the fold of all their values.
  Values reduce(const Values& values, const JointFold& fold) const { return (*reducer_)(values, fold); }
  Value reduce(const Operand& value, const Fold& fold) const { return (*reducer_)(value, fold); }

  const Value rows, cols;
  /// This thread's row, and its place among the row's threads.
  Operand row = 0, position = 0;

 private:
  /// An input, and where its row waits: in registers, in shared memory, or if it is too long, nowhere.
  struct Source {
    View matrix;
    std::vector<Values> held;
    std::optional<View> kept;
    std::optional<Operand> edge;
  };

  TensorOptions layout() const { return {.alignment = form_.alignment == RowAlignment::whole ? 16 : 0}; }
  void each_step(const std::function<void(Value)>& body) const;
  int64_t step_columns() const { return int64_t{config_.threads} * config_.cluster * config_.vectors * form_.width(); }
  /// Counted from `start_`.
  Value column(const Value& step, int vector) const;
  Value edge_column() const { return select(position < head_, position, length_ + position); }
  View body_of(const View& matrix) const;
  void start_copies() const;
  /// A step's vectors, from global memory.
  std::vector<Values> load_step(const Source& source, const Value& step) const;
  Values copied(const Source& source, int vector) const;
  void read_copied(const std::function<void(const std::vector<Values>&)>& take) const;
  std::vector<Values> edges() const;

  Signature& sig_;
  const RowForm& form_;
  const RowConfig& config_;
  int threads_ = 0;
  float fill_ = 0;
  std::optional<Reducer> reducer_;
  /// For a bulk copy: a buffer for each input, and with TMA, the barrier that it ends on.
  std::vector<View> buffers_;
  std::optional<Barriers> landed_;
  /// The elements of the row before its body, and in it.
  Operand head_ = 0, length_ = 0;
  /// What this block works on: the body, or with a bulk copy, its own part of that.
  Operand start_ = 0, size_ = 0;
  std::vector<Source> sources_;
};

/// Elements as the 32-bit words that hold them, and back. Registers hold them so, whatever the compiler would prefer.
Values to_words(const Values& elements);
Values from_words(const Values& words, DType type);
/// The fold that adds each of several values.
Values add_each(const Values& a, const Values& b);

}  // namespace heddle::kernels
