#pragma once

#include "heddle/runtime/error.h"

namespace heddle::dsl {

/// Records the cluster wait that `announce_barriers` has left open, if any. It must precede the next cluster arrive.
void finish_announcement(SourceLine at);

}  // namespace heddle::dsl
