#include "tools/heddle/files/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "runtime/support.h"

namespace heddle::tool {

namespace fs = std::filesystem;

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) detail::fail("cannot read {}: {}", path, std::strerror(errno));
  if (fs::is_directory(path)) detail::fail("cannot read {}: it is a folder", path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void write_file(const std::string& path, const std::string& contents) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
  const std::string draft = in_place ? path : detail::format("{}.{}.part", path, getpid());
  std::ofstream file(draft, std::ios::binary);
  file << contents;
  file.close();
  if (file && (in_place || std::rename(draft.c_str(), path.c_str()) == 0)) return;
  const int cause = errno;
  if (!in_place) fs::remove(draft, ignored);
  detail::fail("cannot write {}: {}", path, std::strerror(cause));
}

}  // namespace heddle::tool
