// The cost model for mma.sync. Its rates are the hardware's limits, and are fitted to no card.

#include <algorithm>
#include <cmath>

#include "src/kernels/gemm/chooser.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// In cycles of an SM, for one step: each accumulator's MMAs, each row that comes from L2, and the least latency.
constexpr double kMultiply = 1.0 / 32, kFetch = 3, kLatency = 400;
/// In all: the second kernel of a split through global memory, and for each element of each part.
constexpr double kJoinFixed = 6000, kJoin = 0.004;

/// Whether ptxas has registers left, beside the accumulators, for the loads and for what is fused in.
bool has_registers(const GemmForm& form, const Target& target) {
  const int accumulators = form.config.tile_m * form.config.tile_n;
  // For these targets ptxas widens the operands of an fp8 mma.sync in registers, which leaves too few for much else.
  const bool widens_fp8 = target.arch == Arch::sm_90 || target.has(Feature::tcgen05);
  const bool fuses = form.scaling == Scaling::per_block || form.activation != Activation::none;
  if (widens_fp8 && form.input.is_float() && form.input.bits() == 8 && fuses) return accumulators <= 64 * 64;
  const bool is_crowded = !form.has_dense_operands() || !form.has_dense_extras || form.loads_tiles();
  return accumulators <= (is_crowded ? 64 * 128 : (form.promotes ? 128 * 128 : 128 * 256));
}

double cycles(const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  const GemmConfig& c = form.config;
  if (form.problem(target) || !has_registers(form, target)) return HUGE_VAL;
  const int64_t n = sizes.n * (form.gated() ? 2 : 1);
  const bool swapped = c.swapped || c.matvec;
  const int64_t tiles =
      sizes.batch * divide_up(swapped ? n : sizes.m, c.tile_m) * divide_up(swapped ? sizes.m : n, c.tile_n);
  const auto waves = static_cast<double>(std::max<int64_t>(1, divide_up(tiles * c.global_splits, target.sm_count)));
  const auto steps = static_cast<double>(
      std::max<int64_t>(1, divide_up(sizes.k * form.input.bytes(), int64_t{128} * c.global_splits)));
  if (c.matvec) return waves * steps * (sizes.m <= c.tile_n ? kFetch * c.tile_m : 2 * kLatency);
  const double product =
      waves * steps * std::hypot(kMultiply * c.tile_m * c.tile_n, kFetch * (c.tile_m + c.tile_n), kLatency);
  if (c.global_splits == 1) return product;
  const double joined = static_cast<double>(sizes.batch * sizes.m) * static_cast<double>(n) * c.global_splits;
  return joined > 1 << 24 ? HUGE_VAL : product + kJoinFixed + kJoin * joined;
}

std::vector<GemmConfig> candidates(const GemmForm&, const GemmSizes& sizes, const Target&) {
  std::vector<GemmConfig> configs{{128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}};
  for (const int rows : {32, 16}) {
    // With few rows, the steps are short and more stages must be in flight.
    if (sizes.m <= rows) configs.push_back({.tile_m = 64, .tile_n = rows, .swapped = true, .stages = 6});
  }
  for (const GemmConfig& whole : std::vector(configs)) {
    for (const int splits : {2, 4, 8}) configs.emplace_back(whole).global_splits = splits;
  }
  if (sizes.m <= 16) configs.push_back({.tile_m = 16, .tile_n = sizes.m <= 8 ? 8 : 16, .splits = 8, .matvec = true});
  return configs;
}

}  // namespace

const GemmModel kPortableModel{candidates, cycles};

}  // namespace heddle::kernels
