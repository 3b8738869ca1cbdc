#pragma once

// Counting bank conflicts. Lanes run one after another here, so their accesses are matched up afterwards.

#include "src/sim/engine.h"

namespace heddle::sim {

/// One lane's part in an ordinary shared-memory access; an address of 0 if it was switched off.
void note_bank_access(Thread& thread, uint32_t op, uint32_t address, uint32_t bytes);
/// Counts what the warp of `lane` has noted.
void settle_bank_accesses(Engine& engine, Thread& lane);

}  // namespace heddle::sim
