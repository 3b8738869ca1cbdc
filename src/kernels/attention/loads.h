#pragma once

// Brings a sequence's rows to shared memory. Those past its end arrive as zeros: masking their scores would not do,
// since they may hold NaN, and 0 * NaN is NaN.

#include "src/kernels/attention/tensors.h"

namespace heddle::kernels {

/// Groups of `threads` call it. Starts to copy the rows of `matrix` from `first` on, of which `live` count, with
/// cp.async.
void fetch_rows(const View& matrix, const Value& first, const Value& live, const View& to,
                int threads = role_threads());

/// A step's keys or values.
struct KeyStep {
  Sequence sequence;
  /// The key is a multiple of the step's size.
  Operand kv_head = 0, first_key = 0;
  /// No query sees a key before this one, so a page that ends before it may have been freed.
  Operand first_seen = 0;
};

/// The same for k or v, paged or not. A page that the cache does not have reads as zeros. If the types differ, it
/// copies through registers, and returns when it has.
void fetch_keys(const AttentionInputs& in, const View& cache, const KeyStep& step, const View& to,
                int threads = role_threads());

/// Each thread's copies have landed, and all the role's threads have finished with what they read before.
void wait_and_sync();

/// One warp that fills a pipeline's stages with TMA, which clips only at the edges that the host knows.
class StageLoader {
 public:
  struct Copy {
    View from, stages;
  };

  /// It needs a barrier of its own, of one arrival, if sequences end inside the tensors.
  explicit StageLoader(const std::optional<Barrier>& landed) : landed_(landed) {}

  /// Acquires the stage and fills it. `live` rows of each of `tiles` count; `others` are copied whole.
  void load(const Slot& slot, const std::vector<Copy>& tiles, const Value& live, const std::vector<Copy>& others = {});

 private:
  const std::optional<Barrier> landed_;
  Var phase_{0};
};

/// Whole warps call it, `threads` in all. Sets the rows of a tile of 16-bit elements to zeros from `live` on.
void clear_rows(const View& tile, const Value& live, int threads);

}  // namespace heddle::kernels
