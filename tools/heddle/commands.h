#pragma once

// Each command returns the exit status, and throws `Error` for bad usage or input.

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "runtime/support.h"

namespace heddle::tool {

inline constexpr int kGood = 0, kWrong = 1, kBadUsage = 2;

/// What the command line said.
struct Request {
  /// An operation, or a file. After a file, the first of `keys` may be the name of one of its exports.
  std::string name;
  std::vector<std::string> keys;
  std::string device, input, output;
  /// Only a bundle takes several.
  std::vector<std::string> archs;
  std::string emit;
  bool json = false, compares = false;
  std::string trace;
  int regions = 256;

  /// For a kernel that spans GPUs.
  int member = 0;
  std::string rendezvous;

  /// For the simulator.
  uint64_t seed = 0;
  int sm_count = 0;
  bool no_checks = false, bank_conflicts = false;
};

int list_command(const Request& request);
int run_command(const Request& request);
int compile_command(const Request& request);
int bench_command(const Request& request);
int tune_command(const Request& request);
int bundle_command(const Request& request);
int list_bundle(const std::string& path);
int cache_command(bool clear);
int doctor_command();

/// Prints a line on standard output.
template <class... Args>
void say(std::string_view pattern, const Args&... args) {
  std::puts(detail::format(pattern, args...).c_str());
  std::fflush(stdout);
}

}  // namespace heddle::tool
