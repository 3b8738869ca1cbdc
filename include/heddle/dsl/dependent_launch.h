#pragma once

// Programmatic dependent launch (PDL): a kernel's set-up overlaps the end of the kernel before it in the stream. On a
// target without `Feature::dependent_launch` these record nothing, and kernels run one after the other.

#include "heddle/runtime/error.h"

namespace heddle {

/// Any thread calls it. Waits until the kernel before this one in the stream has finished and its writes can be seen.
/// A kernel that records it may start early, so each access to memory that earlier kernels use must come after it: in
/// the same thread, or through a barrier.
void wait_for_previous_kernel(SourceLine at = {});

/// Any thread calls it, for its whole block. Once every block has called it or exited, the next kernel may start, if
/// that one records `wait_for_previous_kernel`. It orders no memory accesses.
void release_next_kernel(SourceLine at = {});

}  // namespace heddle
