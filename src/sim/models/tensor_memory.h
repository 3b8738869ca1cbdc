#pragma once

// A block's tensor memory. Warps move whole columns of their quarter of its lanes, so its history goes no finer.

#include <bitset>

#include "src/sim/engine.h"

namespace heddle::sim {

struct TensorMemory {
  static constexpr uint32_t kLanes = 128, kColumns = 512;

  /// What the matrix unit knows of one thread.
  struct User {
    /// What the thread knew at its last fence after a sync.
    Clock seen;
    /// Its warp's loads, stores and allocations so far; and its own commits.
    uint32_t accesses = 0, commits = 0;
    /// Its MMAs in flight, each with the commit that will cover it.
    std::deque<std::pair<uint32_t, std::function<void()>>> pending;
  };

  /// The block's, made when first asked for.
  static TensorMemory& of(Block& block);

  /// Column by column.
  std::vector<float> words;
  std::vector<User> users;
  /// The allocation, while it lasts. A block has one.
  std::optional<ThreadEvent> allocated;
  uint32_t first = 0, count = 0;
  /// The `cta_group` that all the kernel's tcgen05 instructions must have; 0 before the first.
  size_t blocks = 0;
  /// For each column, the accumulator of the last MMA that wrote it: its first column, and their number.
  std::array<std::pair<uint32_t, uint32_t>, kColumns> accumulators{};
  /// For each quarter: a cell for each 16 columns, and the columns that hold something.
  std::array<std::array<Cell, kColumns / kCellBytes>, 4> history;
  std::array<std::bitset<kColumns>, 4> written;
};

/// Columns of one quarter of a block's lanes, or of all.
struct Columns {
  static constexpr uint32_t kAllQuarters = 4;
  Block& block;
  uint32_t first = 0, count = 0, quarter = kAllQuarters;
};

/// Checks an access by the threads of `step` against the allocation and the history, and adds it. `reads` is whether
/// the old contents matter.
void touch_columns(const Step& step, MemoryAccess touch, const Columns& columns, bool reads);

}  // namespace heddle::sim
