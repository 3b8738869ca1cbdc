#include "src/op/config_grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

/// The grid is made as fine as stays within the first count. Its coarsest form may have up to the second.
constexpr double kWantedCells = 2048, kMostCells = 1 << 17;
/// For each octave. A cover that calls wait for is coarser, and bundles of its chooser then have the same configs.
constexpr int kFinestPieces = 64, kPiecesForCalls = 16;
/// Once no cell is slower than its best by more than this, further configs are not worth their size.
constexpr double kGoodEnough = 1.01;
/// The slowdown that stands for a cell which no config serves yet.
constexpr double kUnserved = 1e3;

/// Each piece ends on a round number, as tiles do, or on one of `ends`.
std::vector<SizeRange> cut(const SizeRange& range, int pieces_per_octave, const std::set<int64_t>& ends) {
  std::vector<SizeRange> pieces;
  for (int64_t low = range.low; low <= range.high; low = pieces.back().high + 1) {
    const auto step = std::max<int64_t>(
        1, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(low, 0))) / pieces_per_octave);
    const auto end = ends.lower_bound(low);
    pieces.push_back(
        {low, std::min({range.high, low < 0 ? -1 : round_up(low, step), end == ends.end() ? range.high : *end})});
  }
  return pieces;
}

Shape corner(const ConfigGrid::Cell& cell, int64_t SizeRange::* end) {
  Shape sizes;
  for (const SizeRange& range : cell) sizes.push_back(range.*end);
  return sizes;
}

/// Calls favour round sizes: a power of two most, and then the quarters between two of them.
double weight_of(const Shape& sizes) {
  const auto last = static_cast<uint64_t>(std::max<int64_t>(sizes.back(), 1));
  const uint64_t odd_part = last >> std::countr_zero(last);
  return odd_part == 1 ? 200 : (odd_part < 8 ? 2 : 1);
}

/// For each config and cell: its time over that of the cell's best config.
using Slowdowns = std::vector<std::vector<double>>;

/// For each cell, the least slowdown among some configs.
std::vector<double> reached_by(const Slowdowns& slowdowns, const std::vector<size_t>& configs) {
  std::vector<double> reached(slowdowns[0].size(), kUnserved);
  for (const size_t config : configs)
    std::ranges::transform(reached, slowdowns[config], reached.begin(),
                           [](double a, double b) { return std::min(a, b); });
  return reached;
}

size_t best_addition(const Slowdowns& slowdowns, const std::vector<double>& weights, const std::vector<size_t>& kept) {
  const std::vector<double> reached = reached_by(slowdowns, kept);
  std::vector<double> losses(slowdowns.size());
  for (size_t config = 0; config < slowdowns.size(); ++config) {
    for (size_t cell = 0; cell < reached.size(); ++cell) {
      // The square makes one slow cell count for more than many that are nearly right.
      const double excess = std::min(reached[cell], slowdowns[config][cell]) - 1;
      losses[config] += weights[cell] * excess * excess;
    }
  }
  return std::ranges::min_element(losses) - losses.begin();
}

/// `kept` starts with those that must stay.
void keep_best(const Slowdowns& slowdowns, const std::vector<double>& weights, int max_configs,
               std::vector<size_t>& kept) {
  const auto fixed = std::ssize(kept);
  const auto worst = [&] { return std::ranges::max(reached_by(slowdowns, kept)); };
  while (worst() >= kUnserved || (std::ssize(kept) < max_configs && worst() > kGoodEnough))
    kept.push_back(best_addition(slowdowns, weights, kept));
  // The first to be taken were compromises, which later ones have made poor use of a place. Each is chosen twice more.
  for (auto turn = 2 * (std::ssize(kept) - fixed); turn > 0; --turn) {
    kept.erase(kept.begin() + fixed);
    kept.push_back(best_addition(slowdowns, weights, kept));
  }
}

/// A config that was tuned for one size suits those a little below it, but seldom the next one up.
ConfigGrid cut_into_cells(const std::vector<SizeRange>& sizes, int pieces_per_octave, const PinnedConfigs& pinned,
                          SourceLine at) {
  std::vector<std::set<int64_t>> ends(sizes.size());
  for (const auto& [tuned, config] : pinned) {
    if (!std::ranges::equal(sizes, tuned, &SizeRange::contains)) continue;
    for (size_t axis = 0; axis < sizes.size(); ++axis) ends[axis].insert(tuned[axis]);
  }
  ConfigGrid grid;
  double count = HUGE_VAL;
  for (int pieces = pieces_per_octave; pieces > 0 && count > kWantedCells; pieces /= 2) {
    grid.axes.clear();
    count = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      count *= static_cast<double>(grid.axes.emplace_back(cut(sizes[axis], pieces, ends[axis])).size());
  }
  if (count > kMostCells)
    fail(at, "the sizes that pick a config here range too widely, over {}; narrow them", join(sizes));
  grid.chosen.assign(static_cast<size_t>(count), -1);
  return grid;
}

