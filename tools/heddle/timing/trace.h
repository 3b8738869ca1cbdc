#pragma once

#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

/// Runs a problem with its profile regions on, with room for `regions` in each warpgroup, and writes the trace to
/// `path`. Returns a summary in lines of text: the time in each region and, on a GPU, what profiling costs.
std::string write_trace(Problem& problem, const Device& device, const std::string& path, int regions);

}  // namespace heddle::tool
