#include "samples/kernels/add_layer_norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "samples/export_support.h"

namespace samples {
namespace {

void define_add_layer_norm(hd::OperationSignature& op) {
  const hd::SizeExpr rows = op.dim("rows", {.fallback = "9", .help = "rows: any leading dimensions", .leading = true});
  const hd::SizeExpr cols = op.dim("cols", {"1000", "columns, up to 16384"});
  const hd::DType type = op.type_key("dtype", hd::bf16, {.help = "bf16, f16 or f32", .type_of = "x"});
  const hd::TensorExpr x = op.input("x", type, {rows, cols});
  const hd::TensorExpr residual = op.in_out("residual", type, {rows, cols});
  const hd::TensorExpr weight = op.input("weight", type, {cols});
  const hd::TensorExpr bias = op.input("bias", type, {cols});
  const hd::TensorExpr y = op.output("y", type, {rows, cols}, {.in_place_of = {"x"}});
  const hd::ScalarExpr eps =
      op.scalar("eps", hd::f32, {.fallback = "1e-5", .help = "added to the variance", .least = 0});
  op.on_call([&] {
    const AddLayerNormConfig config{.max_cols = static_cast<int>(op.value(hd::min(hd::max(cols, 1), INT32_MAX))),
                                    .aligned = op.value(cols * type.bytes() % 16 == 0) != 0};
    op.launch({add_layer_norm, type, config}, x, residual, weight, bias, y, eps);
  });
}

hd::Reference reference(const hd::Keys& keys, const hd::HostTensors& inputs) {
  const int64_t cols = keys.count("cols");
  const auto sum = [&x = inputs.at("x"), &residual = inputs.at("residual")](int64_t index) {
    return hd::decode(x.type, hd::encode(x.type, x[index] + residual[index]));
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

const hd::Export kAddLayerNorm(
    "add_layer_norm", define_add_layer_norm,
    {.summary = "residual[rows, cols] += x; y = layer_norm(residual) * weight[cols] + bias[cols]",
     .reference = reference,
     .bench_cases = {"rows=16384 cols=4096"}});

}  // namespace
}  // namespace samples
