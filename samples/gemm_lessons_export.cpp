#include <cmath>

#include "samples/export_support.h"
#include "samples/samples.h"

namespace samples {
namespace {

using KeyList = std::vector<hd::Operation::Key>;

/// The library's gemm has the same tensors, a bias among them.
hd::Reference product(const hd::Keys& keys, const hd::HostTensors& inputs) {
  return hd::operation_named("gemm").options().reference(keys, inputs);
}

/// What the lessons' GEMMs share: all but the kernel, and the keys that configure it.
hd::OperationOptions gemm_options(const std::string& summary, const KeyList& own_keys,
                                  const std::vector<std::string>& bench_cases = {"m=4096 n=4096 k=4096"}) {
  KeyList keys{{"m", "256", "rows"},
               {"n", "256", "columns: a multiple of 8"},
               {"k", "256", "depth: a multiple of 8"},
               {"dtype", "bf16", "bf16 or f16"}};
  keys.insert(keys.end(), own_keys.begin(), own_keys.end());
  return {.summary = summary,
          .keys = keys,
          .reference = product,
          .flops = [](const hd::Keys& sizes) { return 2 * sizes.real("m") * sizes.real("n") * sizes.real("k"); },
          .bench_cases = bench_cases,
          .races_cublas = true};
}

KeyList config_keys() {
  return {{"tile_n", "256", "a tile's columns"},
          {"stages", "4", "of the pipeline: 2 or more"},
          {"cluster", "2", "blocks that share b"},
          {"persistent", "1", "0 gives each tile a block of its own"}};
}

GemmConfig config(const hd::Keys& keys) {
  return {int_key(keys, "tile_n"), int_key(keys, "stages"), int_key(keys, "cluster"), keys.flag("persistent")};
}

hd::OperationOptions ladder_options() {
  std::vector<std::string> cases;
  for (int step = 1; step <= kLadderSteps; ++step) cases.push_back("m=4096 n=4096 k=4096 step=" + std::to_string(step));
  const std::string last = std::to_string(kLadderSteps);
  return gemm_options("the steps from wgmma_gemm to plain_gemm", {{"step", last, "1 to " + last}}, cases);
}

hd::OperationOptions fused_options() {
  hd::OperationOptions options = gemm_options("c[m, n] = silu(a[m, k] * b[n, k]^T + bias[n])", config_keys());
  options.reference = [](const hd::Keys& keys, const hd::HostTensors& inputs) -> hd::Reference {
    return [biased = product(keys, inputs)](const std::string& output, int64_t index) {
      const double x = biased(output, index);
      return x / (1 + std::exp(-x));
    };
  };
  options.races_cublas = false;  // cuBLAS has no such epilogue.
  return options;
}

hd::OperationOptions portable_options() {
  hd::OperationOptions options = gemm_options("c[m, n] = max(a[m, k] * b[n, k]^T, 0)^2, from the building blocks", {},
                                              {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192"});
  options.reference = [](const hd::Keys& keys, const hd::HostTensors& inputs) -> hd::Reference {
    return [plain = product(keys, inputs)](const std::string& output, int64_t index) {
      return std::pow(std::max(plain(output, index), 0.0), 2);
    };
  };
  return options;
}

const hd::Export kWgmmaGemm(
    "wgmma_gemm", [](const hd::Target& target, const hd::Keys& keys) { return wgmma_gemm(target, half_type(keys)); },
    gemm_options("c[m, n] = a[m, k] * b[n, k]^T, with nothing overlapped", {}));

const hd::Export kPlainGemm(
    "plain_gemm",
    [](const hd::Target& target, const hd::Keys& keys) { return plain_gemm(target, half_type(keys), config(keys)); },
    gemm_options("c[m, n] = a[m, k] * b[n, k]^T, in one short kernel", config_keys(),
                 {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192"}));

const hd::Export kGemmLadder(
    "gemm_ladder",
    [](const hd::Target& target, const hd::Keys& keys) {
      return gemm_ladder(target, half_type(keys), int_key(keys, "step"));
    },
    ladder_options());

const hd::Export kFusedGemm(
    "fused_gemm",
    [](const hd::Target& target, const hd::Keys& keys) { return fused_gemm(target, half_type(keys), config(keys)); },
    fused_options());

const hd::Export kPortableGemm(
    "portable_gemm",
    [](const hd::Target& target, const hd::Keys& keys) { return portable_gemm(target, half_type(keys)); },
    portable_options());

}  // namespace
}  // namespace samples
