#pragma once

// A sweep, as `gemm_sweep` prints it and `gemm_fit` reads it. Its lines are
//
//   card GB/S CLUSTERS... NAME    the target's `memory_gb_per_second` and its 8 `resident_clusters`
//   case KIND M N K PEER          PEER is cuBLAS's microseconds, or 0
//   CONFIG MICROSECONDS           for the case above it

#include <algorithm>
#include <string>
#include <vector>

#include "src/kernels/gemm/chooser.h"

namespace heddle::gemm_model {

struct Kind {
  std::string name;
  /// The keys of gemm, and the form that they give for aligned tensors.
  std::vector<std::string> keys;
  kernels::GemmForm form;
};

inline const std::vector<Kind>& kinds() {
  using enum kernels::Storage;
  using enum kernels::Scaling;
  static const std::vector<Kind> kKinds{
      {"bf16", {}, {.has_whole_vectors = true}},
      {"bias", {"bias=bf16"}, {.bias = bf16, .has_aligned_extras = true}},
      {"gelu",
       {"bias=bf16", "activation=gelu_tanh"},
       {.bias = bf16, .activation = Activation::gelu_tanh, .has_aligned_extras = true}},
      {"residual", {"residual=bf16"}, {.residual = bf16, .has_aligned_extras = true}},
      {"b_transposed", {}, {.b = rows_inner}},
      {"both_transposed", {}, {.a = rows_inner, .b = rows_inner}},
      {"e4m3", {"dtype=e4m3", "scales=tensor"}, {.input = e4m3, .scaling = per_tensor, .promotes = true}},
      {"e4m3_fast", {"dtype=e4m3", "scales=tensor", "fast_accumulation=1"}, {.input = e4m3, .scaling = per_tensor}},
      {"e4m3_block", {"dtype=e4m3", "scales=block"}, {.input = e4m3, .scaling = per_block, .promotes = true}}};
  return kKinds;
}

/// A large product gets fewer configs, in turns that are long enough to meet the card's power limit.
inline bool is_large(const kernels::GemmForm& form, const kernels::GemmSizes& sizes) {
  return static_cast<double>(sizes.m * sizes.n * sizes.k * form.input.bytes()) >= 2.5e10;
}

inline const Kind& kind_named(const std::string& name) {
  const auto found = std::ranges::find(kinds(), name, &Kind::name);
  if (found == kinds().end()) throw Error("there is no kind of GEMM named '" + name + "'");
  return *found;
}

}  // namespace heddle::gemm_model
