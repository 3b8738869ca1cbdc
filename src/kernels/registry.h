#pragma once

// How the library describes and lists its own operations.

#include "heddle/kernels/operation.h"

namespace heddle {

/// An `Operation::infer` for tensors whose dimensions are keys. The first tensor's type is the key "dtype".
std::function<Keys(const Tensors&)> keys_from_shapes(
    std::vector<std::pair<std::string, std::vector<std::string>>> dimensions);

/// A constant of this type, in a source file of the library, adds the operation that `make` returns to `operations`.
struct OperationRegistration {
  explicit OperationRegistration(Operation (*make)()) noexcept;
};

}  // namespace heddle
