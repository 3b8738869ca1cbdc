// Loading a plugin into this process.

#include "heddle/op/plugin.h"

#include <dlfcn.h>
#include <llvm/Support/MemoryBuffer.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "runtime/support.h"
#include "src/jit/disk_cache.h"
#include "src/op/host_compiler.h"
#include "src/op/registry.h"

namespace heddle {

using namespace detail;

namespace {

std::string contents_of(const std::string& path) {
  const auto file = llvm::MemoryBuffer::getFile(path, false, false, true);
  if (!file) fail("cannot read {}: {}", path, file.getError().message());
  return (*file)->getBuffer().str();
}

/// Code for another release could crash this one as soon as it is loaded, so this looks at the bytes alone.
void check_stamp(const std::string& origin, std::string_view library) {
  if (!library.starts_with("\177ELF"))
    fail("{} is not a shared library, nor does its name end as a C++ file's does", origin);
  const std::string_view ours = kPluginStamp;
  const std::string_view prefix = ours.substr(0, ours.find(':') + 1);
  size_t at = library.find(prefix);
  if (at == std::string_view::npos)
    fail("{} exports no operation; add a line such as: static const heddle::Export exported(\"NAME\", function);",
         origin);
  for (; at != std::string_view::npos; at = library.find(prefix, at + 1)) {
    const std::string_view stamp = library.substr(at, library.find('\0', at) - at);
    if (stamp == ours) continue;
    fail("{} was built for Heddle {}, and this is Heddle {}; build it again against this one", origin,
         stamp.substr(prefix.size(), 32), version());
  }
}

/// From a file in memory, which stays open: the loader takes a second library of one path for the first.
void open_library(const std::string& origin, const std::string& library) {
  const int file = memfd_create("heddle-plugin", MFD_CLOEXEC);
  if (file < 0 || write(file, library.data(), library.size()) != std::ssize(library))
    fail("cannot copy {} to a file in memory: {}", origin, std::strerror(errno));
  if (dlopen(format("/proc/self/fd/{}", file).c_str(), RTLD_NOW | RTLD_LOCAL)) return;
  const std::string cause = dlerror();
  close(file);
  fail("cannot load {}: {}. If it was built for another Heddle, build it again", origin,
       cause.substr(cause.find(": ") + 2));
}

/// `code` tells plugins apart: loading the same again gives the same operations.
Plugin load_library(const std::string& origin, const std::string& code, const std::string& library) {
  static std::recursive_mutex& mutex = *new std::recursive_mutex;
  static auto& loaded = *new std::map<std::string, Plugin>;
  const std::scoped_lock lock(mutex);
  const std::string key = jit::content_hash(library);
  if (const auto found = loaded.find(key); found != loaded.end()) {
    register_again(found->second.operations);
    return found->second;
  }
  check_stamp(origin, library);
  Plugin plugin{origin, jit::content_hash(code), collect_exports([&] { open_library(origin, library); })};
  if (plugin.operations.empty())
    fail("{} exports no operation: its Export must be a constant at namespace scope", origin);
  return loaded.emplace(key, std::move(plugin)).first->second;
}

Plugin load_built(const SourceFile& source) {
  const BuiltLibrary built = build_library(source);
  Plugin plugin = load_library(source.name, built.identity, built.bytes);
  plugin.was_compiled = built.was_compiled;
  plugin.warnings = built.warnings;
  return plugin;
}

}  // namespace

const Operation& Plugin::operation(const std::string& name) const {
  const auto name_of = [](const Operation& each) { return each.name; };
  if (name.empty() && operations.size() == 1) return operations[0];
  if (name.empty()) fail("{} exports {}; name one of them", origin, join(operations, ", ", name_of));
  const auto found = find_by_name(operations, name, name_of);
  if (found == operations.end()) fail("{} exports no '{}', but {}", origin, name, join(operations, ", ", name_of));
  return *found;
}

Plugin build_plugin(const std::string& path) {
  const std::string text = contents_of(path);
  return load_built({.name = path, .path = std::filesystem::absolute(path), .text = text});
}

bool detail::is_source_file(const std::string& path) {
  constexpr std::array<std::string_view, 6> kEndings{".cpp", ".cc", ".cxx", ".c++", ".c", ".cu"};
  return std::ranges::count(kEndings, plain_word(std::filesystem::path(path).extension().string())) > 0;
}

Plugin build_plugin_from_source(const std::string& source) {
  return load_built({.name = "source.cpp", .text = source});
}

Plugin load_plugin(const std::string& path) {
  const std::string library = contents_of(path);
  return load_library(path, library, library);
}

}  // namespace heddle
