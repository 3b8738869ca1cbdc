#include "runtime/support.h"
#include "samples/kernels/all_gather_gemm.h"
#include "samples/kernels/all_reduce.h"
#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

int devices(const Keys& keys) {
  const int64_t count = keys.count("devices");
  if (count < 1 || count > Peers::kMaxDevices)
    detail::fail("devices is {}; it must be from 1 to {}", count, Peers::kMaxDevices);
  return static_cast<int>(count);
}

/// Compiling has no signals to give, and needs none.
decltype(Operation::calls) with_signals(std::function<Kernel(const Keys&, const Target&)> record,
                                        std::vector<std::string> names) {
  names.emplace_back("signals");
  return [calls = single_kernel(std::move(record), names)](const Keys& keys, Tensors tensors, const Target& target) {
    tensors.try_emplace("signals");
    return calls(keys, tensors, target);
  };
}

Kernel record_all_reduce(const Keys& keys, const Target& target) {
  return samples::all_reduce(target, keys.type("dtype"), {devices(keys), keys.flag("multicast")});
}

Entry all_reduce() {
  return {.operation = {.name = "all_reduce",
                        .summary = "x[devices, n]: each device's row becomes the sum of them all",
                        .keys = {{"devices", "2", "simulated devices, or processes"},
                                 {"n", "40000", "elements: a multiple of 16 bytes"},
                                 {"dtype", "bf16", "bf16, f16 or f32"},
                                 {"multicast", "0", "1 stores to all devices at once"}},
                        .inputs = {"x"},
                        .infer = keys_from_shapes({{"x", {"devices", "n"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              return TensorSpecs{
                                  {"x", Access::in_out, keys.type("dtype"), {devices(keys), keys.count("n")}}};
                            },
                        .calls = with_signals(record_all_reduce, {"x"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x")](const std::string&, int64_t index) {
              double sum = 0;
              for (int64_t device = 0; device < x.shape[0]; ++device)
                sum += x[device * x.shape[1] + index % x.shape[1]];
              return sum;
            };
          },
          .spans_devices = true};
}

Kernel record_all_gather_gemm(const Keys& keys, const Target& target) {
  return samples::all_gather_gemm(target, keys.type("dtype"), devices(keys));
}

TensorSpecs all_gather_gemm_tensors(const Keys& keys) {
  const int64_t count = devices(keys);
  const int64_t m = keys.count("m");
  const int64_t n = keys.count("n");
  const int64_t k = keys.count("k");
  const DType type = keys.type("dtype");
  if (type != bf16 && type != f16) detail::fail("all_gather_gemm takes dtype=bf16 or dtype=f16, not {}", type);
  return {{"a", Access::in, type, {count, m, k}},
          {"b", Access::in, type, {count, n, k}},
          {"c", Access::out, type, {count, count, m, n}}};
}

Entry all_gather_gemm() {
  return {.operation = {.name = "all_gather_gemm",
                        .summary = "c[i, j] = a[j][m, k] * b[i][n, k]^T, where device i holds a[i], b[i] and c[i]",
                        .keys = {{"devices", "2", "simulated devices, or processes: up to 8"},
                                 {"m", "200", "rows on each device"},
                                 {"n", "136", "columns on each device: a multiple of 8"},
                                 {"k", "264", "depth: a multiple of 8"},
                                 {"dtype", "bf16", "bf16 or f16"}},
                        .inputs = {"a", "b"},
                        .infer = keys_from_shapes({{"a", {"devices", "m", "k"}}, {"b", {"devices", "n", "k"}}}),
                        .tensors = all_gather_gemm_tensors,
                        .calls = with_signals(record_all_gather_gemm, {"a", "b", "c"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&a = inputs.at("a"), &b = inputs.at("b")](const std::string&, int64_t index) {
              const int64_t rows = a.shape[0] * a.shape[1];
              const int64_t n = b.shape[1];
              const int64_t k = b.shape[2];
              const int64_t column = index / n / rows * n + index % n;
              double sum = 0;
              for (int64_t step = 0; step < k; ++step) sum += a[index / n % rows * k + step] * b[column * k + step];
              return sum;
            };
          },
          .spans_devices = true};
}

const Registration kAllReduce(all_reduce), kAllGatherGemm(all_gather_gemm);

}  // namespace
}  // namespace heddle::tool
