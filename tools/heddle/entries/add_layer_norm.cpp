#include "samples/kernels/add_layer_norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

TensorSpecs tensors(const Keys& keys) {
  const DType type = keys.type("dtype");
  const Shape matrix{keys.count("rows"), keys.count("cols")};
  return {{"x", Access::in, type, matrix},
          {"residual", Access::in_out, type, matrix},
          {"weight", Access::in, type, {matrix[1]}},
          {"bias", Access::in, type, {matrix[1]}},
          {"y", Access::out, type, matrix}};
}

Kernel record_kernel(const Keys& keys, const Target& target) {
  const DType type = keys.type("dtype");
  const int64_t cols = keys.count("cols");
  return samples::add_layer_norm(
      target, type, {.max_cols = std::max(int_key(keys, "cols"), 1), .aligned = cols * type.bytes() % 16 == 0});
}

std::vector<Call> calls(const Keys& keys, const Tensors& given, const Target& target) {
  std::vector<Call> made = single_kernel(record_kernel, {"x", "residual", "weight", "bias", "y"})(keys, given, target);
  if (keys.real("eps") < 0) throw Error("add_layer_norm: eps is " + keys.text("eps") + ", but must be 0 or more");
  made[0].arguments.emplace_back(keys.real("eps"));
  return made;
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  const int64_t cols = keys.count("cols");
  const auto sum = [&x = inputs.at("x"), &residual = inputs.at("residual")](int64_t index) {
    return decode(x.type, encode(x.type, x[index] + residual[index]));
  };
  return [=, &inputs, eps = keys.real("eps"), row = int64_t{-1}, mean = 0.0, variance = 0.0](const std::string& output,
                                                                                             int64_t index) mutable {
    if (output == "residual") return sum(index);
    if (row != index / cols) {
      row = index / cols;
      std::vector<double> line(cols);
      for (int64_t col = 0; col < cols; ++col) line[col] = sum(row * cols + col);
      mean = std::accumulate(line.begin(), line.end(), 0.0) / cols;
      variance = 0;
      for (const double element : line) variance += (element - mean) * (element - mean) / cols;
    }
    return (sum(index) - mean) / std::sqrt(variance + eps) * inputs.at("weight")[index % cols] +
           inputs.at("bias")[index % cols];
  };
}

Entry add_layer_norm() {
  return {.operation = {.name = "add_layer_norm",
                        .summary = "residual[rows, cols] += x; y = layer_norm(residual) * weight[cols] + bias[cols]",
                        .keys = {{"rows", "9", "rows"},
                                 {"cols", "1000", "columns, up to 16384"},
                                 {"dtype", "bf16", "bf16, f16 or f32"},
                                 {"eps", "1e-5", "added to the variance"}},
                        .inputs = {"x", "residual", "weight", "bias"},
                        .infer = keys_from_shapes({{"x", {"rows", "cols"}}}),
                        .tensors = tensors,
                        .calls = calls},
          .reference = reference,
          .bench_cases = {"rows=16384 cols=4096"}};
}

const Registration kAddLayerNorm(add_layer_norm);

}  // namespace
}  // namespace heddle::tool
