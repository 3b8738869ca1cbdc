#pragma once

#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

/// cublasLt's first choice for c = a * b^T, with 32 MB of workspace. Empty unless the problem's tensors are the
/// matrices "a", "b" and "c", for fp8 with one scale each, and the library is there.
Runner cublas(const Device& device, const Problem& problem);

}  // namespace heddle::tool
