#pragma once

// What the library's kernels share on the host.

#include <string>

#include "heddle/runtime.h"

namespace heddle::kernels {

inline constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }

/// "bf16[128, 64]".
inline std::string describe(const Tensor& tensor) { return to_string(tensor.type) + to_string(tensor.shape()); }

/// Whether dimension `inner` has stride 1, and the address and all other strides are multiples of 16 bytes.
inline bool has_aligned_rows(const Tensor& tensor, int inner) {
  bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.extents[dim] > 1)
      aligned &= dim == inner ? tensor.strides[dim] == 1 : tensor.strides[dim] * tensor.type.bits() % 128 == 0;
  }
  return aligned || tensor.size() == 0;
}

/// Throws unless the target is Hopper.
inline void require_hopper(const std::string& operation, const Target& target) {
  if (target.arch != Arch::sm_90a)
    throw Error(operation + " has no form for " + to_string(target.arch) + "; it needs sm_90a");
}

}  // namespace heddle::kernels
