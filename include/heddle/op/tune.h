#pragma once

// Tuning an operation on the GPU at hand.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "heddle/jit/autotune.h"
#include "heddle/op/dispatcher.h"

namespace heddle {

struct TuneOptions {
  /// Caps the SM count, as in `LaunchOptions`.
  int max_sms = 0;
  /// Times even sizes that have been tuned before.
  bool again = false;
  /// Replaces the built-in timing: returns the microseconds that a config takes.
  std::function<double(const std::string& config)> measure;
};

/// What became of one `choose` of an operation.
struct TunedChoice {
  Shape sizes;
  std::string best;
  /// Those that were tried, the chooser's own first, and a trial for each. None if `best` was remembered.
  std::vector<std::string> configs;
  std::vector<Trial> trials;
};

/// For each `choose` that a call with these arguments meets, times the chooser's candidates and keeps the fastest in
/// the cache. Later calls of those sizes take it, in any process, and so do bundles and warm-up for that architecture.
/// It works on copies of the tensors, and waits for the device. The simulator has no time, and tunes only by `measure`.
std::vector<TunedChoice> tune(const Dispatcher& dispatcher, const Device& device, std::span<const Argument> arguments,
                              const TuneOptions& options = {});
/// The same for tensors, outputs included, that go by their names.
std::vector<TunedChoice> tune(const Operation& operation, const Device& device, const Tensors& tensors,
                              const Keys& keys = {}, const TuneOptions& options = {});

}  // namespace heddle
