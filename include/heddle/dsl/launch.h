#pragma once

// How a kernel is launched. A *host value* is an integer or a bool computed from constants, dimensions, strides,
// addresses, scalar parameters, `sm_count`, `max_clusters`, `device_id` and `device_count` alone: the launch plan works
// it out again on the host.

#include <string>

#include "heddle/dsl/value.h"
#include "heddle/runtime/target.h"

namespace heddle {

/// What the kernel is being recorded for.
const Target& target(SourceLine at = {});
/// Refuses a target that lacks a feature, with an error that says that `what` needs it, and which targets have it.
void require_feature(Feature feature, const std::string& what, SourceLine at = {});

/// Sets the number of blocks, from host values. The default is one cluster. A grid of no blocks launches nothing.
void grid(const Operand& x, const Operand& y = 1, const Operand& z = 1);

/// The blocks of the whole grid, which must have been set, as an i64. A host value.
Value total_blocks(SourceLine at = {});

struct BlockOptions {
  /// The compiler leaves registers for this many blocks on each SM.
  int per_sm = 1;
};
/// Sets the threads of each block, for a kernel that has no roles.
void block(int threads, BlockOptions options = {}, SourceLine at = {});

/// The blocks of a cluster along each axis of the grid.
struct ClusterShape {
  int x = 1, y = 1, z = 1;
};
/// A set of a cluster's axes.
enum class ClusterAxes : uint8_t { none = 0, x = 1, y = 2, xy = 3, z = 4, xz = 5, yz = 6, all = 7 };
/// The axes that are in both sets.
constexpr ClusterAxes operator&(ClusterAxes a, ClusterAxes b) {
  return static_cast<ClusterAxes>(static_cast<int>(a) & static_cast<int>(b));
}

/// Sets the blocks of each cluster, before anything that depends on it.
void cluster(int x, int y = 1, int z = 1, SourceLine at = {});
/// What `cluster` set.
ClusterShape cluster_shape(SourceLine at = {});
/// How many blocks of a cluster differ from one another along `axes` alone.
int cluster_size(ClusterAxes axes = ClusterAxes::all, SourceLine at = {});

/// The device's SMs, or the launch's cap on them. A host value.
Value sm_count(SourceLine at = {});
/// How many clusters of this kernel those SMs hold at once. A host value.
Value max_clusters(SourceLine at = {});

/// Refuses any launch where a host value is false. "{}" in the message stands for `shown`.
void require(const Operand& condition, const std::string& message, const Operand& shown = 0);
/// Whether a launch could work the value out on the host.
bool is_host_value(const Operand& value);
/// A host value, passed to the kernel ready made, so that no thread computes it.
Value from_host(const Operand& value);

}  // namespace heddle
