#include "heddle/runtime/target.h"

#include <array>

#include "runtime/support.h"
#include "runtime/target_table.h"

namespace heddle {

using namespace detail;

namespace {

template <class... Features>
constexpr uint32_t bits(Features... features) {
  return ((1U << static_cast<int>(features)) | ...);
}

using enum Feature;
constexpr uint32_t kAda = bits(fp8);
constexpr uint32_t kHopper = kAda | bits(tma, clusters, dependent_launch, multimem, stmatrix, elect, suspending_waits,
                                         vector_atomics, bf16_atomics, counted_arrivals);
constexpr uint32_t kHopperSpecific = kHopper | bits(register_budgets, tma_multicast, device_tensor_maps, wgmma);
constexpr uint32_t kBlackwell = kHopper | bits(launch_control);
constexpr uint32_t kBlackwellSpecific =
    kBlackwell | bits(register_budgets, tma_multicast, device_tensor_maps, tma_gather, tcgen05);

// By compute capability, and a plain target before its specific one. The counts of SMs are those of an A100, an A10, an
// L40S, an H100, a B200, a B300, an RTX 5090 and a DGX Spark.
// clang-format off
constexpr auto kTable = std::to_array<TargetFacts>({
    //                                     shared        on an SM:
    // arch         name   capability PTX  bytes   SMs  threads blocks cluster features
    {Arch::sm_80,   "sm_80",    80,   80,  166912, 108, 2048,   32,     1,     0},
    {Arch::sm_86,   "sm_86",    86,   80,  101376,  72, 1536,   16,     1,     0},
    {Arch::sm_89,   "sm_89",    89,   81,  101376, 142, 1536,   24,     1,     kAda},
    {Arch::sm_90,   "sm_90",    90,   80,  232448, 132, 2048,   32,    16,     kHopper},
    {Arch::sm_90a,  "sm_90a",   90,   80,  232448, 132, 2048,   32,    16,     kHopperSpecific},
    {Arch::sm_100a, "sm_100a", 100,   86,  232448, 148, 2048,   32,    16,     kBlackwellSpecific},
    {Arch::sm_103a, "sm_103a", 103,   88,  232448, 148, 2048,   32,    16,     kBlackwellSpecific},
    {Arch::sm_120,  "sm_120",  120,   87,  101376, 170, 1536,   24,     8,     kBlackwell},
    {Arch::sm_121,  "sm_121",  121,   88,  101376,  48, 1536,   24,     8,     kBlackwell},
});
// clang-format on

std::string all_names() {
  return join(kTable, ", ", [](const TargetFacts& facts) { return facts.name; });
}

Target typical(const TargetFacts& facts) { return {facts.arch, facts.shared_bytes, facts.sm_count}; }

}  // namespace

bool detail::is_known(Arch arch) { return std::ranges::count(kTable, arch, &TargetFacts::arch) > 0; }

const TargetFacts& detail::facts_of(Arch arch) {
  if (!is_known(arch)) fail("unknown target number {}; the targets are {}", static_cast<int>(arch), all_names());
  return *std::ranges::find(kTable, arch, &TargetFacts::arch);
}

// A cubin runs on later GPUs of its own generation, and PTX on all later ones.
bool detail::runs_on(Arch arch, CodeForm form, int capability) {
  const TargetFacts& code = facts_of(arch);
  if (code.is_specific()) return code.capability == capability;
  return code.capability <= capability && (form == CodeForm::ptx || code.capability / 10 == capability / 10);
}

// The last whose cubins it runs. A generation that has none gets the most general PTX.
std::optional<Arch> detail::arch_for(int capability) {
  if (capability < kTable.front().capability) return std::nullopt;
  Arch best = kTable.front().arch;
  for (const TargetFacts& facts : kTable) {
    if (runs_on(facts.arch, CodeForm::cubin, capability)) best = facts.arch;
  }
  return best;
}

std::optional<Arch> detail::arch_from_environment() {
  const std::string name = environment("HEDDLE_ARCH");
  if (plain_word(name).empty()) return std::nullopt;
  try {
    return parse_target(name).arch;
  } catch (const Error& error) {
    fail("HEDDLE_ARCH names an {}", error.what());
  }
}

bool Target::has(Feature feature) const { return (facts_of(arch).features & bits(feature)) != 0; }
int Target::threads_per_sm() const { return facts_of(arch).threads_per_sm; }
int Target::blocks_per_sm() const { return facts_of(arch).blocks_per_sm; }
int Target::max_cluster_size() const { return facts_of(arch).max_cluster_size; }

std::string to_string(Arch arch) { return std::string(facts_of(arch).name); }

std::string to_string(Feature feature) {
  switch (feature) {
    case fp8: return "fp8";
    case tma: return "tma";
    case clusters: return "clusters";
    case dependent_launch: return "dependent_launch";
    case register_budgets: return "register_budgets";
    case wgmma: return "wgmma";
    case tcgen05: return "tcgen05";
    case tma_multicast: return "tma_multicast";
    case tma_gather: return "tma_gather";
    case launch_control: return "launch_control";
    case multimem: return "multimem";
    case stmatrix: return "stmatrix";
    case elect: return "elect";
    case suspending_waits: return "suspending_waits";
    case vector_atomics: return "vector_atomics";
    case bf16_atomics: return "bf16_atomics";
    case counted_arrivals: return "counted_arrivals";
    case device_tensor_maps: return "device_tensor_maps";
  }
  fail("unknown feature number {}", static_cast<int>(feature));
}

Target parse_target(std::string_view arch) {
  for (const TargetFacts& facts : kTable) {
    if (facts.name == plain_word(arch)) return typical(facts);
  }
  fail("unknown target '{}'; the targets are {}", arch, all_names());
}

std::vector<Target> all_targets() {
  std::vector<Target> targets(kTable.size());
  std::ranges::transform(kTable, targets.begin(), typical);
  return targets;
}

std::string detail::targets_with(Feature feature) {
  const std::string name = to_string(feature);
  std::vector<Arch> having;
  for (const Target& target : all_targets()) {
    if (target.has(feature)) having.push_back(target.arch);
  }
  const Arch last = having.back();
  having.pop_back();
  return format("{}{}{} (Feature::{})", join(having), having.empty() ? "" : " or ", last, name);
}

}  // namespace heddle
