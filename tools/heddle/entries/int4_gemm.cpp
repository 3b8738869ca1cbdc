#include "samples/kernels/int4_gemm.h"

#include <algorithm>
#include <random>

#include "runtime/support.h"
#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

using samples::kInt4Group;

/// safetensors has no 4-bit integers, so the weights come as bytes: two in each, the first in the low bits.
TensorSpecs tensors(const Keys& keys) {
  const DType type = keys.type("dtype");
  const auto [m, n, k] = std::array{keys.count("m"), keys.count("n"), keys.count("k")};
  if (k % kInt4Group != 0) detail::fail("k is {}; it must be a multiple of {}", k, kInt4Group);
  return {{"a", Access::in, type, {m, k}},
          {"w", Access::in, u8, {n, k / 2}},
          {"scales", Access::in, type, {n, k / kInt4Group}},
          {"c", Access::out, type, {m, n}}};
}

Kernel record_kernel(const Keys& keys, const Target& target) {
  const auto tile_m = static_cast<int>(std::clamp<int64_t>(detail::divide_up(keys.count("m"), 8) * 8, 8, 128));
  return samples::int4_gemm(target, keys.type("dtype"), {.tile_m = tile_m});
}

std::vector<Call> calls(const Keys& keys, Tensors given, const Target& target) {
  Tensor& w = given.at("w");
  w = Tensor(w.data, i4, {w.extents[0], 2 * w.extents[1]}, {2 * w.strides[0], 1}, w.device);
  return single_kernel(record_kernel, {"a", "w", "scales", "c"})(keys, given, target);
}

void draw_weights(const Keys&, HostTensors& inputs) {
  std::vector<uint8_t>& bytes = inputs.at("w").bytes;
  std::ranges::generate(bytes, std::minstd_rand(bytes.size()));
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  return [n = keys.count("n"), k = keys.count("k"), &a = inputs.at("a"), &w = inputs.at("w"),
          &scales = inputs.at("scales")](const std::string&, int64_t index) {
    double sum = 0;
    for (int64_t depth = 0; depth < k; ++depth) {
      const int64_t at = index % n * k + depth;
      const int field = w.bytes[at / 2] >> (at % 2 * 4) & 15;
      sum += a[index / n * k + depth] * (field < 8 ? field : field - 16) * scales[at / kInt4Group];
    }
    return sum;
  };
}

Entry int4_gemm() {
  return {.operation = {.name = "int4_gemm",
                        .summary = "c[m, n] = a[m, k] * (w * scales[n, k / 128])^T; u8 w[n, k / 2] holds pairs of i4",
                        .keys = {{"m", "20", "rows of a"},
                                 {"n", "200", "rows of w: a multiple of 8"},
                                 {"k", "640", "the depth: a multiple of 128"},
                                 {"dtype", "bf16", "bf16 or f16"}},
                        .inputs = {"a", "w", "scales"},
                        .infer =
                            [](const Tensors& inputs) {
                              Keys keys = keys_from_shapes({{"a", {"m", "k"}}, {"w", {"n", "k / 2"}}})(inputs);
                              keys.values.erase("k / 2");
                              return keys;
                            },
                        .tensors = tensors,
                        .calls = calls},
          .shape_inputs = draw_weights,
          .reference = reference,
          .bench_cases = {"m=16 n=28672 k=8192"}};
}

const Registration kInt4Gemm(int4_gemm);

}  // namespace
}  // namespace heddle::tool
