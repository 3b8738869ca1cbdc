// Fits the rates of the GEMM's cost model to sweeps, starting from the present ones. It prints the source that holds
// them, and on standard error how the configs that they pick compare with the best that were timed.
//
//   gemm_fit tools/gemm_model/sweeps/*.txt > rates.cpp && mv rates.cpp src/kernels/gemm/hopper_rates.cpp

#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>

#include "runtime/support.h"
#include "src/kernels/gemm/hopper_model.h"
#include "tools/gemm_model/cases.h"

namespace heddle::gemm_model {
namespace {

using detail::format;
using kernels::HopperRates;

/// In the order of `HopperRates`.
constexpr std::array kNames{"clock",          "launch",
                            "crowded",        "issue",
                            "latency",        "landing",
                            "crossbar",       "l2",
                            "memory",         "clipped",
                            "last_clipped",   "straddling",
                            "half_lines",     "contention",
                            "again",          "idle",
                            "promote",        "lone_promote",
                            "block_scale",    "store",
                            "store_fixed",    "swapped_store",
                            "activation",     "fused_load",
                            "join",           "join_fixed",
                            "cluster",        "cluster_step",
                            "global_join",    "global_join_fixed",
                            "mma_energy",     "narrow_mma_energy",
                            "padding_energy", "promote_energy",
                            "shared_energy",  "landing_energy",
                            "l2_energy",      "memory_energy",
                            "output_energy",  "matvec_launch",
                            "matvec_step",    "matvec_memory",
                            "matvec_load"};
using Rates = std::array<double, kNames.size()>;

/// In a short turn the card may draw more than its limit, as if energy cost this much.
constexpr double kBurst = 0.75;

struct Timed {
  kernels::GemmForm form;
  double microseconds = 0;
};

struct Case {
  std::string name;
  Target target;
  kernels::GemmSizes sizes;
  double peer = 0;
  std::vector<Timed> configs;

