#pragma once

// Attention with scores or a mask of your own, as FlexAttention has them.

#include <functional>
#include <string>
#include <vector>

#include "heddle/dsl/view.h"
#include "heddle/op.h"

namespace heddle {

/// Which score a callable is asked about. All are i32. Tiles are padded, so the query and the key may lie past the end
/// of their sequence; what a callable gives there is ignored, and its loads clip.
class ScorePosition {
 public:
  virtual ~ScorePosition() = default;

  /// The sequence, and the head of q.
  virtual Value batch() const = 0;
  virtual Value head() const = 0;
  /// Counted from the start of the sequence.
  virtual Value query() const = 0;
  virtual Value key() const = 0;
  /// How far the key lies before the query, with the last query aligned to the last key. A causal mask keeps 0 or more.
  virtual Value distance() const = 0;
  /// One of the variant's tensors.
  virtual const View& input(const std::string& name, SourceLine at = {}) const = 0;
};

/// A tensor that a variant's callables read. It may have any strides.
struct AttentionInput {
  std::string name;
  DType type = f32;
  /// The name of each extent: "batch", "seq", "kv_seq" or "heads", or any other for a new dim.
  std::vector<std::string> extents;
};

/// The callables record code for one score, and must record the same whenever they run.
struct AttentionVariant {
  /// Gets the f32 score after the scale, the soft cap and the bias, and returns the one that the softmax takes.
  std::function<Value(const Value& score, const ScorePosition& position)> score;
  /// Whether the query sees the key. Tiles where none does are skipped, except in ragged batches and in decoding.
  std::function<Value(const ScorePosition& position)> mask;
  std::vector<AttentionInput> inputs;
};

/// An operation with all of `attention`'s keys and tensors, and the variant's inputs after v. `Export` it, or `run` it.
/// It has no gradient, and no reference unless `options` gives one.
Operation define_attention(const std::string& name, AttentionVariant variant, OperationOptions options = {},
                           SourceLine at = {});

}  // namespace heddle
