#pragma once

// What each instruction does. The files here mirror those of the instruction table.

#include "src/sim/engine.h"

namespace heddle::sim {

/// A static one makes its models known to `find_model`.
struct ModelSet {
  explicit ModelSet(Models (*models)()) noexcept;
};

}  // namespace heddle::sim
