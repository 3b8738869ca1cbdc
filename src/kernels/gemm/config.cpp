// Which configs can work, and their text.

#include <algorithm>

#include "src/kernels/gemm/form.h"
#include "src/kernels/support.h"

namespace heddle {
namespace kernels {

namespace {

const char* matvec_problem(const GemmForm& form) {
  const GemmConfig& c = form.config;
  if (c != GemmConfig{.tile_m = c.tile_m, .tile_n = c.tile_n, .splits = c.splits, .matvec = true} ||
      (c.tile_m != 16 && c.tile_m != 32) || (c.tile_n != 8 && c.tile_n != 16) || c.splits < 1 || c.splits > 16)
    return "matvec has a tile of 16 or 32 by 8 or 16, from 1 to 16 splits, and no other part";
  if (form.input.bits() != 16 || form.a != Storage::k_inner || form.b != Storage::k_inner || !form.has_whole_vectors ||
      form.grouped)
    return "matvec needs one product of 16-bit operands, whose rows are aligned and whole vectors of 16 bytes";
  if (form.matvec_registers() * c.splits * kWarpThreads > Target::kRegistersPerSm)
    return "its loads do not fit in the registers";
  return nullptr;
}

}  // namespace

GemmForm GemmForm::for_parts() const {
  GemmForm parts{.input = input,
                 .output = sum_type(),
                 .other_input = other_input,
                 .unit = unit,
                 .a = a,
                 .b = b,
                 .promotes = promotes,
                 .has_whole_vectors = has_whole_vectors,
                 .writes_parts = true,
                 .config = config};
  parts.config.global_splits = 1;
  return parts;
}

int GemmForm::owners() const {
  // A gate's columns must stay with those that it multiplies.
  int count = gated() ? 1 : config.splits;
  while (config.tile_n % (8 * count) != 0) --count;
  return count;
}

int GemmForm::stages(const Target& target) const {
  constexpr int64_t kBarriersAndPadding = 1024, kMostStages = 16;
  const int64_t split_bytes = int64_t{4} * (config.splits - 1) * config.tile_m * config.tile_n / owners();
  // The ring of block scales holds 12 steps.
  const int64_t scale_bytes = scaling == Scaling::per_block ? 12 * 4 * (config.tile_m + 72) : 0;
  const int64_t room = target.shared_bytes - kBarriersAndPadding - split_bytes - scale_bytes -
                       Epilogue::shared_bytes({warpgroups(), store_buffers()});
  const auto fitting = static_cast<int>(std::min(kMostStages, room / (int64_t{128} * (config.tile_m + config.tile_n))));
  return config.stages == 0 ? fitting : std::min(fitting, config.stages);
}

const char* GemmForm::problem(const Target& target) const {
  const GemmConfig& c = config;
  if (c.matvec) return matvec_problem(*this);
  if (c.global_splits < 1 || c.global_splits > 64) return "it has from 1 to 64 global splits";
  if (c.global_splits > 1) {
    if (grouped || scaling == Scaling::per_block) return "neither groups nor block scales have global splits";
    return for_parts().problem(target);
  }
  if (grouped && c.swapped) return "groups cannot be swapped";
  if (c.tile_m < 64 || c.tile_m > 256 || c.tile_m % 64 != 0 || c.tile_n < 8 || c.tile_n > 256 || c.tile_n % 8 != 0) {
    return "a tile has 64, 128, 192 or 256 rows, and a multiple of 8 columns up to 256";
  }
  if (std::min({c.cluster_m, c.cluster_n, c.splits, c.group}) < 1 ||
      std::max({c.cluster_m, c.cluster_n, c.splits}) > 8 || c.cluster_m * c.cluster_n * c.splits > 8) {
    return "its counts must be positive, and a cluster has at most 8 blocks";
  }
  const bool multicasts = c.cluster_m * c.cluster_n > 1;
  if (c.splits > 1 && c.ping_pong) return "splitting K rules out ping-pong";
  if (multicasts && !has_dense_operands()) return "a cluster needs operands that TMA can address";
  if (c.swapped && (gated() || scaling == Scaling::per_block)) return "neither SwiGLU nor block scales can be swapped";
  if (gated() && c.tile_n % 16 != 0) return "with SwiGLU, a tile's columns are a multiple of 16";
  if (unit == MatrixUnit::mma_sync) {
    if (multicasts || c.splits > 1 || c.ping_pong) return "clusters, split-K and ping-pong need wgmma";
    const bool is_transposed = (c.swapped ? a : b) == Storage::rows_inner;
    return is_transposed && c.tile_n % 32 != 0 ? "a transposed operand's tile must be a multiple of 32" : nullptr;
  }
  if (input == i8 && c.tile_n > 24 && c.tile_n % 16 != 0)
    return "for i8, a tile's columns above 24 are a multiple of 16";
  const int most = !has_dense_operands() ? 128 : (promotes && scaling != Scaling::per_block ? 208 : 192);
  if (group_rows() > 128 || accumulators() > (warpgroups() == 3 ? (promotes && has_dense_operands() ? 128 : 96) : most))
    return "its sums do not fit in the registers";
  const int columns = c.tile_n / (gated() ? 2 : 1);
  const bool left_fits =
      (c.swapped ? b : a) == Storage::rows_inner ? 8 % c.cluster_n == 0 : c.tile_m % c.cluster_n == 0;
  const bool right_fits = (c.swapped ? a : b) == Storage::rows_inner ? columns % 32 == 0 && 8 % c.cluster_m == 0
                                                                     : columns % c.cluster_m == 0;
  if (!left_fits || !right_fits)
    return "a cluster's blocks must share a tile's rows evenly, and a transposed operand's tile be a multiple of 32";
  if (stages(target) < std::max(2, c.stages)) return "its stages, of which it needs two, do not fit in shared memory";
  return nullptr;
}

}  // namespace kernels

std::string to_string(const GemmConfig& config) {
  using std::to_string;
  std::string text = to_string(config.tile_m) + "x" + to_string(config.tile_n);
  if (config.cluster_m != 1 || config.cluster_n != 1)
    text += ",cluster=" + to_string(config.cluster_m) + "x" + to_string(config.cluster_n);
  if (config.splits != 1) text += ",splits=" + to_string(config.splits);
  if (config.ping_pong) text += ",ping_pong";
  if (config.swapped) text += ",swapped";
  if (config.group != GemmConfig().group) text += ",group=" + to_string(config.group);
  if (config.stages != 0) text += ",stages=" + to_string(config.stages);
  if (config.global_splits != 1) text += ",global_splits=" + to_string(config.global_splits);
  if (config.matvec) text += ",matvec";
  return text;
}

GemmConfig parse_gemm_config(const std::string& text) {
  GemmConfig c;
  kernels::parse_config(text,
                        {{"", &c.tile_m, &c.tile_n},
                         {"cluster", &c.cluster_m, &c.cluster_n},
                         {"splits", &c.splits},
                         {.name = "ping_pong", .flag = &c.ping_pong},
                         {.name = "pingpong", .flag = &c.ping_pong},
                         {.name = "swapped", .flag = &c.swapped},
                         {"group", &c.group},
                         {"stages", &c.stages},
                         {"global_splits", &c.global_splits},
                         {.name = "matvec", .flag = &c.matvec}},
                        "a GEMM's config",
                        "128x256,cluster=2x1,splits=1,ping_pong,swapped,group=8,stages=3,global_splits=2");
  return c;
}

}  // namespace heddle
