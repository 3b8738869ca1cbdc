#pragma once

// Writes that a thread sends off without waiting for an answer.

#include <vector>

#include "heddle/dsl/barrier.h"

namespace heddle {

/// Any thread of a cluster calls it. Writes a run of 4, 8 or 16 bytes, known to be aligned to its size, into block
/// `rank`'s copy of the shared view `to`, and credits the bytes to that block's copy of `barrier`. It does not arrive:
/// the receiver must expect the bytes.
void store_async(const std::vector<Value>& from, const View& to, const Index& first, const Barrier& barrier,
                 const Operand& rank, SourceLine at = {});

/// Any thread calls it. Adds each f32 atomically to a run of global memory, in the widest instructions that alignment
/// and bounds are known to allow. Elements out of bounds are skipped. In a symmetric tensor, it is atomic across
/// devices.
void add_async(const std::vector<Value>& from, const View& to, const Index& first, SourceLine at = {});

}  // namespace heddle
