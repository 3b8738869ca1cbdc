#pragma once

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

struct AllReduceConfig {
  int devices = 2;
  /// Hands out each sum with one multicast store, in place of a store to each device.
  bool multicast = false;
};

/// Replaces each device's x[n] with the sum of them all, bit for bit the same everywhere. x is symmetric, and n a
/// multiple of 16 bytes. It also takes signals[blocks, devices]: symmetric i32 zeros, with a row for each block to use.
hd::Kernel all_reduce(const hd::Target& target, hd::DType type, const AllReduceConfig& config = {});

}  // namespace samples
