#pragma once

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

struct TransposeConfig {
  /// Multiples of 64 elements, and of 128 bytes.
  int tile_rows = 128, tile_cols = 128;
  /// Blocks take the tiles of up to this many rows of tiles column by column.
  int band = 256;
};

/// y[cols, rows] = x[rows, cols]^T. The rows of both are multiples of 16 bytes.
hd::Kernel transpose(const hd::Target& target, hd::DType type, const TransposeConfig& config = {});

}  // namespace samples
