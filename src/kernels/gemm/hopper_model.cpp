// The cost model for wgmma. Each term is a limit of the hardware, and the slowest decides.

#include "src/kernels/gemm/hopper_model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// Where the target does not tell, the card is taken to be an H100 SXM.
constexpr std::array kUsualClusters{132, 66, 39, 30, 22, 17, 15, 15};
constexpr int kUsualGigabytesPerSecond = 3352;
/// The margin on a config of a kind that the rates were not fitted to.
constexpr double kUnfitted = 1.15;
/// Above this m, swapping gains nothing.
constexpr int64_t kMostSwappedRows = 1024;

double real(int64_t number) { return static_cast<double>(number); }

double square(double number) { return number * number; }

int resident_clusters(const Target& target, int blocks) {
  const int told = target.resident_clusters.at(blocks - 1);
  return std::max(1, told > 0 ? told : kUsualClusters.at(blocks - 1) * target.sm_count / kUsualClusters[0]);
}

double terabytes_per_second(const Target& target) {
  return (target.memory_gb_per_second > 0 ? target.memory_gb_per_second : kUsualGigabytesPerSecond) / 1e3;
}

/// How a config covers a problem.
struct Cover {
  Cover(const GemmForm& form, const GemmConfig& c, const GemmSizes& sizes, const Target& target)
      : rows(c.swapped ? sizes.n * (form.gated() ? 2 : 1) : sizes.m),
        columns(c.swapped ? sizes.m : sizes.n * (form.gated() ? 2 : 1)),
        down(std::max<int64_t>(1, divide_up(rows, int64_t{c.tile_m} * c.cluster_m))),
        across(std::max<int64_t>(1, divide_up(columns, int64_t{c.tile_n} * c.cluster_n))),
        clusters(sizes.batch * down * across * c.global_splits),
        cluster(c.cluster_m * c.cluster_n * c.splits),
        resident(resident_clusters(target, cluster)),
        waves(std::max<int64_t>(1, divide_up(clusters, resident))) {}

  /// The clusters that run at one time.
  double at_once() const { return real(std::min<int64_t>(clusters, resident)); }

  int64_t rows, columns, down, across, clusters;
  int cluster, resident;
  int64_t waves;
};

