#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "heddle/runtime/dtype.h"

namespace heddle {

/// Extents, outermost first.
using Shape = std::vector<int64_t>;

/// "[128, 64]".
std::string to_string(std::span<const int64_t> shape);
/// The number of elements of a shape.
int64_t element_count(std::span<const int64_t> shape);

/// Where one device finds the copies of a piece of memory that several devices each have.
struct Peers {
  static constexpr int kMaxDevices = 16;

  /// This device's position in `addresses`.
  int device_id = 0;
  /// The start of each device's copy, as this one maps it; null for one that it cannot reach.
  std::vector<void*> addresses;
  /// The address whose stores reach all copies, if there is one.
  void* multicast = nullptr;
};

/// A view of memory that the caller owns. Strides count elements.
struct Tensor {
  static constexpr int kMaxRank = 8;
  /// Values of `device` other than a CUDA ordinal. The simulator works on host memory.
  static constexpr int kHost = -1, kUnknown = -2;

  void* data = nullptr;
  DType type;
  int rank = 0;
  std::array<int64_t, kMaxRank> extents{};
  std::array<int64_t, kMaxRank> strides{};
  /// Where `data` lives. Launches check it unless it is `kUnknown`.
  int device = kUnknown;
  /// For a symmetric tensor: the copies of the memory that `data` lies in. Launches read it, and do not keep it.
  const Peers* peers = nullptr;

  Tensor() = default;
  /// With no strides, the tensor is dense and row-major.
  Tensor(void* data, DType type, const Shape& shape, const Shape& strides = {}, int device = kUnknown);

  Shape shape() const { return {extents.begin(), extents.begin() + rank}; }
  int64_t size() const { return element_count({extents.data(), static_cast<size_t>(rank)}); }
  /// The bytes from the first element to the end of the last.
  int64_t span_bytes() const;
  /// `count` positions of dimension `dim`, from `start`.
  Tensor slice(int dim, int64_t start, int64_t count) const;
  /// The last two dimensions swapped; no data moves.
  Tensor transposed() const;
};

}  // namespace heddle
