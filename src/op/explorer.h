#pragma once

// Finding every variant that a box of sizes can reach. At each guard, the explorer looks for a call that takes each
// branch, and runs the definition on that call as far as the next guard.

#include "src/op/config_grid.h"
#include "src/op/definition.h"
#include "src/op/size_space.h"

namespace heddle::detail {

struct Exploration {
  /// It has no artifacts yet: they come from `kernels`.
  BundleCode code;
  std::vector<std::shared_ptr<KernelSlot>> kernels;
  /// Each config that it uses, after its `config_site`.
  std::vector<std::pair<std::string, std::string>> configs;
};

/// The form's ranges, but with the default for each size that was left out and that picks kernels one value at a time.
std::vector<SizeRange> ranges_to_cover(Form& form);

Exploration explore(Form& form, const std::vector<SizeRange>& ranges, int max_configs);

}  // namespace heddle::detail