  const Timed& fastest() const { return *std::ranges::min_element(configs, {}, &Timed::microseconds); }
  double expected(Rates rates, const Timed& timed) const {
    for (size_t index = 0; index < rates.size() && !is_large(timed.form, sizes); ++index) {
      if (std::string_view(kNames[index]).ends_with("_energy")) rates[index] *= kBurst;
    }
    const auto named = std::bit_cast<HopperRates>(rates);
    return kernels::hopper_cycles(named, timed.form, sizes, target) / named.clock;
  }
};

void read_sweep(const std::string& path, std::vector<Case>& cases) {
  std::ifstream file(path);
  if (!file) throw Error("cannot read " + path);
  Target target;
  const Kind* kind = nullptr;
  int number = 0;
  for (std::string line, first; std::getline(file, line);) {
    std::istringstream words(line);
    ++number;
    if (!(words >> first)) continue;
    if (first == "card") {
      words >> target.memory_gb_per_second;
      for (int& clusters : target.resident_clusters) words >> clusters;
      target.sm_count = target.resident_clusters[0];
    } else if (first == "case") {
      Case& next = cases.emplace_back(Case{.target = target});
      words >> first >> next.sizes.m >> next.sizes.n >> next.sizes.k >> next.peer;
      kind = &kind_named(first);
      next.name = format("{} GB/s, {} {} x {} x {}", target.memory_gb_per_second, first, next.sizes.m, next.sizes.n,
                         next.sizes.k);
    } else if (Timed timed; kind && words >> timed.microseconds) {
      timed.form = kind->form;
      timed.form.config = parse_gemm_config(first);
      if (!timed.form.problem(target)) cases.back().configs.push_back(timed);
    }
    if (!words || (!kind && first != "card") || target.sm_count < 1)
      throw Error(format("{}:{}: this is no line of a sweep", path, number));
  }
}

/// Only the order within a case matters, and most of all near its top. So this counts the errors of the fast configs
/// about their mean, a little of that mean, and the time lost by picking with a little noise.
double loss_of(const Case& each, const Rates& rates) {
  constexpr double kSharpness = 60, kMeanWeight = 0.05, kRegretWeight = 0.15;
  const double best = each.fastest().microseconds;
  double weights = 0, errors = 0, squares = 0, chances = 0, regret = 0;
  for (const Timed& timed : each.configs) {
    const double slowdown = std::log(timed.microseconds / best);
    const double error = std::log(each.expected(rates, timed) / timed.microseconds);
    const double weight = std::exp(-4 * slowdown);
    const double chance = std::exp(-kSharpness * std::clamp(error + slowdown, -5.0, 5.0));
    weights += weight;
    errors += weight * error;
    squares += weight * error * error;
    chances += chance;
    regret += chance * slowdown;
  }
  const double mean = errors / weights;
  // The configs of a long product lie close together, and a percent of it is worth more.
  const double worth = std::clamp(std::pow(best / 25, 0.75), 1.0, 8.0);
  return worth * (squares / weights - (1 - kMeanWeight) * mean * mean + kRegretWeight * regret / chances);
}

/// A search along each rate in turn, in steps that grow while they gain. A weak pull holds those that the sweeps say
/// little of.
Rates fit(const std::vector<Case>& cases, const Rates& start) {
  constexpr int kRounds = 80;
  constexpr double kPull = 3e-5;
  const auto loss = [&](const Rates& rates) {
    double sum = 0;
    for (const Case& each : cases) sum += loss_of(each, rates) / static_cast<double>(cases.size());
    for (size_t index = 0; index < rates.size(); ++index)
      sum += kPull * std::pow(std::log(rates[index] / start[index]), 2);
    return sum;
  };
  Rates rates = start;
  Rates steps;
  double least = loss(rates);
  for (int round = 0; round < kRounds; ++round) {
    if (round % 16 == 0) steps.fill(0.3);
    for (size_t index = 0; index < rates.size(); ++index) {
      Rates tried = rates;
      tried[index] *= std::exp(steps[index]);
      const double found = loss(tried);
      steps[index] *= found < least ? 1.4 : -0.7;
      if (found < least) std::tie(rates, least) = std::pair(tried, found);
    }
  }
  return rates;
}

void report(const std::vector<Case>& cases, const Rates& rates) {
  double total = 0;
  for (const Case& each : cases) {
    const Timed& picked =
        *std::ranges::min_element(each.configs, {}, [&](const Timed& timed) { return each.expected(rates, timed); });
    const Timed& best = each.fastest();
    total += std::log(best.microseconds / picked.microseconds);
    std::cerr << format("{}: {} is {:.3f} of {}, and {:.3f} of cuBLAS; {:.1f} us, expected {:.1f}\n", each.name,
                        picked.form.config, best.microseconds / picked.microseconds, best.form.config,
                        each.peer / picked.microseconds, picked.microseconds, each.expected(rates, picked));
  }
  std::cerr << format("over {} cases, the picks average {:.3f} of the best\n", cases.size(),
                      std::exp(total / static_cast<double>(cases.size())));
}

void run(const std::vector<std::string>& paths) {
  std::vector<Case> cases;
  for (const std::string& path : paths) read_sweep(path, cases);
  std::erase_if(cases, [](const Case& each) { return each.configs.empty(); });
  if (cases.empty()) throw Error("usage: gemm_fit SWEEP..., with files that gemm_sweep printed");
  const Rates rates = fit(cases, std::bit_cast<Rates>(kernels::kHopperRates));
  report(cases, rates);
  std::cout << "// Printed by gemm_fit, from the sweeps in tools/gemm_model.\n\n#include "
               "\"src/kernels/gemm/hopper_model.h\"\n\n"
               "namespace heddle::kernels {\n\nconst HopperRates kHopperRates{\n";
  for (size_t index = 0; index < rates.size(); ++index)
    std::cout << format("    .{} = {:.4g},\n", kNames[index], rates[index]);
  std::cout << "};\n\n}  // namespace heddle::kernels\n";
}

}  // namespace
}  // namespace heddle::gemm_model

int main(int count, char** words) try {
  heddle::gemm_model::run({words + 1, words + count});
} catch (const std::exception& error) {
  std::cerr << "gemm_fit: " << error.what() << '\n';
  return 2;
}
