#pragma once

// The mbarrier operations that copies' models share with the barrier instructions' own.

#include "src/sim/engine.h"

namespace heddle::sim {

/// The barrier at an address, after checking that `thread` may rely on its initialisation.
MBarrier& find_barrier(Engine& engine, const Thread& thread, Space space, uint64_t address, int buffer = -1);

/// Notes that `issuer` starts asynchronous work that will arrive in the present phase of `barrier`, and returns its
/// event; and counts that arrival.
ThreadEvent promise_arrival(Engine& engine, Thread& issuer, MBarrier& barrier);
void keep_promise(Engine& engine, MBarrier& barrier, const ThreadEvent& event);

/// Starts a copy of `bytes` that ends in the present phase of `barrier`, and returns its event. `move` does the
/// copying, at the last moment.
ThreadEvent start_copy(Engine& engine, Thread& issuer, MBarrier& barrier, int64_t bytes, std::function<void()> move);

/// Whether `thread` can be sure that the first `phases` phases are over.
bool knows_phases(const Thread& thread, const MBarrier& barrier, uint32_t phases);

/// `writer` writes the bytes `mask` of the cell at offset `cell`. The barriers there must be idle, and are then gone.
void overwrite_barriers(Engine& engine, const Thread& writer, Block& block, uint32_t cell, uint16_t mask);
/// The barrier is null, is gone, or has an initialisation that `thread` cannot rely on.
[[noreturn]] void refuse_unready(Engine& engine, const Thread& thread, const Block& owner, const std::string& name,
                                 const MBarrier* barrier);
/// A phase can end before a wait has seen the one before; or it has, and the wait meets phase `met`.
void report_lapping(Engine& engine, const MBarrier& barrier, const ThreadEvent& wait, const ThreadEvent& ender);
void report_lapped(Engine& engine, const Thread& waiter, const MBarrier& barrier, uint32_t met);
/// The barrier has an `outran`.
void report_unseen_phase(Engine& engine, const MBarrier& barrier);
/// `next` may count in a phase that has all its arrivals. If that phase is still open, the simulation ends.
void report_surplus(Engine& engine, const MBarrier& barrier, const ThreadEvent& next, bool phase_has_ended);
/// The phase's bytes expected and delivered differ.
Finding explain_bytes(const Engine& engine, const MBarrier& barrier);

}  // namespace heddle::sim
