#pragma once

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

struct GroupedGemmConfig {
  /// The columns of a tile: a multiple of 8, up to 256. A tile has 128 rows.
  int tile_n = 256;
  int stages = 4;
};

/// The rows of a[m, k] lie group after group, and i32 sizes[groups] counts them. For the rows of group g,
/// c[m, n] = a * b[g, n, k]^T. A negative size counts as 0, groups end at m, and rows after the last group are not
/// written. `type` is f16 or bf16; n and k are multiples of 8. A launch passes a, b, sizes and c.
hd::Kernel grouped_gemm(const hd::Target& target, hd::DType type, const GroupedGemmConfig& config = {});

}  // namespace samples
