#pragma once

// The "usual fix" of a finding. It follows from who the parties are, from what has ordered them in this run, and from
// the syncs and waits that the kernel's text has; where those leave it open, it says less.

#include "src/sim/engine.h"
#include "src/sim/outline.h"

namespace heddle::sim {

/// How to put `first` before `second`, in one launch: the sync that reaches from the one's thread to the other's.
struct Handover {
  ThreadEvent first, second;
  /// The mbarriers that are meant to do it, if that is known.
  int barriers = -1;
  /// Whether the memory at stake is shared, and so out of other clusters' reach.
  bool is_shared = true;
};
std::string handover_fix(const Engine& engine, const Handover& handover);

/// "wait on ring.empty (a slot's acquire)", and "arrive on ring.empty (a slot's release)".
std::string wait_on(const Run& run, int barriers);
std::string arrive_on(const Run& run, int barriers);

/// Two accesses that nothing orders, in the order in which they ran.
struct Race {
  MemoryAccess earlier, later;
  /// The thread that makes the later one.
  const Thread& witness;
  /// The block whose shared memory it is, or null; and whether anything has written these bytes.
  const Block* owner = nullptr;
  bool was_written = true;
};
std::string race_fix(const Engine& engine, const Race& race);

/// `next` arrives, or starts a copy, when the phase that it could count in has all its arrivals, the last by `last`.
std::string surplus_fix(const MBarrier& barrier, const ThreadEvent& last, const ThreadEvent& next);
/// A wait is `repeated`.
std::string stale_wait_fix(const MBarrier& barrier, const MBarrier::LastWait& wait);
/// A phase has ended with no wait for the one before.
std::string unseen_phase_fix(const MBarrier& barrier);
/// Nothing keeps `ender` from ending a phase before `wait` has seen the one before.
std::string lapping_fix(const Engine& engine, const MBarrier& barrier, const ThreadEvent& wait,
                        const ThreadEvent& ender);

/// The buffers that a phase expects bytes for and gets none of, in words; empty if that cannot be told.
std::string unloaded_buffers(const MBarrier& barrier);

/// A barrier that keeps a stalled cluster's threads waiting, and what to do about it. With no fix, it lacks bytes.
struct Culprit {
  const MBarrier* barrier = nullptr;
  std::string fix;
};
/// One that lacks arrivals or bytes which no thread would supply, even if the others went on.
std::optional<Culprit> find_culprit(const Engine& engine, const Cluster& cluster);
/// The advice for a stall that has none.
std::string stall_fix(const Cluster& cluster);

}  // namespace heddle::sim
