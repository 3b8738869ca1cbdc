// The cost model. Times are in cycles of an SM. Each term is a limit of the hardware; the rates were fitted to a sweep
// of configs over square, wide, shallow and thin problems on an H200.

#include <algorithm>
#include <cmath>

#include "src/kernels/gemm/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

// One step: the least that issuing it takes, and the latency that the stages must cover, which multicast stretches.
constexpr double kIssue = 94, kLatency = 1340, kMulticastLatency = 1.38;
// For each byte: landing in shared memory, leaving L2 (which all SMs share), and leaving memory.
constexpr double kLand = 0.012, kL2 = 1.11e-4, kDram = 4.08e-4;
// A clipped row lands slowly: what it adds on average, and in the last tile, which the whole launch waits for.
constexpr double kClipped = 4.6, kLastClipped = 0.84;
// How much slower a row that straddles L2's lines is fetched, and an operand that several clusters ask memory for.
constexpr double kStraddle = 2.07, kContended = 1.47;
// For each column of 64 sums: promoting it, with a second warpgroup to hide that, and without.
constexpr double kPromote = 0.42, kLonePromote = 1.69;
// Storing a tile, and joining its splits: for each element, and in all. Starting a cluster.
constexpr double kStore = 0.115, kStoreFixed = 324, kJoin = 0.043, kJoinFixed = 2810, kCluster = 1980;
// A large GEMM runs at the card's power limit, so energy is time: for each cycle of MMA, and each byte of shared
// memory, of L2 and of output.
constexpr double kMmaEnergy = 1.08, kSharedEnergy = 1.79e-4, kL2Energy = 1.02e-4, kOutputEnergy = 0.0135;

/// The largest, and a little more where others come close: limits never overlap perfectly.
double slowest(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, 8);
  return std::pow(sum, 1.0 / 8);
}

double cycles(const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  const GemmConfig& c = form.config;
  const auto count = [](double extent, double unit) { return std::max(1.0, std::ceil(extent / unit)); };
  const auto batch = static_cast<double>(sizes.batch);
  const auto rows = static_cast<double>(c.swapped ? sizes.n : sizes.m);
  const auto columns = static_cast<double>((c.swapped ? sizes.m : sizes.n) * (form.gated() ? 2 : 1));
  const auto row_bytes = static_cast<double>(sizes.k * form.input.bytes());
  const double down = count(rows, c.tile_m * c.cluster_m);
  const double across = count(columns, c.tile_n * c.cluster_n);
  const int cluster = c.cluster_m * c.cluster_n * c.splits;
  // Larger clusters leave some SMs of each group unused.
  const int resident = std::max(1, (cluster <= 2 ? target.sm_count : target.sm_count * 10 / 11) / cluster);
  const double clusters = batch * down * across;
  const double waves = count(clusters, resident);
  const double steps = count(row_bytes, 128.0 * c.splits);

  // The rows of an average tile that are inside each operand.
  const double left = rows / (down * c.cluster_m);
  const double right = columns / (across * c.cluster_n);
  const bool lone = c.ping_pong || form.warpgroups() == 1;
  const double blocks = c.tile_m / 64.0;
  const double multiply = blocks * (std::max(2 * c.tile_n, 64 + c.tile_n) +
                                    (form.promotes ? c.tile_n * (lone ? kLonePromote : kPromote) : 0));
  const double fetched =
      128 * (left / c.cluster_n + right / c.cluster_m) * (std::fmod(row_bytes, 128) == 0 ? 1 : kStraddle);
  const double last_clipped = std::min<double>(c.tile_m, down * c.cluster_m * c.tile_m - rows) +
                              std::min<double>(c.tile_n, across * c.cluster_n * c.tile_n - columns);
  const double landing = 128 * kLand * (c.tile_m + c.tile_n) + kClipped * (c.tile_m - left + c.tile_n - right) +
                         kLastClipped * last_clipped / waves;
  const double latency = kLatency * (cluster > c.splits ? kMulticastLatency : 1) / (form.stages(target) - 1);
  const double sum = steps * slowest({multiply, kIssue, landing,
                                      fetched * std::min<double>(clusters, resident) * cluster * kL2, latency});
  const double store = c.tile_m * c.tile_n * kStore * (form.activation == Activation::none ? 1 : 2) + kStoreFixed +
                       (c.splits > 1 ? kJoinFixed + kJoin * (c.splits - 1) * c.tile_m * c.tile_n : 0);
  const double by_tiles = c.ping_pong ? waves * std::max(sum, (sum + store) / 2) + store : waves * (sum + store);

  const double asked = rows * (across > 1 ? kContended : 1) + columns * (down > 1 ? kContended : 1);
  const double by_memory = batch * (asked * row_bytes + 2 * rows * columns) * kDram;
  const double shared_bytes = 128 * (blocks * (64 + c.tile_n) + c.tile_m + c.tile_n);
  const double step_energy = left * right / 32 * kMmaEnergy + shared_bytes * kSharedEnergy + fetched * kL2Energy;
  const double by_power =
      (clusters * cluster * steps * step_energy + batch * rows * columns * kOutputEnergy) / target.sm_count;
  return slowest({by_tiles, by_memory, by_power}) + (cluster > 1 ? kCluster : 0);
}

}  // namespace

GemmConfig choose_config(GemmForm form, const GemmSizes& sizes, const Target& target) {
  GemmConfig best;
  double least = HUGE_VAL;
  const auto consider = [&](const GemmConfig& config) {
    form.config = config;
    const double cost = form.problem(target) ? HUGE_VAL : cycles(form, sizes, target);
    if (cost >= least) return;
    least = cost;
    best = config;
  };
  for (const int tile_m : {64, 128, 256}) {
    for (int tile_n = 32; tile_n <= 256; tile_n += 16) {
      for (const auto& [down, across] : {std::pair(1, 1), std::pair(2, 1), std::pair(1, 2)}) {
        for (const bool ping_pong : {false, true}) consider({tile_m, tile_n, down, across, 1, ping_pong});
      }
      for (const int splits : {2, 3, 4, 8}) consider({.tile_m = tile_m, .tile_n = tile_n, .splits = splits});
    }
    if (sizes.m > 128) continue;
    const auto all_of_m = static_cast<int>(8 * divide_up(std::max<int64_t>(sizes.m, 1), 8));
    for (const int splits : {1, 2, 3, 4, 8})
      consider({.tile_m = tile_m, .tile_n = all_of_m, .splits = splits, .swapped = true});
  }
  return best;
}

}  // namespace heddle::kernels
