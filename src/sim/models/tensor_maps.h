#pragma once

// The descriptors that copies name: the launch's own, and those that a kernel has put in global memory.

#include "src/sim/engine.h"

namespace heddle::sim {

/// The descriptor at a step's first operand; or the end of the simulation, with a finding.
detail::TensorMapFields find_tensor_map(const Step& step);
/// Whether that descriptor lies in global memory, where no launch has checked it.
bool is_made_on_device(const Step& step);
/// As `find_tensor_map`, for a copy. One in global memory must have been fenced, and is read until the issuer's open
/// group has been.
detail::TensorMapFields fetch_tensor_map(const Step& step);

}  // namespace heddle::sim
