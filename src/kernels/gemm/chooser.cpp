// From a cost model to an operation's `Chooser`.

#include "src/kernels/gemm/chooser.h"

#include <algorithm>
#include <cmath>

#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// The tokens of a server's step. Beyond them, a product takes far longer than choosing its config.
constexpr int64_t kMostVaryingRows = 8192;
constexpr size_t kTunedConfigs = 40;

const GemmModel& model_of(const GemmForm& form) {
  return form.unit == MatrixUnit::wgmma ? kHopperModel : kPortableModel;
}

/// All that moves the times of a form's configs.
std::string kind_of(const GemmForm& form, GemmLimits limits) {
  std::string kind;
  for (const int number : std::initializer_list<int>{
           form.input.bits(), form.output.bits(), static_cast<int>(form.a), static_cast<int>(form.b),
           static_cast<int>(form.c), static_cast<int>(form.scaling), static_cast<int>(form.activation),
           form.input.is_integer(), form.promotes, form.loads_vectors(), form.loads_tiles(), form.has_dense_extras,
           form.has_aligned_extras, form.has_whole_vectors, limits.may_split, limits.may_use_temporaries})
    kind += std::to_string(number) + " ";
  return kind;
}

/// From the best for groups of this many rows on average.
std::vector<std::string> grouped_configs(const GemmForm& form, int64_t rows) {
  if (form.unit == MatrixUnit::mma_sync) {
    if (rows <= 64 || form.promotes || !form.has_dense_operands()) return {"64x128", "64x64"};
    return {"128x256", "128x128", "64x128"};
  }
  // Uneven groups do best with no cluster, until they are so tall that a pair's last tile wastes little.
  std::vector<std::string> tall{"128x256,cluster=2x1", "256x128,cluster=1x2"};
  std::vector<std::string> middling{"128x256", "128x256,cluster=1x2", "128x128,cluster=1x2,ping_pong"};
  std::vector<std::string> low{"64x256", "64x256,ping_pong", "64x256,cluster=1x2,ping_pong"};
  if (form.promotes) {
    tall = {"256x128,cluster=1x2", "128x192,cluster=2x1"};
    middling = {"128x192", "128x192,cluster=1x2", "128x128,cluster=1x2"};
    low = {"64x128,ping_pong", "64x192,ping_pong"};
  }
  std::vector<std::string> configs = rows <= 48 ? low : (rows < (form.promotes ? 1024 : 4096) ? middling : tall);
  for (const auto& others : {middling, tall, low, {"128x128", "64x128"}}) {
    for (const std::string& config : others) {
      if (std::ranges::count(configs, config) == 0) configs.push_back(config);
    }
  }
  return configs;
}

}  // namespace

std::vector<GemmConfig> ranked_configs(GemmForm form, const GemmSizes& sizes, const Target& target, GemmLimits limits,
                                       size_t count) {
  const GemmModel& model = model_of(form);
  const std::vector<GemmConfig> candidates = model.candidates(form, sizes, target);
  std::vector<std::pair<double, size_t>> costs;
  for (size_t index = 0; index < candidates.size(); ++index) {
    form.config = candidates[index];
    const double cost = limits.allow(form.config) ? model.cycles(form, sizes, target) : HUGE_VAL;
    if (std::isfinite(cost)) costs.emplace_back(cost, index);
  }
  std::vector<GemmConfig> ranked(std::min(count, costs.size()));
  std::ranges::partial_sort(costs, costs.begin() + std::ssize(ranked));
  for (size_t place = 0; place < ranked.size(); ++place) ranked[place] = candidates[costs[place].second];
  return ranked;
}

GemmConfig choose_config(OperationSignature& op, const GemmForm& form, const TensorExpr& c, const SizeExpr& k,
                         GemmLimits limits, bool m_varies) {
  const auto sizes_of = [](const Shape& sizes) { return GemmSizes{sizes[1], sizes[4], sizes[2], sizes[3]}; };
  const auto target_of = [&](const Shape& sizes) {
    Target target = op.target();
    // Under a cap, as many fewer clusters fit.
    for (int& clusters : target.resident_clusters) clusters = static_cast<int>(clusters * sizes[0] / target.sm_count);
    target.sm_count = static_cast<int>(sizes[0]);
    return target;
  };
  const auto ranked = [&](const Shape& sizes, size_t count) {
    std::vector<std::string> texts;
    for (const GemmConfig& config : ranked_configs(form, sizes_of(sizes), target_of(sizes), limits, count))
      texts.push_back(to_string(config));
    return texts;
  };
  // A cover asks about one config many times in a row.
  GemmForm configured = form;
  std::string parsed;
  const auto cost = [&](const std::string& config, const Shape& sizes) {
    if (config != parsed || config.empty()) configured.config = parse_gemm_config(config);
    parsed = config;
    return limits.allow(configured.config) ? model_of(form).cycles(configured, sizes_of(sizes), target_of(sizes))
                                           : HUGE_VAL;
  };
  const Chooser chooser{.best = [&](const Shape& sizes) { return ranked(sizes, 1).at(0); },
                        .cost = cost,
                        .candidates = [&](const Shape& sizes) { return ranked(sizes, kTunedConfigs); },
                        .last_varies_up_to = m_varies ? kMostVaryingRows : 0,
                        .kind = kind_of(form, limits)};
  return parse_gemm_config(op.choose({op.sm_count(), c.size(0), c.size(2), k, c.size(1)}, chooser));
}

// Only the device knows the groups' sizes, so their average must do.
GemmConfig choose_grouped_config(OperationSignature& op, const GemmForm& form, const SizeExpr& m,
                                 const SizeExpr& groups) {
  const auto work = [&](const std::string& config, const Shape& rows) {
    GemmForm configured = form;
    configured.config = parse_gemm_config(config);
    const int64_t height = int64_t{configured.config.tile_m} * configured.config.cluster_m;
    const bool serves = std::isfinite(model_of(form).cycles(configured, {}, op.target()));
    return serves ? static_cast<double>(2 * rows[0] + height) : HUGE_VAL;
  };
  const auto configs = [&](const Shape& rows) { return grouped_configs(form, rows[0]); };
  const auto rule = [&](const Shape& rows) {
    const std::vector<std::string> ranked = configs(rows);
    return *std::ranges::find_if(ranked, [&](const std::string& config) { return std::isfinite(work(config, rows)); });
  };
  Chooser chooser = rule_of_thumb(rule, work, configs);
  chooser.last_varies_up_to = kMostVaryingRows;
  return parse_gemm_config(op.choose({ceil_div(m, max(groups, 1))}, chooser));
}

}  // namespace heddle::kernels
