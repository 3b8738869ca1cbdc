#pragma once

// The kernels of int4_repack. Each takes the plain tensor and then the repacked one, whose order is in docs/formats.md.

#include "heddle/ir/kernel.h"

namespace heddle::kernels {

Kernel record_repack_weights(const Target& target, bool are_signed, bool is_mx);
/// For scales, the two types are one.
Kernel record_repack_factors(const Target& target, DType plain, DType repacked);

}  // namespace heddle::kernels
