#pragma once

#include "heddle/dsl/debug.h"
#include "heddle/tile/fragment.h"

namespace heddle {

/// All the fragment's threads call it. Prints a line for each element, in no set order: its coordinates, as "[3, 17] ",
/// and then the pattern, whose one placeholder stands for the element.
void print(const Pattern& pattern, const Fragment& fragment);

}  // namespace heddle
