#include "samples/kernels/grouped_gemm.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

TensorSpecs tensors(const Keys& keys) {
  const DType type = keys.type("dtype");
  const auto [groups, m, n, k] = std::array{keys.count("groups"), keys.count("m"), keys.count("n"), keys.count("k")};
  return {{"a", Access::in, type, {m, k}},
          {"b", Access::in, type, {groups, n, k}},
          {"sizes", Access::in, i32, {groups}},
          {"c", Access::out, type, {m, n}}};
}

Kernel record_kernel(const Keys& keys, const Target& target) {
  return samples::grouped_gemm(target, keys.type("dtype"));
}

/// Cuts the m rows at random places.
void draw_sizes(const Keys& keys, HostTensors& inputs) {
  HostTensor& sizes = inputs.at("sizes");
  const int64_t m = keys.count("m");
  std::mt19937_64 random(m);
  std::vector<int64_t> cuts{0, m};
  while (std::ssize(cuts) <= sizes.size()) cuts.push_back(static_cast<int64_t>(random() % (m + 1)));
  std::ranges::sort(cuts);
  for (int64_t group = 0; group < sizes.size(); ++group) sizes.set(group, cuts[group + 1] - cuts[group]);
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  return [n = keys.count("n"), k = keys.count("k"), &a = inputs.at("a"), &b = inputs.at("b"),
          &sizes = inputs.at("sizes")](const std::string&, int64_t index) -> double {
    const int64_t row = index / n;
    for (int64_t group = 0, end = 0; group < sizes.size(); ++group) {
      end += std::max<int64_t>(sizes[group], 0);
      if (row >= end) continue;
      double sum = 0;
      for (int64_t depth = 0; depth < k; ++depth) sum += a[row * k + depth] * b[(group * n + index % n) * k + depth];
      return sum;
    }
    return NAN;  // A row of no group keeps its poison.
  };
}

Entry grouped_gemm() {
  return {.operation = {.name = "grouped_gemm",
                        .summary = "c[m, n] = a[m, k] * b[g, n, k]^T, for the sizes[g] rows of each group in turn",
                        .keys = {{"groups", "4", "groups of rows"},
                                 {"m", "300", "rows of all groups together"},
                                 {"n", "264", "columns: a multiple of 8"},
                                 {"k", "136", "the depth: a multiple of 8"},
                                 {"dtype", "bf16", "bf16 or f16"}},
                        .inputs = {"a", "b", "sizes"},
                        .infer = keys_from_shapes({{"a", {"m", "k"}}, {"b", {"groups", "n", "k"}}}),
                        .tensors = tensors,
                        .calls = single_kernel(record_kernel, {"a", "b", "sizes", "c"})},
          .shape_inputs = draw_sizes,
          .reference = reference,
          .flops = [](const Keys& keys) { return 2.0 * keys.count("m") * keys.count("n") * keys.count("k"); },
          .bench_cases = {"groups=8 m=16384 n=2048 k=4096"}};
}

const Registration kGroupedGemm(grouped_gemm);

}  // namespace
}  // namespace heddle::tool
