#include <cmath>

#include "samples/samples.h"
#include "tools/heddle/cublas.h"

namespace heddle::tool {
namespace {

Kernel record_plain(const Keys& keys, const Target& target) {
  const auto number = [&](const char* key) { return static_cast<int>(std::min<int64_t>(keys.count(key), INT32_MAX)); };
  return samples::plain_gemm(target, keys.type("dtype"),
                             {.tile_n = number("tile_n"), .stages = number("stages"), .cluster = number("cluster")});
}

std::vector<Operation::TensorSpec> plain_tensors(const Keys& keys) {
  const int64_t m = keys.count("m");
  const int64_t n = keys.count("n");
  const int64_t k = keys.count("k");
  const DType type = keys.type("dtype");
  if (type != bf16 && type != f16) throw Error("plain_gemm takes dtype=bf16 or dtype=f16, not " + to_string(type));
  return {{"a", Access::in, type, {m, k}}, {"b", Access::in, type, {n, k}}, {"c", Access::out, type, {m, n}}};
}

/// Element (row, column) of one product of a batch, with its scales and bias.
double product(const HostTensors& inputs, int64_t batch, int64_t row, int64_t column) {
  const auto row_start = [&](const HostTensor& matrix, int64_t index) {
    const Shape& shape = matrix.shape;
    return shape.size() < 2 ? 0 : ((shape.size() == 3 ? batch * shape[1] : 0) + index) * shape.back();
  };
  const auto scale = [&](const char* name, int64_t index, int64_t block) {
    const auto found = inputs.find(name);
    if (found == inputs.end()) return 1.0;
    return found->second[found->second.shape.size() < 2 ? 0 : row_start(found->second, index) + block];
  };
  const HostTensor& a = inputs.at("a");
  const HostTensor& b = inputs.at("b");
  const int64_t k = a.shape.back();
  const int64_t left = row_start(a, row);
  const int64_t right = row_start(b, column);
  double sum = inputs.contains("bias") ? inputs.at("bias")[column] : 0;
  for (int64_t first = 0; first < k; first += 128) {
    double part = 0;
    for (int64_t step = first; step < std::min(k, first + 128); ++step) part += a[left + step] * b[right + step];
    sum += part * scale("a_scale", row, first / 128) * scale("b_scale", column / 128, first / 128);
  }
  return sum;
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  const std::string activation = keys.values.contains("activation") ? keys.text("activation") : "none";
  const int64_t n = keys.count("n") / (activation == "swiglu" ? 2 : 1);
  return [&inputs, activation, n, m = keys.count("m")](const std::string&, int64_t index) {
    const auto at = [&](int64_t column) { return product(inputs, index / n / m, index / n % m, column); };
    const double x = at(index % n);
    if (activation == "swiglu") return x / (1 + std::exp(-x)) * at(n + index % n);
    return activation == "gelu" ? x * std::erfc(-x / std::sqrt(2.0)) / 2 : x;
  };
}

double flops(const Keys& keys) {
  const bool is_batched = keys.values.contains("batch") && keys.text("batch") != "none";
  return 2 * keys.real("m") * keys.real("n") * keys.real("k") * (is_batched ? keys.real("batch") : 1);
}

/// The tensor cores cut their sums short at each step: to about 14 bits for fp8, and 24 otherwise.
double tolerance(const Keys& keys, DType output) {
  const double rounding = output == bf16 ? 0x1p-8 : (output == f16 ? 0x1p-11 : 1e-6);
  if (keys.type("dtype") != e4m3) return rounding + keys.real("k") * 1e-8;
  return rounding + 5e-4 + (keys.flag("fast_accumulation") ? keys.real("k") * 1e-6 : 0);
}

Peer cublas_peer(const Device& device, const Keys& keys) {
  if (keys.text("batch") != "none" || keys.text("bias") != "none" || keys.text("activation") != "none" ||
      keys.text("scales") == "block")
    return {};
  const DType output = library_operation("gemm").tensors(keys).back().type;
  return cublas(device, {keys.count("m"), keys.count("n"), keys.count("k"), keys.type("dtype"), output,
                         keys.flag("fast_accumulation")});
}

Entry gemm() {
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
  return {.operation = library_operation("gemm"),
          .reference = reference,
          .tolerance = tolerance,
          .flops = flops,
          .peer = cublas_peer,
          .bench_cases = cases};
}

Entry plain_gemm() {
  return {.operation = {.name = "plain_gemm",
                        .summary = "c[m, n] = a[m, k] * b[n, k]^T, in one short kernel",
                        .keys = {{"m", "256", "rows"},
                                 {"n", "256", "columns: a multiple of 8"},
                                 {"k", "256", "depth: a multiple of 8"},
                                 {"dtype", "bf16", "bf16 or f16"},
                                 {"tile_n", "256", "a tile's columns"},
                                 {"stages", "4", "of the pipeline"},
                                 {"cluster", "2", "blocks that share b"}},
                        .inputs = {"a", "b"},
                        .infer = keys_from_shapes({{"a", {"m", "k"}}, {"b", {"n", "k"}}}),
                        .tensors = plain_tensors,
                        .calls = single_kernel(record_plain, {"a", "b", "c"})},
          .reference = reference,
          .flops = flops,
          .peer =
              [](const Device& device, const Keys& keys) {
                return cublas(device, {keys.count("m"), keys.count("n"), keys.count("k"), keys.type("dtype"),
                                       keys.type("dtype")});
              },
          .bench_cases = {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192"}};
}

const Registration kGemm(gemm), kPlainGemm(plain_gemm);

}  // namespace
}  // namespace heddle::tool
