#pragma once

// The table of targets, and which GPUs run whose code. A compute capability is written as one number: 86 for 8.6.

#include <optional>

#include "heddle/runtime/target.h"

namespace heddle::detail {

struct TargetFacts {
  Arch arch;
  std::string_view name;
  int capability;
  /// Ten times the PTX version that Heddle writes for it, unless an instruction needs a later one.
  int ptx_version;
  int shared_bytes, sm_count, threads_per_sm, blocks_per_sm, max_cluster_size;
  /// A bit for each `Feature`.
  uint32_t features;

  /// Code for an `a` target uses instructions that later GPUs need not have.
  bool is_specific() const { return name.ends_with('a'); }
};

/// Whether the number, which may come from a file, is in the table.
bool is_known(Arch arch);
/// Throws `Error` for a number that is not.
const TargetFacts& facts_of(Arch arch);
/// For messages: "sm_100a or sm_103a (Feature::tcgen05)".
std::string targets_with(Feature feature);

enum class CodeForm : uint8_t { cubin, ptx };
/// Whether a GPU of this compute capability can load code for `arch`.
bool runs_on(Arch arch, CodeForm form, int capability);
/// The architecture to record for on such a GPU; none if it is older than all.
std::optional<Arch> arch_for(int capability);
/// The architecture that HEDDLE_ARCH names, if it is set.
std::optional<Arch> arch_from_environment();

}  // namespace heddle::detail
