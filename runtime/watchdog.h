#pragma once

// A kernel with a watchdog takes one more parameter: the address of these records, in host memory, which outlasts
// the fault that ends the kernel. The first record is that of the thread that ended it; one for each watch follows.

#include <cstdint>
#include <span>
#include <string>

#include "heddle/runtime/artifact.h"

namespace heddle::detail {

struct WatchRecord {
  static constexpr uint32_t kWritten = 1U << 31;
  static constexpr int kParityBit = 10, kOffsetBits = 20, kTickBits = 10;

  uint32_t block_x = 0, block_yz = 0;
  /// From the lowest bit: the thread, the parity, the barrier's offset in shared memory, and `kWritten`.
  uint32_t who = 0;
  /// The GPU's clock, in ticks of 1024 ns.
  uint32_t time = 0;
};

/// What the records say of the waits that were stuck when the watchdog ended the kernel; nothing if it has not.
std::string describe_timeouts(const std::string& kernel, int milliseconds, std::span<const Watch> watches,
                              std::span<const WatchRecord> records);

}  // namespace heddle::detail
