#pragma once

// Covering a chooser's sizes with few configs. The sizes are cut into a grid of cells, finer where they are small. Each
// cell's best config is a candidate, and those are kept that bring all cells nearest to their best.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "heddle/op/signature.h"

namespace heddle::detail {

struct ConfigGrid {
  using Cell = std::vector<SizeRange>;

  /// The pieces of each size's range. Cells are counted row-major over them.
  std::vector<std::vector<SizeRange>> axes;
  std::vector<std::string> configs;
  /// For each cell: a position in `configs`, or -1 if no call falls in it.
  std::vector<int> chosen;

  Cell cell(size_t index) const;
};

/// By their sizes.
using PinnedConfigs = std::map<Shape, std::string>;

struct CoverOptions {
  int max_configs = 1;
  /// The cell of each of these takes it, if it can. They count among the most.
  PinnedConfigs pinned;
  /// By default, all are.
  std::function<bool(const ConfigGrid::Cell&)> is_reached;
};

ConfigGrid cover_with_configs(const std::vector<SizeRange>& sizes, const Chooser& chooser, const CoverOptions& options,
                              SourceLine at);

/// For a config from a note, which an earlier version of the user's file may have left.
bool can_serve(const Chooser& chooser, const std::string& config, const Shape& sizes);

}  // namespace heddle::detail
