#pragma once

// Pictures, as SVG text. They need no kernel and no device.

#include <string>

#include "heddle/tile/layout.h"

namespace heddle {

/// A cell for each element, with the first thread that holds it and its slot there, coloured by warp. Leading
/// dimensions are stacked as rows. The layout may have at most 65,536 elements.
std::string draw_layout(const Layout& layout);

/// Where a swizzle of 16, 32, 64 or 128 bytes puts the 16-byte pieces of 8 rows, against the banks of shared memory.
std::string draw_swizzle(int bytes);

}  // namespace heddle
