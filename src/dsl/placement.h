#pragma once

// Where buffers lie in shared memory.

#include <optional>

#include "src/dsl/recorder.h"

namespace heddle::dsl {

/// The lowest aligned offset that is free, so that small buffers fill the gaps before large ones. The buffer `moving`,
/// if any, is not in the way.
int32_t find_room(const ir::Program& program, const std::string& name, int64_t bytes, int64_t alignment, SourceLine at,
                  const ir::Buffer* moving = nullptr);
/// The start of the block's shared memory.
Value shared_base(SourceLine at);

/// Gives the view of a new buffer a base and a first stride that padding can change, if its stages would need any.
/// See stages.h.
bool allow_padding(View& view, const ir::Buffer& buffer, int64_t alignment, SourceLine at);

/// The memory of a window that an overlay may take.
struct OverlayBase {
  Value address;
  /// From the start of shared memory, unless the kernel computes it.
  std::optional<int32_t> offset;
};

/// Checks that a new buffer can lie over `window`.
OverlayBase find_overlay_base(const View& window, const std::string& name, int64_t bytes, int64_t alignment,
                              SourceLine at);

}  // namespace heddle::dsl
