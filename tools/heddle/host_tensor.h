#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "heddle/runtime/tensor.h"

namespace heddle::tool {

/// A dense tensor in the launcher's own memory.
struct HostTensor {
  DType type;
  Shape shape;
  std::vector<uint8_t> bytes;

  HostTensor() = default;
  /// Zeros.
  HostTensor(DType type, Shape shape);

  int64_t size() const { return element_count(shape); }
  /// By row-major position.
  double operator[](int64_t index) const;
  void set(int64_t index, double value);
  /// Normal random numbers, the same for the same seed.
  void fill_random(uint64_t seed, double deviation = 1);
};

using HostTensors = std::map<std::string, HostTensor>;

}  // namespace heddle::tool
