#include <algorithm>
#include <numeric>
#include <random>

#include "samples/export_support.h"
#include "samples/kernels/gather_rows.h"

namespace samples {
namespace {

constexpr int kLargestSetting = 16384;
constexpr GatherConfig kUsualGather;

hd::Kernel gather_kernel(const hd::Target& target, const hd::Keys& keys) {
  return gather_rows(target, keys.type("dtype"),
                     {setting(keys, "tile_rows", kLargestSetting), setting(keys, "tile_cols", kLargestSetting),
                      setting(keys, "warps", kLargestSetting)});
}

/// Every row once before any comes again, so that a benchmark reads all the bytes that it counts.
void shuffle_rows(const hd::Keys& keys, hd::HostTensors& inputs) {
  std::vector<int64_t> order(std::max<int64_t>(keys.count("rows"), 1));
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(order.size()));
  hd::HostTensor& index = inputs.at("index");
  for (int64_t row = 0; row < index.size(); ++row) index.set(row, static_cast<double>(order[row % order.size()]));
}

hd::Reference gathered(const hd::Keys&, const hd::HostTensors& inputs) {
  return [&x = inputs.at("x"), &rows = inputs.at("index")](const std::string&, int64_t index) {
    const auto row = static_cast<int64_t>(rows[index / x.shape[1]]);
    return row >= 0 && row < x.shape[0] ? x[row * x.shape[1] + index % x.shape[1]] : 0;
  };
}

const hd::Export kGatherRows("gather_rows", gather_kernel,
                             {.summary = "y[count, cols] = x[index[count], cols]",
                              .keys = {{"rows", "100", "rows of x"},
                                       {"cols", "528", "columns: a multiple of 16 bytes"},
                                       {"count", "100", "rows of y"},
                                       {"dtype", "bf16", "the elements' type"},
                                       {"tile_rows", std::to_string(kUsualGather.tile_rows), "rows for each block"},
                                       {"tile_cols", std::to_string(kUsualGather.tile_cols), "columns for each block"},
                                       {"warps", std::to_string(kUsualGather.warps), "warps of each block: 1 to 4"}},
                              .reference = gathered,
                              .shape_inputs = shuffle_rows,
                              .tolerance = exact,
                              .bench_cases = {"rows=131072 count=131072 cols=4096"}});

}  // namespace
}  // namespace samples
