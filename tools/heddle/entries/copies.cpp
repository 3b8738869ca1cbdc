#include <algorithm>
#include <numeric>
#include <random>

#include "runtime/support.h"
#include "samples/kernels/gather_rows.h"
#include "samples/kernels/transpose.h"
#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

int setting(const Keys& keys, const std::string& key) {
  const int64_t value = keys.count(key);
  if (value < 1 || value > 16384) detail::fail("{} is {}; it must be from 1 to 16384", key, value);
  return static_cast<int>(value);
}

double exact(const Keys&, DType) { return 0; }

Kernel transpose_kernel(const Keys& keys, const Target& target) {
  return samples::transpose(target, keys.type("dtype"),
                            {setting(keys, "tile_rows"), setting(keys, "tile_cols"), setting(keys, "band")});
}

Entry transpose() {
  const samples::TransposeConfig usual;
  return {.operation = {.name = "transpose",
                        .summary = "y[cols, rows] = x[rows, cols]^T",
                        .keys = {{"rows", "208", "rows: a multiple of 16 bytes"},
                                 {"cols", "336", "columns: a multiple of 16 bytes"},
                                 {"dtype", "bf16", "the elements' type"},
                                 {"tile_rows", std::to_string(usual.tile_rows), "a multiple of 64, and of 128 bytes"},
                                 {"tile_cols", std::to_string(usual.tile_cols), "a multiple of 128 bytes"},
                                 {"band", std::to_string(usual.band), "rows of tiles taken column by column"}},
                        .inputs = {"x"},
                        .infer = keys_from_shapes({{"x", {"rows", "cols"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              const int64_t rows = keys.count("rows");
                              const int64_t cols = keys.count("cols");
                              return TensorSpecs{{"x", Access::in, keys.type("dtype"), {rows, cols}},
                                                 {"y", Access::out, keys.type("dtype"), {cols, rows}}};
                            },
                        .calls = single_kernel(transpose_kernel, {"x", "y"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x")](const std::string&, int64_t index) {
              return x[index % x.shape[0] * x.shape[1] + index / x.shape[0]];
            };
          },
          .tolerance = exact,
          .bench_cases = {"rows=32768 cols=16384"}};
}

Kernel gather_kernel(const Keys& keys, const Target& target) {
  return samples::gather_rows(target, keys.type("dtype"),
                              {setting(keys, "tile_rows"), setting(keys, "tile_cols"), setting(keys, "warps")});
}

/// Every row once before any comes again, so that a benchmark reads all the bytes that it counts.
void shuffle_rows(const Keys& keys, HostTensors& inputs) {
  std::vector<int64_t> order(std::max<int64_t>(keys.count("rows"), 1));
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(order.size()));
  HostTensor& index = inputs.at("index");
  for (int64_t row = 0; row < index.size(); ++row) index.set(row, static_cast<double>(order[row % order.size()]));
}

Entry gather_rows() {
  const samples::GatherConfig usual;
  return {.operation = {.name = "gather_rows",
                        .summary = "y[count, cols] = x[index[count], cols]",
                        .keys = {{"rows", "100", "rows of x"},
                                 {"cols", "528", "columns: a multiple of 16 bytes"},
                                 {"count", "100", "rows of y"},
                                 {"dtype", "bf16", "the elements' type"},
                                 {"tile_rows", std::to_string(usual.tile_rows), "rows for each block"},
                                 {"tile_cols", std::to_string(usual.tile_cols), "columns for each block"},
                                 {"warps", std::to_string(usual.warps), "warps of each block: 1 to 4"}},
                        .inputs = {"x", "index"},
                        .infer = keys_from_shapes({{"x", {"rows", "cols"}}, {"index", {"count"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              const int64_t cols = keys.count("cols");
                              const int64_t count = keys.count("count");
                              return TensorSpecs{{"x", Access::in, keys.type("dtype"), {keys.count("rows"), cols}},
                                                 {"index", Access::in, i32, {count}},
                                                 {"y", Access::out, keys.type("dtype"), {count, cols}}};
                            },
                        .calls = single_kernel(gather_kernel, {"x", "index", "y"})},
          .shape_inputs = shuffle_rows,
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x"), &rows = inputs.at("index")](const std::string&, int64_t index) {
              const auto row = static_cast<int64_t>(rows[index / x.shape[1]]);
              return row >= 0 && row < x.shape[0] ? x[row * x.shape[1] + index % x.shape[1]] : 0;
            };
          },
          .tolerance = exact,
          .bench_cases = {"rows=131072 count=131072 cols=4096"}};
}

const Registration kTranspose(transpose), kGatherRows(gather_rows);

}  // namespace
}  // namespace heddle::tool
