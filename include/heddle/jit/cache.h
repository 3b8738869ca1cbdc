#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace heddle {

/// Where the disk cache is, and how full.
struct CacheInfo {
  /// HEDDLE_CACHE_DIR, or else "heddle" in the user's XDG cache folder. Empty if there is neither.
  std::string directory;
  int64_t entries = 0, bytes = 0;
  /// HEDDLE_CACHE_MB, or else 1 GiB.
  int64_t limit_bytes = 0;
};

/// Counts what the disk cache holds.
CacheInfo cache_info();
/// Removes the cache's entries and nothing else, from memory too, and returns what it removed from the disk.
CacheInfo clear_cache();
/// Empties this process's cache in memory. The disk is left alone, and loaded kernels stay valid.
void clear_memory_cache();

/// While the cache is frozen, `compile` throws `Error` for a kernel that is neither in memory nor on disk. It holds for
/// the whole process.
void freeze_cache(bool frozen = true);

/// Chooses who is told, once for each folder, that the disk cache cannot be used. Null restores standard error.
void on_cache_warning(std::function<void(const std::string& message)> handler);

}  // namespace heddle
