#pragma once

#include "heddle/kernels/rows.h"

namespace heddle::kernels {

/// How rows lie against the 16-byte vectors of memory.
enum class RowAlignment : uint8_t {
  /// Every row is whole vectors.
  whole,
  /// A row may have a few elements before its first vector and after its last, the same few in input and output.
  ragged,
  /// Input and output differ, so elements move one by one.
  none,
};

/// All that a row kernel's code depends on.
struct RowForm {
  DType type = bf16, weight_type = bf16;
  RowAlignment alignment = RowAlignment::whole;
  bool aligned_weights = false;
  RowConfig config;

  /// The elements in 16 bytes.
  int width() const { return 128 / type.bits(); }
};

Kernel record_softmax(const RowForm& form, const Target& target);
Kernel record_rmsnorm(const RowForm& form, const Target& target);
Kernel record_cross_entropy(const RowForm& form, const Target& target);

}  // namespace heddle::kernels
