#pragma once

// Judging a run's outputs: by the operation's reference, by the simulator, or with neither, by whether they were
// written.

#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

struct Verdict {
  bool passed = true;
  /// The norm of the difference over the norm of the reference, for the worst output. Nothing without a reference.
  std::optional<double> error;
  int64_t checked = 0, elements = 0;
  /// Without a reference: each output that has elements which no kernel wrote, and how many.
  std::map<std::string, int64_t> unwritten;
  /// Without a reference: the elements that are NaN, which no check would otherwise show.
  int64_t nans = 0;
};

/// Runs the problem again, with its outputs starting as this byte, and returns them.
using Rerun = std::function<HostTensors(uint8_t poison)>;
/// For a problem on one device.
Rerun rerun_on(Problem& problem, const Device& device);

/// `outputs` started as `kPoison`.
Verdict check(Problem& problem, const HostTensors& outputs, const Rerun& rerun);
/// Holds a GPU's outputs against those of the simulator.
Verdict compare(const HostTensors& outputs, const HostTensors& simulated);

/// "3 elements of 'y' are left unwritten".
std::string describe_unwritten(const Verdict& verdict);

}  // namespace heddle::tool
