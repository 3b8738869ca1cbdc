#pragma once

#include <span>
#include <vector>

#include "heddle/runtime/executable.h"

namespace heddle {

/// The shapes of a kernel's `Access::out` tensors, in order, from all its other arguments, in order. Throws `Error` if
/// those do not settle them. Only a launch checks the arguments in full.
std::vector<Shape> output_shapes(const Plan& plan, std::span<const Argument> inputs);

}  // namespace heddle
