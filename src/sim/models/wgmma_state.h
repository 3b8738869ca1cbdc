#pragma once

// What the simulator keeps for wgmma.

#include <deque>
#include <functional>
#include <vector>

#include "src/ir/program.h"

namespace heddle::sim {

/// One warpgroup's wgmmas, and the registers that they use.
struct Wgmmas {
  /// Registers, with the op that last used them.
  struct Use {
    ir::RegisterSpan span;
    uint32_t op = 0;
    bool writes = false;
    /// Of a wgmma's registers: the commit group that it belongs to.
    uint32_t group = 0;
    uint16_t thread = 0;
  };
  struct Multiply {
    uint32_t group = 0;
    std::function<void()> complete;
  };

  uint32_t committed = 0, retired = 0, committed_at_wait = 0;
  std::deque<Multiply> pending;
  /// Held by wgmmas; and touched by threads since the last wgmma.fence.
  std::vector<Use> held, touched;
};

}  // namespace heddle::sim
