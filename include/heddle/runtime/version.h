#pragma once

#include <string>

/// The release that these headers belong to. The build and the packages take their version from this line.
#define HEDDLE_VERSION "0.2.0"

namespace heddle {

/// The release of the library that is loaded, such as "0.2.0".
std::string version();

}  // namespace heddle
