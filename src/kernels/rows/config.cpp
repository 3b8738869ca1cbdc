// How a row is shared out: which configs can work, which is usual, and their text.

#include <algorithm>
#include <bit>
#include <cmath>

#include "src/kernels/rows/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

int power_for(int64_t count) { return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(count))); }

/// The vectors that a block's shared memory holds, in a number that any block's threads share out evenly.
int64_t block_capacity(const Target& target) {
  // A reduction over a cluster has a place for each warp of each block.
  const int overhead = kRowOverheadBytes + (target.has(Feature::clusters) ? 4096 : 0);
  return (target.shared_bytes - overhead) / 16 / 1024 * 1024;
}

/// A long row that waits in the shared memory of a cluster. Several blocks on an SM are at different points of their
/// work, and so keep memory busy. A ragged row costs each thread more to set up, so there each takes more.
RowConfig bulk_over_cluster(const RowForm& form, int64_t vectors) {
  RowConfig config{.bulk = true};
  const int most = form.alignment == RowAlignment::whole ? 8 : 13;
  const int64_t kept = vectors * form.inputs;
  config.threads = kept <= 1024 ? 128 : (kept <= std::max(most, 10) * 8 * 256 ? 256 : 512);
  config.cluster = kept <= 1024 ? 1 : std::clamp(power_for(divide_up(kept, most * config.threads)), 2, 8);
  config.vectors = static_cast<int>(divide_up(vectors, config.threads * config.cluster));
  return config;
}

/// The same in one block, whose whole row is in flight at once. Small blocks leave the registers for as many as shared
/// memory holds; a block that has an SM to itself needs more warps.
RowConfig bulk_in_block(const Target& target, const RowForm& form, int64_t vectors) {
  const int64_t kept = vectors * form.inputs;
  const bool shares_sm = kept <= 16 * 256 && 2 * kept <= block_capacity(target);
  const int threads = kept <= 1024 ? 128 : (shares_sm ? 256 : 512);
  return {.threads = threads, .vectors = static_cast<int>(divide_up(vectors, threads)), .bulk = true};
}

/// A row that is kept must fit its blocks. One that is not needs a cluster only if there are too few rows to go round.
RowConfig usual_config(const Target& target, const RowForm& form, int64_t vectors, int64_t useful_blocks, bool keeps) {
  const bool has_clusters = target.has(Feature::clusters);
  // The vectors of all inputs count, and a thread loads four at a time.
  const int64_t all = vectors * form.inputs;
  const int at_once = 4 / form.inputs;
  if (all > kMaxRowColumns / form.width() || (keeps && all > block_capacity(target) * largest_row_cluster(target)))
    return {.threads = has_clusters ? 256 : 512, .cluster = power_for(useful_blocks), .steps = 0, .vectors = at_once};
  if (keeps && form.alignment != RowAlignment::none && all > (form.alignment == RowAlignment::whole ? 1024 : 512))
    return has_clusters ? bulk_over_cluster(form, vectors) : bulk_in_block(target, form, vectors);
  RowConfig config;
  config.threads = std::clamp(power_for(divide_up(all, 4)), form.least_threads(), 256);
  // Two rows of two warps each would pick their named barriers at run time, and few such blocks fit on an SM.
  if (config.threads == 64) config.threads = 128;
  config.cluster = std::clamp(power_for(divide_up(all, form.alignment == RowAlignment::whole ? 1024 : 2048)), 1,
                              power_for(useful_blocks));
  const int64_t each = std::max<int64_t>(1, divide_up(vectors, config.threads * config.cluster));
  config.steps = static_cast<int>(divide_up(each, at_once));
  config.vectors = static_cast<int>(divide_up(each, config.steps));
  return config;
}

/// The vectors that a config's threads go through, for a row of `vectors`.
double capacity(const RowConfig& c, int64_t vectors) {
  const double step = 1.0 * c.threads * c.cluster * c.vectors;
  return step * (c.steps == 0 ? std::max(1.0, std::ceil(static_cast<double>(vectors) / step)) : c.steps);
}

}  // namespace

std::string config_text(const RowConfig& c) {
  return "threads=" + std::to_string(c.threads) + ",cluster=" + std::to_string(c.cluster) +
         ",steps=" + std::to_string(c.steps) + ",vectors=" + std::to_string(c.vectors) + (c.bulk ? ",bulk" : "");
}

RowConfig parse_row_config(const std::string& text) {
  RowConfig c;
  parse_config(text,
               {{"threads", &c.threads},
                {"cluster", &c.cluster},
                {"steps", &c.steps},
                {"vectors", &c.vectors},
                {.name = "bulk", .flag = &c.bulk}},
               "a row kernel's config", config_text({.threads = 256, .bulk = true}));
  return c;
}

std::string RowForm::problem(int64_t vectors) const {
  const RowConfig& c = config;
  if (std::min({c.threads, c.cluster, c.steps + 1, c.vectors}) < 1 ||
      capacity(c, vectors) < static_cast<double>(vectors) || c.threads < least_threads()) {
    return "the config does not cover rows of " + std::to_string(vectors) +
           " vectors, or has too few threads: they need " + std::to_string(least_threads());
  }
  if (c.bulk && (c.steps != 1 || c.threads < 128 || alignment == RowAlignment::none))
    return "a bulk copy needs one step, 128 threads or more, and an output aligned like the input";
  return {};
}

Chooser row_chooser(const Target& target, const RowForm& form, bool keeps) {
  const auto rule = [=](const Shape& sizes) {
    return config_text(usual_config(target, form, sizes[0], sizes[1], keeps));
  };
  const auto work = [=](const std::string& text, const Shape& sizes) {
    RowForm configured = form;
    configured.config = parse_row_config(text);
    const bool reads_twice = keeps && configured.config.steps == 0;
    return configured.problem(sizes[0]).empty() ? capacity(configured.config, sizes[0]) * (reads_twice ? 1.5 : 1)
                                                : HUGE_VAL;
  };
  // The rule's config, with its vectors shared among more or fewer threads and blocks.
  const auto others = [=](const Shape& sizes) {
    RowConfig config = usual_config(target, form, sizes[0], sizes[1], keeps);
    std::vector<std::string> texts;
    for (const int threads : {64, 128, 256, 512}) {
      for (int cluster = 1; cluster <= largest_row_cluster(target); cluster *= 2) {
        config.threads = threads;
        config.cluster = cluster;
        if (config.steps != 0)
          config.vectors = static_cast<int>(divide_up(sizes[0], int64_t{threads} * cluster * config.steps));
        if (config.vectors <= 16 && int64_t{threads} * cluster <= sizes[0]) texts.push_back(config_text(config));
      }
    }
    return texts;
  };
  return rule_of_thumb(rule, work, others);
}

}  // namespace heddle::kernels