/// The largest, and a little more where others come close: limits never overlap perfectly. It is their 8-norm.
double slowest(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) {
    const double fourth = limit * limit * limit * limit;
    sum += fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// The kernel on the mainloop.
class Estimate {
 public:
  /// With global splits, `form` is that of their first kernel.
  Estimate(const HopperRates& rates, const GemmForm& form, const Cover& cover, int global_splits,
           const GemmSizes& sizes, const Target& target)
      : r_(rates),
        form_(form),
        c_(form.config),
        cover_(cover),
        target_(target),
        batch_(real(sizes.batch)),
        row_bytes_(real(sizes.k * form.input.bytes())),
        steps_(real(
            std::max<int64_t>(1, divide_up(sizes.k * form.input.bytes(), int64_t{128} * c_.splits * global_splits)))),
        left_(real(cover.rows) / real(cover.down * c_.cluster_m)),
        right_(real(cover.columns) / real(cover.across * c_.cluster_n)) {
    const bool straddles = sizes.k * form.input.bytes() % 128 != 0;
    const bool has_half_lines = (c_.swapped ? form.a : form.b) == Storage::rows_inner && c_.tile_n % 64 != 0;
    fetched_ = 128 * (left_ / c_.cluster_n + right_ / c_.cluster_m * (has_half_lines ? r_.half_lines : 1)) *
               (straddles ? r_.straddling : 1);
  }

  double cycles() const {
    // If the next launch does not fit beside this one, its set-up cannot overlap.
    return std::sqrt(std::hypot(square(by_tiles()), square(by_memory()), square(by_power()))) + r_.launch +
           (cover_.cluster > 1 ? r_.cluster : 0) + (2 * cover_.clusters > cover_.resident ? r_.crowded : 0);
  }

 private:
  double blocks() const { return c_.tile_m / 64.0; }

  /// A dozen blocks in a row behave as if they shared a way to L2, on which plain loads of one tile merge, and
  /// multicasts do not.
  double by_crossbar() const {
    const double clusters = 12.0 / cover_.cluster;
    const double down = std::min({real(cover_.down), 1.0 * c_.group / c_.cluster_m, clusters});
    const double rows = (c_.cluster_n > 1 ? clusters : down) * c_.cluster_m * left_ +
                        (c_.cluster_m > 1 ? clusters : clusters / down) * c_.cluster_n * right_;
    const double busy = cover_.at_once() * cover_.cluster / target_.sm_count;
    return 128 * rows * c_.splits * std::sqrt(busy) * r_.crossbar;
  }

  double step() const {
    const bool lone = c_.ping_pong || form_.warpgroups() == 1;
    const double promoting =
        (lone ? r_.lone_promote : r_.promote) + (form_.scaling == Scaling::per_block ? r_.block_scale : 0);
    const double multiply =
        blocks() * (std::max(2 * c_.tile_n, 64 + c_.tile_n) + (form_.promotes ? c_.tile_n * promoting : 0));
    const double last_clipped =
        real(std::min<int64_t>(c_.tile_m, cover_.down * c_.cluster_m * c_.tile_m - cover_.rows) +
             std::min<int64_t>(c_.tile_n, cover_.across * c_.cluster_n * c_.tile_n - cover_.columns));
    const double landing =
        128 * r_.landing * (c_.tile_m + c_.tile_n) +
        r_.clipped * ((c_.tile_m - left_) / std::sqrt(c_.cluster_n) + (c_.tile_n - right_) / std::sqrt(c_.cluster_m)) +
        r_.last_clipped * last_clipped / real(cover_.waves);
    const double leaving_l2 = fetched_ * cover_.at_once() * cover_.cluster * r_.l2;
    const double waiting = r_.latency / (form_.stages(target_) - 1);
    return slowest({multiply, r_.issue, landing, leaving_l2, by_crossbar(), waiting}) +
           r_.cluster_step * (c_.cluster_m * c_.cluster_n - 1);
  }

  double epilogue() const {
    const double share = 1.0 * c_.tile_m * c_.tile_n / form_.owners();
    const double each =
        r_.store * form_.output.bytes() +
        (form_.activation > Activation::none && form_.activation != Activation::relu ? r_.activation : 0) +
        r_.fused_load * (form_.loads_tiles() ? 4 : form_.loads_vectors());
    return share * each + r_.store_fixed + (c_.swapped && form_.stages_output() ? r_.swapped_store : 0) +
           (c_.splits > 1 ? r_.join_fixed + r_.join * (c_.splits - 1) * share : 0);
  }

  double by_tiles() const {
    const double sum = steps_ * step();
    const double store = epilogue();
    const double waves = real(cover_.waves);
    return c_.ping_pong ? waves * std::max(sum, (sum + store) / 2) + store : waves * (sum + store);
  }

  double by_memory() const {
    const double rows = real(cover_.rows), columns = real(cover_.columns);
    const double again = rows * (std::pow(real(cover_.across), r_.contention) - 1) +
                         columns * (std::pow(real(cover_.down), r_.contention) - 1);
    const double once = (rows + columns) * row_bytes_ + 2 * rows * columns;
    const double idle =
        std::max(0.0, 1 - real(cover_.clusters) * cover_.cluster / real(cover_.waves) / target_.sm_count);
    return batch_ * (once * r_.memory / terabytes_per_second(target_) + again * row_bytes_ * r_.again) *
           (1 + r_.idle * idle);
  }

  /// The rows and columns that the blocks of one wave span, which they share through L2, as bytes of a step.
  double wave_bytes() const {
    const double at_once = cover_.at_once();
    const double across = real(cover_.across);
    const double down = std::min(real(cover_.down), std::max(1.0 * c_.group / c_.cluster_m, at_once / across));
    const double wide = std::min(across, at_once / down);
    return 128 * (down * c_.cluster_m * left_ + wide * c_.cluster_n * right_) /
           (down * wide * c_.cluster_m * c_.cluster_n);
  }

  double by_power() const {
    const double useful = left_ * right_ / 32;
    const double multiplying = useful * (form_.input.bits() == 8 ? r_.narrow_mma_energy : r_.mma_energy) +
                               (c_.tile_m * c_.tile_n / 32.0 - useful) * r_.padding_energy +
                               (form_.promotes ? blocks() * c_.tile_n * r_.promote_energy : 0);
    const double moving = 128 * blocks() * (64 + c_.tile_n) * r_.shared_energy +
                          128 * (c_.tile_m + c_.tile_n) * r_.landing_energy + fetched_ * r_.l2_energy +
                          wave_bytes() * r_.memory_energy;
    const double stored = real(cover_.clusters) * c_.cluster_m * c_.cluster_n * left_ * right_ * form_.output.bytes();
    return (real(cover_.clusters) * cover_.cluster * steps_ * (multiplying + moving) + stored * r_.output_energy) /
           target_.sm_count;
  }

  const HopperRates& r_;
  const GemmForm& form_;
  const GemmConfig& c_;
  const Cover& cover_;
  const Target& target_;
  const double batch_, row_bytes_, steps_;
  /// The rows of an average tile that are inside each operand, and the bytes that a block fetches from L2 in a step.
  const double left_, right_;
  double fetched_ = 0;
};

double matvec_cycles(const HopperRates& r, const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  const GemmConfig& c = form.config;
  const int halves = form.gated() ? 2 : 1;
  const int64_t passes = divide_up(sizes.m, c.tile_n);
  const int64_t blocks = sizes.batch * divide_up(sizes.n, c.tile_m) * passes;
  const int64_t resident = int64_t{target.sm_count} *
                           std::max(1, Target::kRegistersPerSm / (form.matvec_registers() * c.splits * kWarpThreads));
  const double by_latency =
      real(divide_up(blocks, resident) * divide_up(sizes.k, int64_t{128} * c.splits)) * r.matvec_step;
  const double by_memory =
      2 * real(sizes.batch) * real(sizes.n * halves) * real(sizes.k) * r.matvec_memory / terabytes_per_second(target);
  const double block_bytes =
      2 * real(sizes.k) * real(int64_t{halves} * c.tile_m + std::min<int64_t>(sizes.m, c.tile_n));
  const double by_loads = real(divide_up(blocks, target.sm_count)) * block_bytes * r.matvec_load;
  return (r.matvec_launch + slowest({by_latency, by_memory, by_loads})) * (passes > 1 ? 2 : 1);
}

/// Whether a config is of a kind that the rates were fitted to. Most are worth having only to fill a single wave.
bool is_fitted(const GemmConfig& c, const Cover& cover) {
  if ((c.cluster_m > 1 && cover.rows <= c.tile_m) || (c.cluster_n > 1 && cover.columns <= c.tile_n)) return false;
  if (c.swapped && cover.columns > kMostSwappedRows) return false;
  if (c.global_splits > 1) return cover.waves == 1 && !c.ping_pong && c.splits == 1 && cover.cluster <= 2;
  if (cover.waves == 1) return !c.ping_pong;
  return c.splits == 1 && cover.cluster <= 2;
}

double cycles(const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  const GemmConfig& c = form.config;
  if (form.problem(target)) return HUGE_VAL;
  if (c.matvec) return matvec_cycles(kHopperRates, form, sizes, target);
  if (!has_room_to_fuse(c.global_splits > 1 ? form.for_parts() : form)) return HUGE_VAL;
  // The parts' sums are a temporary, which must stay small.
  if (c.global_splits > 1 && real(sizes.batch) * real(sizes.m) * real(sizes.n) * c.global_splits > 1 << 24)
    return HUGE_VAL;
  return hopper_cycles(kHopperRates, form, sizes, target) *
         (is_fitted(c, Cover(form, c, sizes, target)) ? 1 : kUnfitted);
}

/// Swapped, a width is the least that cuts m into as many tiles, since clipped rows are slow.
bool is_candidate_width(const GemmConfig& c, int64_t m) {
  if (!c.swapped) return c.tile_n >= 32 && c.tile_n % 16 == 0 && c.cluster_m <= 2;
  const int64_t tiles = divide_up(m, c.tile_n);
  return c.tile_n == 8 * divide_up(divide_up(m, tiles), 8) && (c.tile_n >= 32 || tiles == 1);
}

/// The ways to run one tile and cluster.
void add_variants(GemmConfig base, const GemmForm& form, const GemmSizes& sizes, const Target& target,
                  std::vector<GemmConfig>& configs) {
  const Cover cover(form, base, sizes, target);
  if (!is_fitted(base, cover)) return;
  configs.push_back(base);
  if (cover.waves > 1) {
    base.ping_pong = true;
    return configs.push_back(base);
  }
  for (int splits = 2; cover.cluster * splits <= 8; ++splits) {
    if (cover.clusters <= resident_clusters(target, cover.cluster * splits)) configs.emplace_back(base).splits = splits;
  }
  const int64_t steps = divide_up(sizes.k * form.input.bytes(), 128);
  const int64_t most = std::min<int64_t>({cover.resident / std::max<int64_t>(cover.clusters, 1), steps / 4, 64});
  if (most > 1 && cover.cluster <= 2) configs.emplace_back(base).global_splits = static_cast<int>(most);
}

std::vector<GemmConfig> candidates(const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  std::vector<GemmConfig> configs;
  for (const bool swapped : {false, true}) {
    for (const int tile_m : {64, 128, 192, 256}) {
      for (int tile_n = 8; tile_n <= (tile_m > 128 ? 192 : 256); tile_n += 8) {
        for (const auto& [down, across] : {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}, {4, 1}}) {
          const GemmConfig base{tile_m, tile_n, down, across, 1, false, swapped};
          if (is_candidate_width(base, std::max<int64_t>(sizes.m, 1))) add_variants(base, form, sizes, target, configs);
        }
      }
    }
  }
  for (const int rows : {16, 32}) {
    for (const int warps : {4, 8, 16}) {
      if (sizes.m <= 16)
        configs.push_back({.tile_m = rows, .tile_n = sizes.m <= 8 ? 8 : 16, .splits = warps, .matvec = true});
    }
  }
  return configs;
}

}  // namespace

double hopper_cycles(const HopperRates& rates, const GemmForm& form, const GemmSizes& sizes, const Target& target) {
  const GemmConfig& c = form.config;
  if (c.matvec) return matvec_cycles(rates, form, sizes, target);
  const Cover cover(form, c, sizes, target);
  if (c.global_splits == 1) return Estimate(rates, form, cover, 1, sizes, target).cycles();
  const double joined = real(sizes.batch) * real(cover.rows) * real(cover.columns) * c.global_splits;
  return Estimate(rates, form.for_parts(), cover, c.global_splits, sizes, target).cycles() + rates.global_join_fixed +
         joined * rates.global_join;
}

const GemmModel kHopperModel{candidates, cycles};

}  // namespace heddle::kernels
