#include <cmath>

#include "samples/samples.h"
#include "tools/heddle/cublas.h"

namespace heddle::tool {
namespace {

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

double silu(double x) { return x / (1 + std::exp(-x)); }

Reference reference(const Keys& keys, const HostTensors& inputs) {
  const std::string activation = keys.values.contains("activation") ? keys.text("activation") : "none";
  const int64_t n = keys.count("n") / (activation == "swiglu" ? 2 : 1);
  return [&inputs, activation, n, m = keys.count("m")](const std::string&, int64_t index) {
    const auto at = [&](int64_t column) { return product(inputs, index / n / m, index / n % m, column); };
    const double x = at(index % n);
    if (activation == "swiglu") return silu(x) * at(n + index % n);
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
  const DType output = operation_named("gemm").tensors(keys).back().type;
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
  return {.operation = operation_named("gemm"),
          .reference = reference,
          .tolerance = tolerance,
          .flops = flops,
          .peer = cublas_peer,
          .bench_cases = cases};
}

TensorSpecs lesson_tensors(const Keys& keys) {
  const int64_t m = keys.count("m");
  const int64_t n = keys.count("n");
  const int64_t k = keys.count("k");
  const DType type = keys.type("dtype");
  if (type != bf16 && type != f16)
    throw Error("the lessons' GEMMs take dtype=bf16 or dtype=f16, not " + to_string(type));
  return {{"a", Access::in, type, {m, k}}, {"b", Access::in, type, {n, k}}, {"c", Access::out, type, {m, n}}};
}

/// What the lessons' GEMMs share: all but the kernel, and the keys that configure it.
Entry lesson_gemm(const std::string& name, const std::string& summary, const decltype(Operation::keys)& own_keys,
                  decltype(Operation::calls) calls) {
  Entry entry{.operation = {.name = name,
                            .summary = summary,
                            .keys = {{"m", "256", "rows"},
                                     {"n", "256", "columns: a multiple of 8"},
                                     {"k", "256", "depth: a multiple of 8"},
                                     {"dtype", "bf16", "bf16 or f16"}},
                            .inputs = {"a", "b"},
                            .infer = keys_from_shapes({{"a", {"m", "k"}}, {"b", {"n", "k"}}}),
                            .tensors = lesson_tensors,
                            .calls = std::move(calls)},
              .reference = reference,
              .flops = flops,
              .peer =
                  [](const Device& device, const Keys& keys) {
                    return cublas(device, {keys.count("m"), keys.count("n"), keys.count("k"), keys.type("dtype"),
                                           keys.type("dtype")});
                  },
              .bench_cases = {"m=4096 n=4096 k=4096"}};
  entry.operation.keys.insert(entry.operation.keys.end(), own_keys.begin(), own_keys.end());
  return entry;
}

decltype(Operation::keys) config_keys() {
  return {{"tile_n", "256", "a tile's columns"},
          {"stages", "4", "of the pipeline: 2 or more"},
          {"cluster", "2", "blocks that share b"},
          {"persistent", "1", "0 gives each tile a block of its own"}};
}

samples::GemmConfig config(const Keys& keys) {
  return {int_key(keys, "tile_n"), int_key(keys, "stages"), int_key(keys, "cluster"), keys.flag("persistent")};
}

Entry wgmma_gemm() {
  const auto record = [](const Keys& keys, const Target& target) {
    return samples::wgmma_gemm(target, keys.type("dtype"));
  };
  return lesson_gemm("wgmma_gemm", "c[m, n] = a[m, k] * b[n, k]^T, with nothing overlapped", {},
                     single_kernel(record, {"a", "b", "c"}));
}

Entry plain_gemm() {
  const auto record = [](const Keys& keys, const Target& target) {
    return samples::plain_gemm(target, keys.type("dtype"), config(keys));
  };
  Entry entry = lesson_gemm("plain_gemm", "c[m, n] = a[m, k] * b[n, k]^T, in one short kernel", config_keys(),
                            single_kernel(record, {"a", "b", "c"}));
  entry.bench_cases.emplace_back("m=8192 n=8192 k=8192");
  return entry;
}

Entry gemm_ladder() {
  const auto record = [](const Keys& keys, const Target& target) {
    return samples::gemm_ladder(target, keys.type("dtype"), int_key(keys, "step"));
  };
  const std::string last = std::to_string(samples::kLadderSteps);
  Entry entry = lesson_gemm("gemm_ladder", "the steps from wgmma_gemm to plain_gemm", {{"step", last, "1 to " + last}},
                            single_kernel(record, {"a", "b", "c"}));
  entry.bench_cases.clear();
  for (int step = 1; step <= samples::kLadderSteps; ++step)
    entry.bench_cases.push_back("m=4096 n=4096 k=4096 step=" + std::to_string(step));
  return entry;
}

Entry fused_gemm() {
  const auto record = [](const Keys& keys, const Target& target) {
    return samples::fused_gemm(target, keys.type("dtype"), config(keys));
  };
  Entry entry = lesson_gemm("fused_gemm", "c[m, n] = silu(a[m, k] * b[n, k]^T + bias[n])", config_keys(),
                            single_kernel(record, {"a", "b", "bias", "c"}));
  entry.operation.inputs.emplace_back("bias");
  entry.operation.tensors = [](const Keys& keys) {
    TensorSpecs tensors = lesson_tensors(keys);
    tensors.insert(tensors.end() - 1, {"bias", Access::in, keys.type("dtype"), {keys.count("n")}});
    return tensors;
  };
  entry.reference = [](const Keys& keys, const HostTensors& inputs) -> Reference {
    return [biased = reference(keys, inputs)](const std::string& output, int64_t index) {
      return silu(biased(output, index));
    };
  };
  entry.peer = nullptr;  // cuBLAS has no such epilogue.
  return entry;
}

const Registration kGemm(gemm), kWgmmaGemm(wgmma_gemm), kPlainGemm(plain_gemm), kGemmLadder(gemm_ladder),
    kFusedGemm(fused_gemm);

}  // namespace
}  // namespace heddle::tool
