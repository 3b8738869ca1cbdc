#pragma once

#include "src/kernels/rows/declaration.h"

namespace heddle::kernels {

/// The arguments of a norm's gradient, besides x.
struct NormBackwardOperands {
  TensorExpr w, dy;
  std::optional<TensorExpr> dsum;
  TensorExpr dx;
  /// The sums down the columns: dw, and then dbias if there is one.
  std::vector<TensorExpr> sums;
  ScalarExpr eps;
};

/// Inside `on_call`.
void launch_norm_backward(OperationSignature& op, RowDeclaration& row, bool centers,
                          const NormBackwardOperands& operands);

}  // namespace heddle::kernels
