#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace heddle {

/// A GPU architecture, named as ptxas names it. Artifacts store these numbers, and their order means nothing: ask
/// `Target::has` what an architecture can do.
enum class Arch : uint8_t { sm_80, sm_90, sm_90a, sm_100a, sm_86, sm_89, sm_103a, sm_120, sm_121 };

/// What some targets have and others lack. All have `cp.async`, `ldmatrix`, `mma.sync` and mbarriers.
enum class Feature : uint8_t {
  /// Conversions of e4m3 and e5m2 in hardware, and `mma.sync` on them.
  fp8,
  /// Tensor and bulk copies, the async proxy, and mbarriers that count bytes.
  tma,
  /// Thread block clusters, and distributed shared memory.
  clusters,
  /// Programmatic dependent launch (PDL).
  dependent_launch,
  /// `setmaxnreg`, which moves registers between roles.
  register_budgets,
  /// Hopper's warpgroup MMA.
  wgmma,
  /// Tensor memory and the MMA of data-centre Blackwell.
  tcgen05,
  /// One TMA load that reaches several blocks of a cluster.
  tma_multicast,
  /// TMA's gather4 and scatter4.
  tma_gather,
  /// Cluster launch control, by which a running cluster takes the work of one that has not started.
  launch_control,
  /// Stores and reductions that reach every device of a team.
  multimem,
  /// `stmatrix`.
  stmatrix,
  /// `elect.sync`.
  elect,
  /// `mbarrier.try_wait`, which suspends a thread. Without it, a wait polls.
  suspending_waits,
  /// One reduction of two or four f32 in global memory.
  vector_atomics,
  /// An atomic add of bf16, alone or in pairs. Without it, a compare-and-swap loop adds them.
  bf16_atomics,
  /// One arrive on an mbarrier that counts for several. Without it, that takes two instructions.
  counted_arrivals,
  /// `tensormap.replace`, by which a kernel changes a TMA descriptor.
  device_tensor_maps,
};

/// What a kernel is recorded for.
struct Target {
  Arch arch = Arch::sm_90a;
  /// The most shared memory that one block can have. `parse_target` sets it, and `sm_count`, to suit `arch`.
  int shared_bytes = 232448;
  /// A hint for cost models. A compiled kernel reads the real count at launch.
  int sm_count = 132;
  /// Further hints, which a GPU's own target has from its driver; 0 where they are not known. The peak of its memory,
  /// and with wgmma, how many clusters of 1 to 8 blocks run at once if each block fills an SM.
  int memory_gb_per_second = 0;
  std::array<int, 8> resident_clusters{};

  /// `==` and structured bindings see the first three members, and not the further hints.
  bool operator==(const Target& other) const {
    return arch == other.arch && shared_bytes == other.shared_bytes && sm_count == other.sm_count;
  }
  template <size_t Index>
  auto& get() {
    return std::get<Index>(std::tie(arch, shared_bytes, sm_count));
  }
  template <size_t Index>
  const auto& get() const {
    return std::get<Index>(std::tie(arch, shared_bytes, sm_count));
  }

  /// Whether code for this target may use a feature.
  bool has(Feature feature) const;
  /// The most threads, and the most blocks, that one SM holds at once.
  int threads_per_sm() const;
  int blocks_per_sm() const;
  /// The most blocks in a cluster; 1 where there are no clusters.
  int max_cluster_size() const;

  static constexpr int kMaxThreads = 1024;
  static constexpr int kRegistersPerSm = 65536;
  static constexpr int kNamedBarriers = 16;
  static constexpr int kMaxCluster = 16;
};

/// "sm_90a".
std::string to_string(Arch arch);
/// "tma".
std::string to_string(Feature feature);
/// The target that a name such as "sm_86" or "sm_90a" stands for, with the limits of a typical GPU of it.
Target parse_target(std::string_view arch);
/// Every target, from the oldest to the newest.
std::vector<Target> all_targets();

}  // namespace heddle

template <>
struct std::tuple_size<heddle::Target> : std::integral_constant<size_t, 3> {};
template <size_t Index>
struct std::tuple_element<Index, heddle::Target> : std::tuple_element<Index, std::tuple<heddle::Arch, int, int>> {};
