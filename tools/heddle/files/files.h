#pragma once

#include <string>

namespace heddle::tool {

/// Both throw `Error` with the path and the cause.
std::string read_file(const std::string& path);
/// If it fails, an ordinary file that was there is left as it was.
void write_file(const std::string& path, const std::string& contents);

}  // namespace heddle::tool
