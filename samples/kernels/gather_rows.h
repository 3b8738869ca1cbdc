#pragma once

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

struct GatherConfig {
  int tile_rows = 16, tile_cols = 256, warps = 1;
};

/// y[count, cols] = x[index[count], cols], with zeros for an i32 index outside x. Rows are multiples of 16 bytes.
hd::Kernel gather_rows(const hd::Target& target, hd::DType type, const GatherConfig& config = {});

}  // namespace samples
