#include "src/jit/disk_cache.h"

#include <fcntl.h>
#include <link.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "heddle/jit/cache.h"
#include "runtime/support.h"

namespace heddle {

namespace fs = std::filesystem;
using namespace detail;

namespace {

constexpr const char* kExtension = ".heddle";

fs::path cache_directory() {
  if (const std::string chosen = environment("HEDDLE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty()) return fs::path(base) / "heddle";
  const std::string home = environment("HOME");
  return home.empty() ? fs::path() : fs::path(home) / ".cache" / "heddle";
}

/// The linker's notes on the library that holds this code. Its build id is among them.
const std::string& build_notes() {
  static const std::string notes = [] {
    std::string found;
    const auto visit = [](dl_phdr_info* object, size_t, void* into) {
      const auto here = reinterpret_cast<uintptr_t>(&cache_directory) - object->dlpi_addr;
      const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
      if (std::ranges::none_of(segments,
                               [&](const auto& s) { return s.p_type == PT_LOAD && here - s.p_vaddr < s.p_memsz; }))
        return 0;
      for (const auto& segment : segments) {
        if (segment.p_type != PT_NOTE) continue;
        static_cast<std::string*>(into)->append(reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr),
                                                segment.p_memsz);
      }
      return 1;
    };
    dl_iterate_phdr(visit, &found);
    return found;
  }();
  return notes;
}

std::string trailer(const std::string& key, std::string_view bytes) { return format("{}{:08x}", key, checksum(bytes)); }

CacheInfo visit_entries(bool remove) {
  CacheInfo info{.directory = cache_directory()};
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(info.directory, ignored)) {
    if (entry.path().extension() != kExtension) continue;
    const uintmax_t bytes = entry.file_size(ignored);
    if (ignored || (remove && !fs::remove(entry.path(), ignored))) continue;
    ++info.entries;
    info.bytes += static_cast<int64_t>(bytes);
  }
  return info;
}

}  // namespace

std::string jit::cache_key(const std::string& description) {
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(build_notes() + description)), true);
}

std::optional<std::string> jit::cache_read(const std::string& key) {
  const fs::path directory = cache_directory();
  if (directory.empty()) return std::nullopt;
  std::stringstream contents;
  contents << std::ifstream(directory / (key + kExtension), std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  std::string bytes = entry.substr(0, entry.size() - std::min(entry.size(), trailer(key, {}).size()));
  if (entry.substr(bytes.size()) != trailer(key, bytes)) return std::nullopt;
  return bytes;
}

void jit::cache_write(const std::string& key, const std::string& bytes) {
  const fs::path directory = cache_directory();
  if (directory.empty()) return;
  std::error_code ignored;
  fs::create_directories(directory, ignored);
  std::string draft = directory / (key + ".XXXXXX");
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const std::string entry = bytes + trailer(key, bytes);
  const bool whole =
      write(file, entry.data(), entry.size()) == std::ssize(entry) && fchmod(file, 0644) == 0 && fdatasync(file) == 0;
  if (close(file) != 0 || !whole || rename(draft.c_str(), (directory / (key + kExtension)).c_str()) != 0)
    unlink(draft.c_str());
}

CacheInfo cache_info() { return visit_entries(false); }
CacheInfo clear_cache() { return visit_entries(true); }

}  // namespace heddle
