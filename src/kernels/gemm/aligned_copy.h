#pragma once

#include <optional>

#include "heddle/op.h"

namespace heddle::kernels {

struct AlignedCopyOptions {
  /// i32: the copy's rows are these of the source. One that is no row of it gives zeros.
  std::optional<TensorExpr> rows;
  /// Rounds f32 to the nearest tf32. The tensor cores would cut it short, which biases every product.
  bool rounds_to_tf32 = false;
};

/// Inside `on_call`. Copies [batch, rows, k], of any strides, to a temporary that TMA and cp.async can address along k.
TensorExpr aligned_copy(OperationSignature& op, const TensorExpr& source, const AlignedCopyOptions& options = {});

}  // namespace heddle::kernels
