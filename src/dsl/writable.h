#pragma once

#include "heddle/dsl/view.h"

namespace heddle::dsl {

/// Refuses a view of a tensor that was declared as an input.
void check_writable(const View& view, SourceLine at);

}  // namespace heddle::dsl
