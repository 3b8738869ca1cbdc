#pragma once

#include <cstddef>
#include <functional>

namespace heddle::jit {

/// Calls `work` for each index below `count`, on the calling thread and on up to `threads - 1` more, which end before
/// it returns; 0 is one for each processor. After all have run, it throws the failure of the lowest index, if any.
void for_each_in_parallel(size_t count, int threads, const std::function<void(size_t)>& work);

}  // namespace heddle::jit
