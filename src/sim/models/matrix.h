#pragma once

// What the matrix units' models share: operands in shared memory, and their numbers.

#include <cstdint>
#include <vector>

#include "heddle/runtime/dtype.h"

namespace heddle::sim {

/// One instruction's operand: `rows` of M or N by 32 bytes of K, in one of the layouts that descriptors name.
struct SharedMatrix {
  /// Byte offsets. `start` is from the beginning of the block's shared memory.
  uint32_t start = 0, leading = 0, stride = 0;
  /// 0, 32, 64 or 128.
  uint32_t swizzle = 0;
  /// M or N runs innermost, not K.
  bool mn_major = false;
  DType type;
  uint32_t rows = 0;

  /// From the fields that Hopper's and Blackwell's descriptors have in common.
  static SharedMatrix decode(uint64_t descriptor, DType type, uint32_t rows, bool mn_major);

  uint32_t depth() const { return 256 / type.bits(); }

  /// The offset of each 16 bytes of it, the first rows first.
  std::vector<uint32_t> pieces() const;
  /// The numbers, with element (row, k) at `k * rows + row`.
  std::vector<float> read(const uint8_t* shared) const;
};

/// Adds a * b^T, both as `SharedMatrix::read` gives them, into sums that lie column by column. `a` has 128 rows.
void add_products(float* sums, const std::vector<float>& a, const std::vector<float>& b, size_t depth);

/// Reads elements as a matrix unit does: f32 is cut to tf32.
class ElementReader {
 public:
  explicit ElementReader(DType type);
  float operator()(const uint8_t* elements, size_t index) const;
  /// Puts the elements of 16 bytes `step` numbers apart.
  void read_piece(const uint8_t* piece, float* numbers, size_t step) const;

 private:
  const float* table_ = nullptr;
  int bits_;
};

}  // namespace heddle::sim
