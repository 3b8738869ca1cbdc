#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "heddle/runtime/error.h"

namespace heddle {

/// A fault that the simulator found in a kernel.
struct Finding {
  enum class Kind : uint8_t {
    /// Two accesses to the same bytes, one a write, with nothing to order them.
    race,
    /// TMA or wgmma reads what threads wrote, with no proxy fence between.
    unfenced_read,
    /// TMA overwrites what threads read or wrote, with no proxy fence between.
    unfenced_overwrite,
    /// Registers that a wgmma still holds, or that it takes without a fence.
    register_hazard,
    /// A deadlock, or a loop that never ends.
    hang,
    /// An mbarrier gets more or fewer bytes than it expects.
    barrier_bytes,
    /// A wait or an arrive could meet another phase of its mbarrier than the one it met.
    barrier_phase,
    /// A barrier is used before its initialisation is published, or with counts that cannot work.
    barrier_misuse,
    /// A block exits while something still uses its shared memory or registers.
    early_exit,
    /// Only some of the threads that must execute an instruction together reach it.
    divergence,
    out_of_bounds,
    misaligned,
    uninitialized,
    division_by_zero,
    /// An instruction has no model, so the run is incomplete.
    unmodelled,
    /// A device assertion failed.
    assertion,
  };

  /// One side of the fault.
  struct Party {
    /// "reads it with wgmma".
    std::string action;
    std::string file;
    uint32_t line = 0;
    /// Empty in a kernel without roles.
    std::string role;
    int device = 0;
    std::array<uint32_t, 3> block{};
    int thread = 0;
  };

  Kind kind = Kind::race;
  std::string kernel;
  /// The buffer's element or the barrier, by name, if there is one.
  std::string object;
  std::string message;
  std::vector<Party> parties;
  /// What usually mends it.
  std::string fix;
  /// How many devices the simulator has.
  int devices = 1;
};

/// "race", "barrier_bytes".
std::string to_string(Finding::Kind kind);
/// A few lines for a person to read.
std::string to_string(const Finding& finding);

/// Thrown by whatever waits for a simulated device, if its kernels had findings. The work queued then is dropped.
class FindingsError : public Error {
 public:
  explicit FindingsError(std::vector<Finding> findings);
  const std::vector<Finding>& findings() const { return findings_; }

 private:
  std::vector<Finding> findings_;
};

}  // namespace heddle
