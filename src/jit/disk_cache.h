#pragma once

#include <optional>
#include <string>

namespace heddle::jit {

/// A key for whatever `description` pins down, made by this build of Heddle.
std::string cache_key(const std::string& description);
/// Nothing if the entry is missing or damaged.
std::optional<std::string> cache_read(const std::string& key);
/// Publishes the whole entry or none of it. A cache that cannot be written is no error.
void cache_write(const std::string& key, const std::string& bytes);

}  // namespace heddle::jit
