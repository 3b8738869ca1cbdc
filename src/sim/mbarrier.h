#pragma once

// The mbarrier operations that copies' models share with the barrier instructions' own.

#include "src/sim/engine.h"

namespace heddle::sim {

/// The barrier at an address, after checking that `thread` may rely on its initialisation.
MBarrier& find_barrier(Engine& engine, const Thread& thread, Space space, uint64_t address, int buffer = -1);

/// Notes that `issuer` starts asynchronous work that the present phase of `barrier` waits for, and returns its deed.
Deed commit_to_phase(Engine& engine, Thread& issuer, MBarrier& barrier);

/// Starts a copy of `bytes` that ends in the present phase of `barrier`, and returns its deed. `move` does the
/// copying, at the last moment.
Deed start_copy(Engine& engine, Thread& issuer, MBarrier& barrier, int64_t bytes, std::function<void()> move);

/// Counts one arrival, by or for `deed`, and ends the phase if that was all it lacked.
void count_arrival(Engine& engine, MBarrier& barrier, const Deed& deed);

/// The phase's bytes expected and delivered differ.
Finding explain_bytes(const Engine& engine, const MBarrier& barrier);

}  // namespace heddle::sim
