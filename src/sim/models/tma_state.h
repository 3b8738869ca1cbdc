#pragma once

// What the simulator keeps for TMA: stores in flight, multicasts, and tensor maps in global memory.

#include <functional>
#include <vector>

#include "src/sim/history.h"

namespace heddle::sim {

/// One thread's bulk stores.
struct BulkStores {
  /// `read` takes the source and returns the writing.
  struct Store {
    ThreadEvent event;
    std::function<std::function<void()>()> read;
    std::function<void()> write;
  };
  /// Oldest first.
  std::vector<Store> pending;
  /// How many of those have read their source, and how many groups the thread has committed.
  uint32_t read = 0, groups = 0;
};

/// A multicast load that some of its blocks have yet to make.
struct Multicast {
  ThreadEvent first;
  /// A bit for the rank of each of those blocks.
  uint32_t missing = 0;
  /// What all must agree on. The source is the tensor's address, and then the position in it.
  uint32_t barrier = 0;
  std::vector<int64_t> source;
};

/// A thread's last acquire of a tensor map in global memory.
struct MapAcquire {
  ThreadEvent event;
  /// All that the thread knew then.
  Clock known;
};

}  // namespace heddle::sim
