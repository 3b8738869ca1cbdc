#pragma once

// What the simulator keeps for the barriers that count threads.

#include <vector>

#include "src/sim/history.h"

namespace heddle::sim {

struct Thread;

/// A named barrier, or a cluster's.
struct CountingBarrier {
  int expected = 0, arrived = 0;
  uint32_t rounds = 0;
  /// A bit for each warp that has come in this round, for each that waits in it, and for each that waited in the last.
  uint32_t warps = 0, waiting = 0, waited = 0;
  Released released;
  Clock published;
  std::vector<Thread*> waiters;
  /// The warps' arrivals in this round and in the last, each stamped with its warp's step.
  std::vector<ThreadEvent> arrivals, earlier_arrivals;
};

}  // namespace heddle::sim
