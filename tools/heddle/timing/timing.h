#pragma once

#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

/// An operation's kernels, compiled, with scratch of their own, so that a run allocates nothing.
Runner make_runner(const Problem& problem, const Device& device, const Tensors& tensors);

/// `jit::race`, on sets of tensors that should be too large together for L2.
std::vector<double> race(const Device& device, const std::vector<Runner>& contenders,
                         const std::vector<Resident>& sets);

/// Enough copies of a problem's tensors that none is still in L2 when its turn comes again.
std::vector<Resident> rotating_sets(Problem& problem, const Device& device);

/// A contender that reads and writes `bytes` in all, elementwise: as fast as memory goes.
Runner memory_ceiling(const Device& device, int64_t bytes);

}  // namespace heddle::tool
