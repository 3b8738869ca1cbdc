#pragma once

#include <cstdint>
#include <string>

namespace heddle {

struct CacheInfo {
  /// HEDDLE_CACHE_DIR, or else "heddle" in the user's XDG cache folder. Empty if there is neither.
  std::string directory;
  int64_t entries = 0, bytes = 0;
};

/// Counts what the disk cache holds.
CacheInfo cache_info();
/// Removes the cache's entries and nothing else, and returns what it removed.
CacheInfo clear_cache();

}  // namespace heddle
