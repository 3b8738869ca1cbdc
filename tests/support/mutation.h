#pragma once

// Shows that the simulator would notice if a kernel lost any one of its fences, waits, arrives and barriers.

#include "tests/support/testing.h"

namespace heddle::testing {

/// The kernel less one of its ops.
Kernel without(const Kernel& kernel, uint32_t removed);

/// Ops that a kernel can do without at the size that is run.
struct Excuse {
  /// Of the instruction table: "wgmma.fence", "sync_warp".
  std::string family;
  /// Their positions among the kernel's ops of that family, from 0, as a failure gives them.
  std::vector<int> positions;
  std::string reason;
};

/// Launches a kernel on a device, with arguments of its own making.
using Launcher = std::function<void(const Executable& kernel, const Device& device)>;

/// Checks that `kernel` has no finding on a fresh simulator; and that without any one op that synchronises, it has one,
/// or an excuse but not both. Returns the number of mutants.
int check_mutants(const Kernel& kernel, const Launcher& launcher, const std::vector<Excuse>& excuses = {},
                  SourceLine at = {});

}  // namespace heddle::testing
