#pragma once

// Shows that the simulator would notice if a kernel lost any one of its fences, waits, arrives and barriers,
// and would say which.

#include "tests/support/testing.h"

namespace heddle::testing {

/// The kernel less one of its ops.
Kernel without(const Kernel& kernel, uint32_t removed);

/// Ops that a kernel can do without at the size that is run.
struct Excuse {
  /// As a failure gives it: the op's family, any barriers that it uses, and any role that it is in. "sync_warp",
  /// "mbarrier.wait on v.full in attend".
  std::string label;
  /// How many of the ops with that label are not needed; all the others are.
  int count = 1;
  std::string reason;
  /// In place of that: without them there is a finding, but its fix names another barrier or call.
  bool is_misadvised = false;
};

/// Launches a kernel on a device, with arguments of its own making.
using Launcher = std::function<void(const Executable& kernel, const Device& device)>;

/// Queues a kernel that writes a buffer's own bytes back to it, and lets the next start early. If that one reads the
/// buffer with no wait for the kernel before, it is then a race.
void rewrite_early(const Device& device, const Buffer& buffer);

/// Checks that `kernel` has no finding on a fresh simulator; and that without any one op that synchronises, it has one,
/// whose fix names that op's call or barrier, or else an excuse. Returns the number of mutants.
int check_mutants(const Kernel& kernel, const Launcher& launcher, const std::vector<Excuse>& excuses = {},
                  SourceLine at = {});

}  // namespace heddle::testing
