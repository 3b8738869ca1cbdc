#pragma once

// Compiling an operation for ranges of sizes, with no tensors and no GPU: into the cache, or into a bundle. A size is a
// key such as "m=4096" or "m=1..8192". Both assume dense tensors at aligned addresses.

#include <vector>

#include "heddle/op/operation.h"
#include "heddle/runtime/bundle.h"

namespace heddle {

struct BundleOptions {
  CompileOptions compile;
  /// The most configs that one `Chooser` may keep, for each architecture, unless it needs more to serve every size.
  int max_configs = 15;
};

/// A size that the keys leave out may take any value, unless kernels are picked by it one size at a time, as the GEMM's
/// are by n and k: then it has its default.
Bundle make_bundle(const Operation& operation, const Keys& keys, const std::vector<Target>& targets,
                   const BundleOptions& options = {});

/// Puts in the cache, in parallel, the kernels that `operation` launches for each of these sets of keys, and returns
/// them. For a set with a range, those are the kernels of its bundle: once the cache is frozen, they serve all of it.
std::vector<Artifact> warm_up(const Operation& operation, const std::vector<Keys>& problems, const Target& target);

}  // namespace heddle
