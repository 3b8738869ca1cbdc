#include "tools/heddle/problems/subject.h"

#include <chrono>
#include <fstream>

#include "runtime/stored_file.h"

namespace heddle::tool {

namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// No operation has either mark in its name.
bool names_file(const std::string& word) { return word.find_first_of("./") != std::string::npos; }

}  // namespace

void Readiness::time(const Call& call, const std::function<void(const Kernel&, const CompileOptions&)>& compile) {
  const Clock::time_point start = Clock::now();
  const Kernel kernel = call.record();
  record_ms += milliseconds_since(start);
  CompileStats stats;
  compile(kernel, {.stats = &stats});
  total_ms += milliseconds_since(start);
  cache_hit &= stats.cache_hit;
  llvm_ms += stats.llvm_ms;
  assemble_ms += stats.assemble_ms;
}

bool is_stored_file(const std::string& word) {
  std::string start(detail::kBundleFormat.magic.size(), ' ');
  if (names_file(word)) std::ifstream(word, std::ios::binary).read(start.data(), std::ssize(start));
  return start == detail::kBundleFormat.magic || start == detail::kArtifactFormat.magic;
}

std::optional<Plugin> open_file(const std::string& word, Readiness& ready) {
  if (!names_file(word)) return std::nullopt;
  if (is_stored_file(word)) {
    detail::fail(
        "{} is a bundle or an artifact. `heddle list` describes it, and a program runs it; this command takes the "
        "operation that it was made from",
        word);
  }
  const Clock::time_point start = Clock::now();
  Plugin plugin = detail::is_source_file(word) ? build_plugin(word) : load_plugin(word);
  std::fputs(plugin.warnings.c_str(), stderr);
  ready.cache_hit &= !plugin.was_compiled;
  ready.build_ms = milliseconds_since(start);
  ready.total_ms += ready.build_ms;
  return plugin;
}

Subject find_subject(const Request& request, Readiness& ready) {
  const std::optional<Plugin> plugin = open_file(request.name, ready);
  if (!plugin) return {operation_named(request.name), parse_keys(request.keys)};
  const bool is_named = !request.keys.empty() && request.keys[0].find('=') == std::string::npos;
  return {plugin->operation(is_named ? request.keys[0] : ""),
          parse_keys({request.keys.begin() + (is_named ? 1 : 0), request.keys.end()})};
}

}  // namespace heddle::tool
