#pragma once

// Lessons on moving data.

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

struct TransposeConfig {
  /// Multiples of 64 elements, and of 128 bytes.
  int tile_rows = 128, tile_cols = 128;
  /// Blocks take the tiles of this many rows of tiles column by column.
  int band = 32;
};

/// y[cols, rows] = x[rows, cols]^T. The rows of both are multiples of 16 bytes.
hd::Kernel transpose(const hd::Target& target, hd::DType type, const TransposeConfig& config = {});

struct GatherConfig {
  int tile_rows = 16, tile_cols = 256, warps = 1;
};

/// y[count, cols] = x[index[count], cols], with zeros for an i32 index outside x. Rows are multiples of 16 bytes.
hd::Kernel gather_rows(const hd::Target& target, hd::DType type, const GatherConfig& config = {});

}  // namespace samples
