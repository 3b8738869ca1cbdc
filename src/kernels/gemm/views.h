#pragma once

// The first parameters of a GEMM's kernels.

#include "src/kernels/gemm/form.h"

namespace heddle::kernels {

/// The declaration of a tensor [batch, rows, columns].
TensorOptions options_for(Storage storage);

/// The extents of a product. With a gated activation, n counts c's columns.
struct GemmExtents {
  Value batch, m, n;
  GemmExtents(Signature& sig, const GemmForm& form);
};

/// a, b, [b_up], c, and with block scales a_scale, b_scale, [b_up_scale].
struct GemmOperandViews {
  GemmOperandViews(Signature& sig, const GemmForm& form, const GemmExtents& extents);

  View a, b, c;
  std::optional<View> b_up;
  std::optional<BlockScales> block_scales;
};

}  // namespace heddle::kernels
