#pragma once

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

/// c[d] = a_d[m, k] * b[n, k]^T for each device d, where a_d is that device's copy of the symmetric a. c is
/// [devices, m, n], for up to 8 devices, in bf16 or f16; n and k are multiples of 8, and all devices have the same
/// sizes. It also takes signals[blocks, devices]: symmetric i32 zeros, with a row for each SM.
hd::Kernel all_gather_gemm(const hd::Target& target, hd::DType type, int devices);

}  // namespace samples
