#pragma once

#include <optional>

#include "heddle/tile/fragment.h"
#include "heddle/tile/tma.h"

namespace heddle {

struct TileStoreOptions {
  /// The warpgroups of the role that uses it.
  int warpgroups = 1;
  /// Each warp cycles through this many buffers of 2 KB.
  int buffers = 2;
  Combine combine = Combine::none;
  Eviction eviction = Eviction::normal;
};

/// Writes accumulators to global memory through shared memory and TMA. Each warp moves its own rows, so warps never
/// wait for one another; the role waits for the last stores when it ends.
class TileStore {
 public:
  /// Takes its shared memory.
  explicit TileStore(const TileStoreOptions& options = {}, SourceLine at = {});

  /// Whole warpgroups call it, with a fragment in the accumulator layout and a view of its shape and type, either
  /// dimension of which is the innermost. All calls on one `TileStore` write the same shape and type.
  /// TMA cannot clip at an edge that the kernel computed, so the warp's threads write such a view, in vectors as wide
  /// as its declared alignment allows. They ignore `eviction`, and `combine` is refused.
  void operator()(const Fragment& from, const View& to, SourceLine at = {});

  /// The shared memory that one takes.
  static int64_t shared_bytes(const TileStoreOptions& options);

 private:
  TileStoreOptions options_;
  View memory_;
  std::optional<std::pair<Shape, DType>> written_;
};

}  // namespace heddle
