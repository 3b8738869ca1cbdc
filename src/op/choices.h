#pragma once

// What settles a `choose` in a call: a tuning, or the few configs that cover a size that varies, or the chooser's best.

#include <map>
#include <mutex>
#include <optional>

#include "src/op/config_grid.h"
#include "src/op/tracer.h"

namespace heddle::detail {

/// It grows whenever this process keeps a tuning, which outdates what calls have chosen so far.
uint64_t tuning_count();

/// Those of one form. In each function, the choice is the last guard of `path`.
class Choices {
 public:
  Choices(const OperationPlan& plan, const Target& target);

  /// The config for the guard's sizes. It sets the guard's `last_sizes`.
  std::string pick(Path& path, const Chooser& chooser);
  /// The configs that tunings of this choice have found, for any sizes.
  PinnedConfigs tuned(const Path& path, const Chooser& chooser);
  void keep_tuning(const Path& path, const Chooser& chooser, const std::string& config) const;

 private:
  std::string kind_of(const Path& path, const Chooser& chooser) const;
  const PinnedConfigs& tuned_while_locked(const std::string& kind);

  /// The operation and the architecture, and its keys.
  const std::string subject_, keys_;
  std::mutex mutex_;
  uint64_t seen_tunings_ = 0;
  std::map<std::string, PinnedConfigs> tuned_;
  /// By the kind of choice, and all its sizes but the last.
  std::map<std::pair<std::string, Shape>, ConfigGrid> covers_;
};

}  // namespace heddle::detail