/// A cell that calls reach.
struct Place {
  size_t index;
  Shape low, high;
  /// Empty unless a config is pinned in it.
  std::string pinned;
};

std::vector<Place> places_of(const ConfigGrid& grid, const Chooser& chooser, const CoverOptions& options) {
  std::vector<Place> places;
  for (size_t index = 0; index < grid.chosen.size(); ++index) {
    const ConfigGrid::Cell cell = grid.cell(index);
    if (options.is_reached && !options.is_reached(cell)) continue;
    Place& place = places.emplace_back(Place{index, corner(cell, &SizeRange::low), corner(cell, &SizeRange::high)});
    for (const auto& [sizes, config] : options.pinned) {
      if (std::ranges::equal(cell, sizes, &SizeRange::contains) && can_serve(chooser, config, place.low) &&
          can_serve(chooser, config, place.high))
        place.pinned = config;
    }
  }
  return places;
}

Slowdowns slowdowns_of(const std::vector<std::string>& configs, const std::vector<Place>& places,
                       const Chooser& chooser, SourceLine at) {
  Slowdowns slowdowns;
  for (const std::string& config : configs) {
    std::vector<double>& costs = slowdowns.emplace_back();
    for (const Place& place : places) {
      const double cost = chooser.cost(config, place.high);
      const bool serves =
          std::isfinite(cost) && (place.low == place.high || std::isfinite(chooser.cost(config, place.low)));
      costs.push_back(serves ? cost : HUGE_VAL);
    }
  }
  for (size_t cell = 0; cell < places.size(); ++cell) {
    double least = HUGE_VAL;
    for (const std::vector<double>& costs : slowdowns) least = std::min(least, costs[cell]);
    if (!std::isfinite(least))
      fail(at, "no config of this chooser serves all sizes from {} to {}", places[cell].low, places[cell].high);
    for (std::vector<double>& costs : slowdowns) {
      const double ratio = least > 0 ? costs[cell] / least : 1 + costs[cell] - least;
      costs[cell] = std::isfinite(ratio) ? std::min(ratio, kUnserved / 2) : kUnserved;
    }
  }
  return slowdowns;
}

}  // namespace

ConfigGrid::Cell ConfigGrid::cell(size_t index) const {
  Cell ranges(axes.size());
  for (size_t axis = axes.size(); axis-- > 0; index /= axes[axis].size())
    ranges[axis] = axes[axis][index % axes[axis].size()];
  return ranges;
}

ConfigGrid cover_with_configs(const std::vector<SizeRange>& sizes, const Chooser& chooser, const CoverOptions& options,
                              SourceLine at) {
  ConfigGrid grid =
      cut_into_cells(sizes, chooser.last_varies_up_to > 0 ? kPiecesForCalls : kFinestPieces, options.pinned, at);
  const std::vector<Place> places = places_of(grid, chooser, options);
  if (places.empty()) return grid;
  std::set<std::string> distinct;
  for (const Place& place : places) distinct.insert(place.pinned.empty() ? chooser.best(place.high) : place.pinned);
  const std::vector<std::string> candidates(distinct.begin(), distinct.end());
  const Slowdowns slowdowns = slowdowns_of(candidates, places, chooser, at);

  const auto number_of = [&](const std::string& config) -> size_t {
    return std::ranges::find(candidates, config) - candidates.begin();
  };
  std::vector<size_t> kept;
  for (const Place& place : places) {
    if (!place.pinned.empty() && std::ranges::count(kept, number_of(place.pinned)) == 0)
      kept.push_back(number_of(place.pinned));
  }
  std::vector<double> weights;
  weights.reserve(places.size());
  for (const Place& place : places) weights.push_back(weight_of(place.high));
  keep_best(slowdowns, weights, options.max_configs, kept);
  for (const size_t config : kept) grid.configs.push_back(candidates[config]);
  for (size_t cell = 0; cell < places.size(); ++cell) {
    const std::string& pinned = places[cell].pinned;
    const auto best = pinned.empty()
                          ? std::ranges::min_element(kept, {}, [&](size_t config) { return slowdowns[config][cell]; })
                          : std::ranges::find(kept, number_of(pinned));
    grid.chosen[places[cell].index] = static_cast<int>(best - kept.begin());
  }
  return grid;
}

bool can_serve(const Chooser& chooser, const std::string& config, const Shape& sizes) {
  try {
    return std::isfinite(chooser.cost(config, sizes));
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace heddle::detail
