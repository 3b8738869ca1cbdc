#pragma once

// What the simulator keeps for cp.async.

#include <cstdint>
#include <vector>

namespace heddle::sim {

/// One thread's copies. Each commit and each arrival ends a batch of them.
struct CpAsyncCopies {
  struct Copy {
    uint8_t* to;
    const uint8_t* from;
    uint32_t batch;
    uint8_t bytes, source_bytes;
  };
  /// Those that have not landed, oldest first.
  std::vector<Copy> pending;
  uint32_t batches = 0;
  /// The last batch of each group that no wait has covered.
  std::vector<uint32_t> groups;
};

}  // namespace heddle::sim
