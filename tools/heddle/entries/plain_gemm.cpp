#include "samples/samples.h"
#include "tools/heddle/cublas.h"

namespace heddle::tool {
namespace {

Kernel record_gemm(const Keys& keys, const Target& target) {
  const auto number = [&](const char* key) { return static_cast<int>(std::min<int64_t>(keys.count(key), INT32_MAX)); };
  return samples::plain_gemm(target, keys.type("dtype"),
                             {.tile_n = number("tile_n"), .stages = number("stages"), .cluster = number("cluster")});
}

std::vector<Operation::TensorSpec> tensors(const Keys& keys) {
  const int64_t m = keys.count("m");
  const int64_t n = keys.count("n");
  const int64_t k = keys.count("k");
  const DType type = keys.type("dtype");
  if (type != bf16 && type != f16) throw Error("plain_gemm takes dtype=bf16 or dtype=f16, not " + to_string(type));
  return {{"a", Access::in, type, {m, k}}, {"b", Access::in, type, {n, k}}, {"c", Access::out, type, {m, n}}};
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  return [&a = inputs.at("a"), &b = inputs.at("b"), n = keys.count("n"), k = keys.count("k")](const std::string&,
                                                                                              int64_t index) {
    double sum = 0;
    for (int64_t step = 0; step < k; ++step) sum += a[index / n * k + step] * b[index % n * k + step];
    return sum;
  };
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
                        .tensors = tensors,
                        .calls = single_kernel(record_gemm, {"a", "b", "c"})},
          .reference = reference,
          .flops = [](const Keys& keys) { return 2 * keys.real("m") * keys.real("n") * keys.real("k"); },
          .peer =
              [](const Device& device, const Keys& keys) {
                return cublas(device, {keys.count("m"), keys.count("n"), keys.count("k"), keys.type("dtype"),
                                       keys.type("dtype")});
              },
          .bench_cases = {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192"}};
}

const Registration kPlainGemm(plain_gemm);

}  // namespace
}  // namespace heddle::tool
