#pragma once

// For the files NAME_export.cpp. Each exports samples with a host reference, so that the launcher can run, check and
// time them.

#include <algorithm>
#include <string>

#include "heddle/heddle.h"

namespace samples {

namespace hd = heddle;

/// A key's count, capped at the largest int, for a kernel that checks its own range.
inline int int_key(const hd::Keys& keys, const std::string& key) {
  return static_cast<int>(std::min<int64_t>(keys.count(key), INT32_MAX));
}

/// A key's count, which must be from 1 to `most`.
inline int setting(const hd::Keys& keys, const std::string& key, int most) {
  const int64_t value = keys.count(key);
  if (value < 1 || value > most)
    throw hd::Error(key + " is " + std::to_string(value) + "; it must be from 1 to " + std::to_string(most));
  return static_cast<int>(value);
}

/// The key "devices".
inline int device_count(const hd::Keys& keys) { return setting(keys, "devices", hd::Peers::kMaxDevices); }

/// The key "dtype", for a kernel whose tensor cores take 16-bit floats.
inline hd::DType half_type(const hd::Keys& keys) {
  const hd::DType type = keys.type("dtype");
  if (type != hd::bf16 && type != hd::f16)
    throw hd::Error("this GEMM takes dtype=bf16 or dtype=f16, not " + to_string(type));
  return type;
}

/// The tolerance of a copy.
inline double exact(const hd::Keys&, hd::DType) { return 0; }

}  // namespace samples
