// What the launcher checks and times gemm and its gradient by.

#include <cmath>
#include <numbers>

#include "src/kernels/gemm/launch.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

int64_t batch_of(const Keys& keys) { return keys.text("batch", "none") == "none" ? 1 : keys.count("batch"); }

/// Element (row, column) of the product, with its scales and bias. Rows count on through the batch.
double product(const HostTensors& inputs, int64_t m, int64_t row, int64_t column, double alpha) {
  const HostTensor& a = inputs.at("a");
  const HostTensor& b = inputs.at("b");
  const int64_t k = a.shape.back();
  const int64_t blocks = divide_up(k, 128);
  const int64_t n = b.shape[b.shape.size() - 2];
  const int64_t b_batch = b.shape.size() > 2 ? row / m : 0;
  const auto scale = [&](int64_t block) {
    if (!inputs.contains("a_scale")) return 1.0;
    const HostTensor& of_a = inputs.at("a_scale");
    const HostTensor& of_b = inputs.at("b_scale");
    if (of_b.shape.size() < 2) return of_a[0] * of_b[0];
    return of_a[row * blocks + block] * of_b[(b_batch * divide_up(n, 128) + column / 128) * blocks + block];
  };
  const int64_t left = row * k;
  const int64_t right = (b_batch * n + column) * k;
  double sum = 0;
  for (int64_t first = 0; first < k; first += 128) {
    double part = 0;
    for (int64_t step = first; step < std::min(k, first + 128); ++step) part += a[left + step] * b[right + step];
    sum += part * scale(first / 128);
  }
  const auto element = [&](const char* name, int64_t index, double absent) {
    return inputs.contains(name) ? inputs.at(name)[index] : absent;
  };
  return alpha * sum * element("row_scale", row, 1) * element("column_scale", column, 1) + element("bias", column, 0);
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  const std::string activation = keys.text("activation", "none");
  const int64_t n = keys.count("n") / (activation == "swiglu" ? 2 : 1);
  return [&inputs, activation, n, m = keys.count("m"), alpha = keys.real("alpha", 1), beta = keys.real("beta", 1)](
             const std::string&, int64_t index) {
    const auto at = [&](int64_t column) { return product(inputs, m, index / n, column, alpha); };
    const double result = activate(activation, at(index % n)) * (activation == "swiglu" ? at(n + index % n) : 1);
    return inputs.contains("residual") && beta != 0 ? result + beta * inputs.at("residual")[index] : result;
  };
}

Reference backward_reference(const Keys& keys, const HostTensors& inputs) {
  return [&a = inputs.at("a"), &b = inputs.at("b"), &dc = inputs.at("dc"), batch = batch_of(keys), m = keys.count("m"),
          n = keys.count("n"), k = keys.count("k")](const std::string& output, int64_t index) {
    double sum = 0;
    if (output == "dbias") {
      for (int64_t row = 0; row < batch * m; ++row) sum += dc[row * n + index];
    } else if (const int64_t row = index / k; output == "da") {
      for (int64_t column = 0; column < n; ++column)
        sum += dc[row * n + column] * b[(row / m * n + column) * k + index % k];
    } else {
      for (int64_t at = row / n * m; at < (row / n + 1) * m; ++at) sum += dc[at * n + row % n] * a[at * k + index % k];
    }
    return sum;
  };
}

double flops(const Keys& keys) {
  return 2 * keys.real("m") * keys.real("n") * keys.real("k") * static_cast<double>(batch_of(keys));
}

double rounding(DType output) { return output == bf16 ? 0x1p-8 : (output == f16 ? 0x1p-11 : 1e-6); }

std::vector<std::string> bench_cases() {
  const std::vector<std::string> large{"m=1024 n=1024 k=1024", "m=2048 n=2048 k=2048",  "m=4096 n=4096 k=4096",
                                       "m=8192 n=8192 k=8192", "m=4096 n=14336 k=4096", "m=4096 n=4096 k=14336",
                                       "m=8192 n=6144 k=4096"};
  std::vector<std::string> cases = large;
  cases.insert(cases.end(), {"m=8192 n=8192 k=512", "m=4000 n=4104 k=4040", "m=512 n=4096 k=4096",
                             "m=128 n=14336 k=4096", "m=16 n=4096 k=14336"});
  for (const char* accumulation : {"0", "1"}) {
    for (const std::string& sizes : large)
      cases.push_back(sizes + " dtype=e4m3 scales=tensor fast_accumulation=" + accumulation);
  }
  return cases;
}

}  // namespace

double activate(const std::string& activation, double x) {
  if (activation == "gelu") return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == "gelu_tanh")
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  if (activation == "relu") return std::max(x, 0.0);
  return activation == "none" ? x : x / (1 + std::exp(-x));
}

// The tensor cores cut their sums short at each step: to about 14 bits for fp8, and 24 otherwise.
double gemm_tolerance(const Keys& keys, DType output) {
  const DType type = keys.type("dtype");
  if (output == i32) return 0;
  if (type == f32) return rounding(output) + 1e-3;
  if (type != e4m3 && type != e5m2) return rounding(output) + keys.real("k") * 1e-8;
  return rounding(output) + 5e-4 + (keys.flag("fast_accumulation", false) ? keys.real("k") * 1e-6 : 0);
}

OperationOptions gemm_options() {
  return {.summary = "c[m, n] = a[m, k] * b[n, k]^T",
          .reference = reference,
          .tolerance = gemm_tolerance,
          .flops = flops,
          .bench_cases = bench_cases(),
          .races_cublas = true,
          .gradient = "gemm_backward",
          .autocast = Autocast::lower_precision,
          .single_launch = {{{"temporaries", "0"}}}};
}

OperationOptions gemm_backward_options() {
  return {.summary = "the gradients of gemm: da[m, k] = dc * b, db[n, k] = dc^T * a, and dbias[n]",
          .reference = backward_reference,
          .tolerance =
              [](const Keys& keys, DType output) {
                return rounding(output) +
                       (keys.real("m") * static_cast<double>(batch_of(keys)) + keys.real("n")) * 1e-8;
              },
          .flops = [](const Keys& keys) { return 2 * flops(keys); },
          .bench_cases = {"m=4096 n=4096 k=4096"}};
}

}  // namespace heddle::kernels
