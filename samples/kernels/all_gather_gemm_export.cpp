// To the launcher, the first dimension of each tensor is the device.

#include "samples/export_support.h"
#include "samples/kernels/all_gather_gemm.h"

namespace samples {
namespace {

hd::Reference gathered_product(const hd::Keys&, const hd::HostTensors& inputs) {
  return [&a = inputs.at("a"), &b = inputs.at("b")](const std::string&, int64_t index) {
    const int64_t rows = a.shape[0] * a.shape[1];
    const int64_t n = b.shape[1];
    const int64_t k = b.shape[2];
    const int64_t column = index / n / rows * n + index % n;
    double sum = 0;
    for (int64_t step = 0; step < k; ++step) sum += a[index / n % rows * k + step] * b[column * k + step];
    return sum;
  };
}

const hd::Export kAllGatherGemm(
    "all_gather_gemm",
    [](const hd::Target& target, const hd::Keys& keys) {
      return all_gather_gemm(target, half_type(keys), device_count(keys));
    },
    {.summary = "c[i, j] = a[j][m, k] * b[i][n, k]^T, where device i holds a[i], b[i] and c[i]",
     .keys = {{"devices", "2", "simulated devices, or processes: up to 8"},
              {"m", "200", "rows on each device"},
              {"n", "136", "columns on each device: a multiple of 8"},
              {"k", "264", "depth: a multiple of 8"},
              {"dtype", "bf16", "bf16 or f16"},
              {"blocks", "132", "rows of signals; a run has one for each SM"}},
     .reference = gathered_product});

}  // namespace
}  // namespace samples
