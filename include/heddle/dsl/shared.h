#pragma once

#include <optional>
#include <string>

#include "heddle/dsl/view.h"

namespace heddle {

struct SharedOptions {
  /// 32, 64 or 128: rows are cut into panels of that many bytes, swizzled as TMA and wgmma expect. 16: panels with no
  /// swizzle. 0: plain row-major.
  int swizzle = 0;
  /// Lay the buffer over the start of this one, which must have room, and take no new memory.
  std::optional<View> over;
};

/// The options of a buffer that has this swizzle.
inline SharedOptions swizzle(int bytes) { return {.swizzle = bytes}; }

/// A buffer in each block's shared memory, placed and aligned for any use. It starts with no defined contents.
View shared(const std::string& name, DType type, const Shape& shape, const SharedOptions& options = {},
            SourceLine at = {});

/// The bytes of shared memory that a further buffer of any alignment could take.
int64_t shared_bytes_left(SourceLine at = {});

}  // namespace heddle
