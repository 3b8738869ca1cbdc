// What the launcher checks and times softmax, cross_entropy and their gradients by.

#include <cmath>
#include <random>

#include "src/kernels/rows/declaration.h"
#include "src/kernels/support.h"

namespace heddle::kernels {
namespace {

/// Of each row.
auto log_sum_exp(const HostTensor& x) {
  return memoized([&x, cols = x.shape.back()](int64_t row) {
    double row_max = -HUGE_VAL;
    for (int64_t col = 0; col < cols; ++col) row_max = std::max(row_max, x[row * cols + col]);
    double sum = 0;
    for (int64_t col = 0; col < cols; ++col) sum += std::exp(x[row * cols + col] - row_max);
    return row_max + std::log(sum);
  });
}

void draw_labels(const Keys& keys, HostTensors& inputs) {
  HostTensor& labels = inputs.at("labels");
  const int64_t cols = keys.count("cols");
  std::mt19937_64 random(cols);
  for (int64_t row = 0; row < labels.size(); ++row) {
    const bool is_ignored = cols == 0 || row % 16 == 15;
    labels.set(row, static_cast<double>(is_ignored ? kIgnoredLabel : static_cast<int64_t>(random() % cols)));
  }
}

Reference softmax_reference(const Keys& /*keys*/, const HostTensors& inputs) {
  const HostTensor& x = inputs.at("x");
  return [&x, total = log_sum_exp(x)](const std::string&, int64_t index) {
    return std::exp(x[index] - total(index / x.shape.back()));
  };
}

Reference softmax_backward_reference(const Keys& /*keys*/, const HostTensors& inputs) {
  const HostTensor& y = inputs.at("y");
  const HostTensor& dy = inputs.at("dy");
  const int64_t cols = y.shape.back();
  const auto products = memoized([&y, &dy, cols](int64_t row) {
    double sum = 0;
    for (int64_t index = row * cols; index < (row + 1) * cols; ++index) sum += y[index] * dy[index];
    return sum;
  });
  return [=, &y, &dy](const std::string&, int64_t index) { return y[index] * (dy[index] - products(index / cols)); };
}

/// Small enough that dy does not vanish beside the sum of products, nor the result overflow f16.
void scale_to_probabilities(const Keys& keys, HostTensors& inputs) {
  inputs.at("y").fill_random(1, 1 / std::sqrt(static_cast<double>(keys.count("cols")) + 1));
}

Reference cross_entropy_reference(const Keys& /*keys*/, const HostTensors& inputs) {
  const HostTensor& x = inputs.at("logits");
  return [&x, &labels = inputs.at("labels"), total = log_sum_exp(x)](const std::string&, int64_t row) -> double {
    const auto label = static_cast<int64_t>(labels[row]);
    const int64_t cols = x.shape.back();
    if (label < 0 || label >= cols) return label == kIgnoredLabel ? 0 : NAN;
    return total(row) - x[row * cols + label];
  };
}

Reference cross_entropy_backward_reference(const Keys& /*keys*/, const HostTensors& inputs) {
  const HostTensor& x = inputs.at("logits");
  return [&x, &labels = inputs.at("labels"), &dloss = inputs.at("dloss"), total = log_sum_exp(x)](
             const std::string&, int64_t index) -> double {
    const int64_t cols = x.shape.back();
    const int64_t row = index / cols;
    const auto label = static_cast<int64_t>(labels[row]);
    if (label < 0 || label >= cols) return label == kIgnoredLabel ? 0 : NAN;
    return (std::exp(x[index] - total(row)) - (index % cols == label ? 1 : 0)) * dloss[row];
  };
}

}  // namespace

OperationOptions softmax_options() {
  return {.summary = "y[rows, cols] = softmax(x), along each row",
          .reference = softmax_reference,
          .bench_cases = row_cases(),
          .gradient = "softmax_backward",
          .autocast = Autocast::full_precision};
}

OperationOptions softmax_backward_options() {
  return {.summary = "the gradient of softmax: dx[rows, cols] = y * (dy - sum(y * dy)), along each row",
          .reference = softmax_backward_reference,
          .shape_inputs = scale_to_probabilities,
          .bench_cases = row_cases()};
}

OperationOptions cross_entropy_options() {
  return {.summary = "loss[rows] = -log(softmax(logits[rows, cols])[labels[rows]]); a label of -100 gives 0",
          .reference = cross_entropy_reference,
          .shape_inputs = draw_labels,
          .bench_cases = row_cases(),
          .gradient = "cross_entropy_backward"};
}

OperationOptions cross_entropy_backward_options() {
  return {.summary = "the gradient of cross_entropy: dlogits[rows, cols] = (softmax(logits) - one_hot(labels)) * dloss",
          .reference = cross_entropy_backward_reference,
          .shape_inputs = draw_labels,
          .bench_cases = row_cases()};
}

}  // namespace heddle::kernels
