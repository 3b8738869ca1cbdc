#pragma once

// What the tests of gemm share.

#include "heddle/kernels/gemm.h"
#include "tests/support/testing.h"

namespace heddle::testing {

/// Small whole numbers make every sum exact, in any order.
struct Product {
  int64_t m, n, k;
  DType type = bf16;
  Numbers a = random_integers(m * k, -3, 3, 1), b = random_integers(n * k, -3, 3, 2);
  Numbers exact = host_gemm(a, b, m, n, k);
  Buffer a_buffer = device().upload(type, {m, k}, a), b_buffer = device().upload(type, {n, k}, b);

  /// As one kernel. Two SMs make each block take several tiles.
  Numbers run(const Tensor& left, const Tensor& right, const GemmOptions& options, DType output = f32) const {
    const Buffer c = poisoned(output, {m, options.activation == Activation::swiglu ? n / 2 : n});
    const Call call = gemm_call(device().target(), left, right, c, options);
    const Kernel recorded = call.record();
    const std::vector<std::string> warnings = compile(recorded).report.warnings;
    CAPTURE(warnings);
    CHECK(warnings.empty());
    launch(recorded, call.launch_arguments(), {.max_sms = 2});
    return c.read();
  }
  Numbers run(const GemmOptions& options = {}, DType output = f32) const {
    return run(a_buffer, b_buffer, options, output);
  }
  /// As the operation, which may launch several.
  Numbers call(const GemmOptions& options = {}, DType output = f32) const {
    const Buffer c = poisoned(output, {m, n});
    gemm(device(), {}, a_buffer, b_buffer, c, options);
    return c.read();
  }
};

inline GemmOptions with(const std::string& config) {
  return config == "auto" ? GemmOptions() : GemmOptions{.config = parse_gemm_config(config)};
}

using Configs = std::vector<std::string>;

/// Those for the matrix unit that the device uses for a type. tcgen05 takes no config.
inline Configs configs(const Configs& for_wgmma, const Configs& for_mma_sync, DType type = bf16) {
  const Target& target = device().target();
  if (target.has(Feature::wgmma)) return for_wgmma;
  return target.has(Feature::tcgen05) && type.bits() == 16 ? Configs{"auto"} : for_mma_sync;
}

}  // namespace heddle::testing
