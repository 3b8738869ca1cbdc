#pragma once

// The log that each warpgroup of a profiled kernel leaves in global memory, as u32 words.

#include <span>

#include "heddle/tile/profiler.h"
#include "runtime/support.h"

namespace heddle::detail {

/// The header. Two words follow for each event: the region's number, with `kLeaves` set on the way out, and the clock.
enum LogWord : uint8_t { kStartClock, kStartTime, kEndClock, kEndTime, kEvents, kSm, kBlocks, kHeaderWords = 8 };

inline constexpr uint32_t kLeaves = 1U << 31;

/// A multiple of scratch memory's alignment, so that the last log ends where the scratch does.
constexpr int64_t log_words(int regions) { return round_up(kHeaderWords + int64_t{4} * regions, 64); }

/// Adds the blocks and the spans to a trace that has its names. `scratch` ends with the logs, or with zeros.
void read_logs(std::span<const uint8_t> scratch, int capacity, Trace& trace);

}  // namespace heddle::detail
