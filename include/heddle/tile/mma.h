#pragma once

#include "heddle/tile/fragment.h"

namespace heddle {

/// Whole warps call it. sum[M, N] += a[M, K] * b[K, N] with `mma.sync`, which every target has. `sum` and `a` are in
/// `Layout::warp_accumulator`, and `b` in `Layout::warp_right_operand`. It takes f16 or bf16 into f32, and f16 into
/// f16.
void mma(Fragment& sum, const Fragment& a, const Fragment& b, SourceLine at = {});

}  // namespace heddle
