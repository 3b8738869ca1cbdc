#pragma once

// A broken kernel and its mended twin, recorded from one body.

#include "tests/support/testing.h"

namespace heddle::testing {

struct Twin {
  Signature& sig;
  bool broken;
  std::vector<std::string>& expected;

  /// The finding must name the line after the caller's.
  void blame_next(SourceLine at = {}) const { expected.push_back(line(1, at) + ":"); }
};

/// How much of a finding is the same in every schedule.
enum class Steady : uint8_t { text, presence };

/// In several schedules, the broken kernel has a finding that mentions `parts` and the blamed lines, and the mended
/// kernel has none.
inline void check_twins(const std::function<void(const Twin&)>& body, const std::vector<std::string>& parts,
                        Steady steady = Steady::text, const Target& target = {}, SourceLine at = {}) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    INFO(to_string(at) << ", seed " << seed);
    std::vector<std::string> expected = parts;
    const std::vector<Finding> found =
        findings([&](Signature& sig) { body({sig, true, expected}); }, {.target = target, .seed = seed});
    CHECK(found.size() == 1);
    if (!found.empty() && (seed == 0 || steady == Steady::text)) check_mentions(to_string(found[0]), expected, at);
    for (const Finding& alarm :
         findings([&](Signature& sig) { body({sig, false, expected}); }, {.target = target, .seed = seed}))
      FAIL_CHECK("in the mended twin: " << to_string(alarm));
  }
}

/// All threads of the block write zeros to a matrix, each element once.
inline void clear(const View& matrix, SourceLine at = {}) {
  const CallSite site(at);
  const Shape shape = matrix.shape();
  for_(thread_index(), shape[0] * shape[1], role_threads(),
       [&](const Value& index) { matrix.store({index / shape[1], index % shape[1]}, 0); });
}

/// Spins until a flag is not 0.
inline void spin_on(const View& flag, const AccessOptions& options = {.order = Order::acquire}, SourceLine at = {}) {
  const CallSite site(at);
  while_([&] { return flag.load({0}, options) == 0; }, [] {});
}

}  // namespace heddle::testing
