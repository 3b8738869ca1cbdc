#pragma once

#include <memory>
#include <vector>

#include "heddle/runtime/team.h"
#include "heddle/sim/finding.h"

namespace heddle {

namespace sim {
class Machine;
}

struct SimulatorOptions {
  /// The simulated GPU. Few SMs make a persistent kernel take many tiles even on a small problem.
  Target target;
  /// They form one team, with or without multicast addresses.
  int devices = 1;
  bool multicast = true;
  /// 0 runs threads in order and completes asynchronous work as late as it can. Any other picks a random schedule.
  uint64_t seed = 0;
  /// Off, it looks for no race and no misuse, and stops only for what it cannot run past, such as a deadlock.
  bool checks = true;
  /// It stops at this many. One fault often causes others, so the first is the one to trust.
  int max_findings = 1;
  bool count_bank_conflicts = false;
  /// Shows a line of progress during long runs, if standard error is a terminal.
  bool progress = true;
};

/// What one source line's shared-memory accesses cost.
struct BankConflicts {
  std::string file;
  uint32_t line = 0;
  /// The passes through shared memory that they need at the least, and those that conflicts add.
  int64_t passes = 0, conflicts = 0;
};

/// GPUs simulated on the host. Launches queue, and run when something waits for a device.
class Simulator {
 public:
  explicit Simulator(const SimulatorOptions& options = {});

  /// A device keeps its simulator alive.
  Device device(int index = 0) const;
  /// That device's membership of the team of them all. Launch on every member before waiting for any.
  Team team(int index) const;
  /// The counts of the work finished so far, the worst line first.
  std::vector<BankConflicts> bank_conflicts() const;

 private:
  std::shared_ptr<sim::Machine> machine_;
  std::vector<Team> members_;
};

}  // namespace heddle
