#pragma once

#include "src/kernels/gemm/views.h"

namespace heddle::kernels {

/// What is fused into a GEMM between its last MMA and its store: scales, a bias, an activation, a residual, and a
/// caller's epilogue. Sums are as c has them; with a gated activation, the gate's columns and then the others.
class Fusion {
 public:
  /// Declares, of those that the form has: per-tensor a_scale and b_scale, bias, bias_up, row_scale, column_scale,
  /// column_scale_up, residual, alpha, beta, and the epilogue's inputs. `in_pieces` suits wide accumulators.
  Fusion(Signature& sig, const GemmForm& form, const GemmEpilogue& custom, const GemmExtents& extents, bool in_pieces);

  /// What multiplies the whole product, if anything. It may load, so it comes after the wait for the previous kernel.
  std::optional<Value> factor() const;
  /// Starts to bring a tile of the residual into L2. One warp calls it.
  void prefetch(const Tile& tile) const;

  // The three stages, in their order.

  Fragment scale_rows(const Fragment& sum, const std::optional<Value>& factor, const Tile& part) const;
  /// Scales the columns, and adds the bias, of sums that lie in the same columns and so share the loads.
  void shift_columns(std::vector<Fragment>& sums, const Slice& cols) const;
  /// All that follows, up to the rounding to c's type.
  Fragment finish(const Fragment& sum, const Tile& part) const;
  /// All three.
  Fragment apply(const Fragment& sum, const Tile& part) const;

 private:
  Fragment activated(const Fragment& x) const;

  const GemmForm& form_;
  const GemmEpilogue& custom_;
  const bool in_pieces_;
  std::vector<View> tensor_scales_, biases_, column_scales_, inputs_;
  std::optional<View> row_scale_, residual_;
  std::optional<Value> alpha_, beta_;
};

}  // namespace heddle::kernels
