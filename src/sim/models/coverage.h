#pragma once

#include <string>
#include <vector>

namespace heddle::sim {

/// The families of the instruction table that the simulator cannot run. There should be none.
std::vector<std::string> families_without_models();

}  // namespace heddle::sim
