#pragma once

// What the simulator keeps for each mbarrier.

#include <optional>
#include <vector>

#include "src/sim/history.h"

namespace heddle::sim {

struct Block;
struct Thread;

struct MBarrier {
  Block* block = nullptr;
  uint32_t offset = 0;
  /// Its place in the clocks.
  uint16_t number = 0;
  ThreadEvent initialised;
  /// The last clock found to know that; the next thread's is usually the same.
  std::optional<Clock> last_user;
  int64_t arrivals = 0, pending = 0;
  /// In this phase: bytes expected, those that copies have set out to deliver, and those that have landed.
  int64_t expected_bytes = 0, issued_bytes = 0, landed_bytes = 0;
  /// Arrivals that copies and MMAs in flight will make.
  int64_t promised = 0;
  uint32_t phases = 0;
  bool polled = false;
  /// Some wait has seen the end of the last finished phase.
  bool was_seen = true;
  /// The engine's `period` when a phase last ended.
  uint64_t ended_in = 0;
  /// What first ended a phase when no wait had seen the one before; and what has written over the barrier.
  std::optional<ThreadEvent> outran, overwritten;

  Released released;
  /// What the last finished phase publishes.
  Clock published;
  /// What must have happened for this phase to end: also what the issuers of its copies knew.
  Released causes;
  std::vector<ThreadEvent> arrivers, earlier_arrivers, promisers;
  struct Copy {
    ThreadEvent event;
    int64_t bytes = 0;
  };
  std::vector<Copy> copies;
  bool earlier_had_copies = false;
  std::optional<ThreadEvent> expecter;
  std::vector<Thread*> waiters;
  /// The waits that the last finished phase let through, each with its warp's next step.
  struct PassedWait {
    ThreadEvent wait;
    uint32_t next_step = 0;

    /// Whether whoever has this clock can be sure that the wait is over.
    bool is_over(const Clock& clock) const {
      return clock.passed(wait.stamp) || clock.reached(wait.stamp.on(Track::progress)) ||
             clock.reached({wait.block, next_step, static_cast<uint16_t>(wait.thread / 32), Track::warp_step});
    }
  };
  std::vector<PassedWait> passed;
  /// By thread, for the advice: its last wait, the phases that had ended then, and whether it had seen as much before.
  struct LastWait {
    uint32_t op = kKernelEnd, phases = 0;
    bool repeated = false;
  };
  std::vector<LastWait> last_waits;

  /// The end of this phase.
  Stamp phase_end() const;
};

}  // namespace heddle::sim
