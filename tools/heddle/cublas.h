#pragma once

#include "tools/heddle/catalog.h"

namespace heddle::tool {

struct CublasGemm {
  int64_t m = 0, n = 0, k = 0;
  DType input = bf16, output = bf16;
  /// For fp8: sum in the tensor cores alone, without adding partial sums into f32.
  bool fast_accumulation = false;
};

/// cublasLt's first choice for c = a * b^T, with 32 MB of workspace. It takes the tensors "a", "b" and "c", and for fp8
/// "a_scale" and "b_scale". The library is loaded only if it is there.
Peer cublas(const Device& device, const CublasGemm& gemm);

}  // namespace heddle::tool
