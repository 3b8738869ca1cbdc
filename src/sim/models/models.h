#pragma once

// What each instruction does. The models here mirror the files of the instruction table, and beside each lie the
// state and the checks of its feature.

#include "src/sim/engine.h"

namespace heddle::sim {

/// A static one makes its models known to `find_model`.
struct ModelSet {
  explicit ModelSet(Models (*models)()) noexcept;
};

}  // namespace heddle::sim
