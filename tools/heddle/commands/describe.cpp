// The commands that describe what is there: list, cache and doctor.

#include <unistd.h>

#include <filesystem>

#include "heddle/jit/cache.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/problems/subject.h"

namespace heddle::tool {

using detail::format;

namespace {

std::string describe(const CacheInfo& cache) {
  if (cache.directory.empty()) return "none; set HEDDLE_CACHE_DIR or HOME to keep compiled kernels";
  return format("{}, {} entries, {} bytes", cache.directory, cache.entries, cache.bytes);
}

bool can_write_in(const std::string& directory) {
  std::error_code ignored;
  std::filesystem::path path = std::filesystem::absolute(directory, ignored);
  while (!std::filesystem::exists(path, ignored) && path.has_relative_path()) path = path.parent_path();
  return std::filesystem::is_directory(path, ignored) && access(path.c_str(), W_OK) == 0;
}

/// Prints what `look` finds, or why it could not. Returns whether it could.
bool report(const std::string& subject, const std::function<std::string()>& look) {
  try {
    say("{:<8} {}", subject + ":", look());
    return true;
  } catch (const Error& error) {
    say("{:<8} {}", subject + ":", error.what());
    return false;
  }
}

}  // namespace

int list_command(const Request& request) {
  if (is_stored_file(request.name)) return list_bundle(request.name);
  Readiness unused;
  const std::optional<Plugin> plugin = open_file(request.name, unused);
  const bool is_one = !plugin && !request.name.empty();
  for (const Operation& operation :
       plugin ? plugin->operations : (is_one ? std::vector{operation_named(request.name)} : operations())) {
    const bool is_bare = operation.summary.empty() && operation.keys.empty();
    say("{}: {}", operation.name,
        is_bare ? "it cannot be recorded with default keys; run it to see why" : operation.summary);
    for (const Operation::Key& key : operation.keys) say("    {:<20} {}", key.name + "=" + key.fallback, key.help);
  }
  return kGood;
}

int cache_command(bool clear) {
  say("{}: {}", clear ? "removed" : "cache", describe(clear ? clear_cache() : cache_info()));
  return kGood;
}

int doctor_command() {
  const DriverStatus driver = driver_status();
  report("driver", [&] {
    return driver.problem.empty()
               ? format("supports CUDA {}.{}", driver.version / 1000, driver.version % 1000 / 10)
               : format("{}; kernels will run on the simulator. For a GPU, install NVIDIA's driver", driver.problem);
  });
  for (int ordinal = 0; ordinal < driver.gpu_count; ++ordinal) {
    report(format("cuda:{}", ordinal), [&] {
      const Device gpu = open_gpu(ordinal);
      return format("{}, {}, {} SMs", gpu.name(), gpu.target().arch, gpu.target().sm_count);
    });
  }
  bool usable = report("ptxas", [] {
    const std::string found = assembler_description();
    return found.empty() ? "none; the driver will assemble, with no report of spills. Install the CUDA toolkit, or set "
                           "HEDDLE_PTXAS"
                         : found;
  });
  usable &= report("device", [] { return open_device().name(); });
  report("cache", [] {
    const CacheInfo cache = cache_info();
    return describe(cache) + (cache.directory.empty() || can_write_in(cache.directory)
                                  ? ""
                                  : "; it cannot be written, so set HEDDLE_CACHE_DIR to a folder that can");
  });
  return usable ? kGood : kBadUsage;
}

}  // namespace heddle::tool
