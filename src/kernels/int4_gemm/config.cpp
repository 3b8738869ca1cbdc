// Which configs can work, which to take, and their text.

#include <algorithm>
#include <cmath>

#include "src/kernels/int4_gemm/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// In cycles of an SM, for a slice of 64 x 64 weights: converting it, and multiplying it by each token. Then the
/// latency that a warpgroup meets in each slice, and in each step. They are fitted to an H200.
constexpr double kConvert = 131, kToken = 2, kSliceLatency = 140, kStepLatency = 400;
/// For a tile: starting and storing it, and for each sum; and joining the splits, for each sum that is sent.
constexpr double kTileFixed = 1500, kStore = 0.1, kJoinFixed = 1000, kJoin = 0.2;

/// Whether two blocks fit on an SM.
bool shares_sm(const Int4Config& c) {
  const int stage_bytes = c.depth * (c.weights / 2 + 2 * c.tokens);
  return c.weights <= 128 && c.tokens <= 64 && c.stages * stage_bytes <= 96 << 10;
}

double cycles(const Int4Config& c, int64_t m, int64_t n, int64_t k, int64_t sms) {
  const int64_t blocks = divide_up(n, int64_t{c.weights} * c.cluster) * c.cluster * divide_up(m, c.tokens) * c.splits;
  // Clusters of more than two leave some SMs unused.
  const int64_t each = std::max<int64_t>(1, divide_up(blocks, c.splits > 2 ? std::max<int64_t>(1, sms * 9 / 10) : sms));
  const int together = each > 1 && shares_sm(c) ? 2 : 1;
  const double busy = together * c.weights / 64.0 * std::hypot(kConvert, kToken * c.tokens);
  const double latency = kSliceLatency + kStepLatency * 64 / c.depth;
  const double slices = std::ceil(static_cast<double>(k) / (c.depth * c.splits)) * c.depth / 64;
  const double sums = 1.0 * c.weights * c.tokens;
  return static_cast<double>(divide_up(each, together)) *
         (slices * std::cbrt(std::pow(busy, 3) + std::pow(latency, 3)) + kTileFixed + kStore * sums +
          (c.splits > 1 ? kJoinFixed + kJoin * sums : 0));
}

std::vector<Int4Config> candidates(const Int4Form& form, const Target& target) {
  if (!target.has(Feature::wgmma)) return {{64, 8, 128, 6}, {64, 16, 128, 6}, {64, 32, 128, 4}, {128, 64, 128, 3}};
  // Each group of a step has its scales in registers, and so has the next step's.
  const int deep = std::min(256, 4 * form.group), deepest = std::min(512, 4 * form.group);
  std::vector<Int4Config> configs;
  for (const int splits : {1, 2, 4}) {
    for (const int tokens : {8, 16}) {
      configs.push_back({64, tokens, deepest, 1536 / deepest, 1, splits});
      configs.push_back({128, tokens, deepest, 1024 / deepest, 1, splits});
    }
    for (const int weights : {64, 128}) configs.push_back({weights, 32, deep, 768 / deep, 1, splits});
    configs.push_back({128, 64, 128, splits == 1 ? 4 : 3, 1, splits});
    for (const int weights : {64, 128}) configs.push_back({weights, 64, deep, 1024 / deep, 1, splits});
    configs.push_back({128, 128, deep, 768 / deep, 1, splits});
  }
  configs.push_back({256, 96, 128, 8});
  configs.push_back({256, 128, 128, 8});
  configs.push_back({128, 192, 128, 8, 2});
  configs.push_back({128, 256, std::max(form.group, 64), 8, 2});
  return configs;
}

}  // namespace

std::string config_text(const Int4Config& c) {
  using std::to_string;
  return to_string(c.weights) + "x" + to_string(c.tokens) + ",depth=" + to_string(c.depth) +
         ",stages=" + to_string(c.stages) + (c.cluster == 1 ? "" : ",cluster=" + to_string(c.cluster)) +
         (c.splits == 1 ? "" : ",splits=" + to_string(c.splits));
}

Int4Config parse_int4_config(const std::string& text) {
  Int4Config c;
  parse_config(text,
               {{"", &c.weights, &c.tokens},
                {"depth", &c.depth},
                {"stages", &c.stages},
                {"cluster", &c.cluster},
                {"splits", &c.splits}},
               "int4_gemm's config", "128x16,depth=256,stages=4,cluster=1,splits=2");
  return c;
}

const char* Int4Form::problem(const Target& target) const {
  const Int4Config& c = config;
  if (c.depth < 64 || c.depth > 512 || c.depth % 64 != 0 || c.depth % group != 0)
    return "its depth is a multiple of 64 and of the group, up to 512";
  if (std::min(c.cluster, c.splits) < 1 || std::max(c.cluster, c.splits) > 8 || c.cluster * c.splits > 8)
    return "a cluster has from 1 to 8 blocks";
  return c.cluster * c.splits == 1 || target.has(Feature::wgmma) ? nullptr : "clusters and split-K need wgmma";
}

Int4Config choose_int4_config(OperationSignature& op, const Int4Form& form, const SizeExpr& m, const SizeExpr& n,
                              const SizeExpr& k) {
  const auto cost = [&](const Int4Config& config, const Shape& sizes) {
    return cycles(config, sizes[3], sizes[1], sizes[2], sizes[0]);
  };
  const auto ranked = [&](const Shape& sizes) {
    std::multimap<double, Int4Config> by_cost;
    for (const Int4Config& config : candidates(form, op.target())) by_cost.emplace(cost(config, sizes), config);
    std::vector<std::string> texts;
    for (const auto& [time, config] : by_cost) {
      if (time <= 2 * by_cost.begin()->first) texts.push_back(config_text(config));
    }
    return texts;
  };
  const auto cost_of_text = [&](const std::string& text, const Shape& sizes) {
    Int4Form configured = form;
    configured.config = parse_int4_config(text);
    return configured.problem(op.target()) ? HUGE_VAL : cost(configured.config, sizes);
  };
  const Chooser chooser{.best = [&](const Shape& sizes) { return ranked(sizes)[0]; },
                        .cost = cost_of_text,
                        .candidates = ranked,
                        .last_varies_up_to = 8192};
  return parse_int4_config(op.choose({op.sm_count(), n, k, m}, chooser));
}

}  // namespace heddle::kernels
