#pragma once

#include "heddle/dsl/view.h"

namespace heddle::detail {

/// A matrix unit's operand in shared memory, seen as [M or N, K]: what its descriptors are made of.
struct MatrixOperand {
  /// Throws, at the user's line, unless the matrix units can read `view`.
  MatrixOperand(const View& view, SourceLine at);

  /// The address of the piece that starts at (`row`, `k`), over 16, as descriptors hold it.
  Value start(int64_t row, int64_t k) const;

  View view;
  /// M or N runs innermost.
  bool mn_major = false;
  /// The descriptor's two offsets, in bytes.
  int64_t leading = 0, stride = 0;

 private:
  /// The bytes from the view's first element to another, which no swizzle changes.
  int64_t offset(int64_t row, int64_t k) const;

  Operand origin_ = 0;
  /// The elements along the innermost dimension in one line of the swizzle.
  int64_t line_ = 0;
};

}  // namespace heddle::detail
