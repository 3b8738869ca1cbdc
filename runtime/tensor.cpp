#include "heddle/runtime/tensor.h"

#include <algorithm>

#include "runtime/support.h"

namespace heddle {

using namespace detail;

std::string to_string(std::span<const int64_t> shape) { return "[" + join(shape) + "]"; }

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", shape);
    // Sizes are also counted in bits, which must not overflow either.
    if (__builtin_mul_overflow(count, extent, &count) || count > INT64_MAX / 64)
      fail("the shape {} is too large", shape);
  }
  return count;
}

Tensor::Tensor(void* data, DType type, const Shape& shape, const Shape& strides, int device)
    : data(data), type(type), rank(static_cast<int>(shape.size())), device(device) {
  if (rank > kMaxRank) fail("the shape {} has {} dimensions; a tensor has at most {}", shape, rank, kMaxRank);
  if (!strides.empty() && strides.size() != shape.size()) {
    fail("the shape {} and the strides {} differ in length", shape, strides);
  }
  const bool empty = element_count(shape) == 0;
  int64_t dense = 1;
  for (int dim = rank - 1; dim >= 0; --dim) {
    extents[dim] = shape[dim];
    this->strides[dim] = strides.empty() ? dense : strides[dim];
    if (!empty) dense *= shape[dim];
  }
}

int64_t Tensor::span_bytes() const {
  if (size() == 0) return 0;
  int64_t last = 0;
  for (int dim = 0; dim < rank; ++dim) last += (extents[dim] - 1) * strides[dim];
  return divide_up((last + 1) * type.bits(), 8);
}

Tensor Tensor::slice(int dim, int64_t start, int64_t count) const {
  if (dim < 0 || dim >= rank || start < 0 || count < 0 || count > extents[dim] - start) {
    fail("cannot take {} positions from {} in dimension {} of a tensor of shape {}", count, start, dim, shape());
  }
  const int64_t offset_bits = start * strides[dim] * type.bits();
  if (offset_bits % 8 != 0) fail("a slice of {} from {} would start inside a byte", type, start);
  Tensor part = *this;
  part.data = static_cast<char*>(data) + offset_bits / 8;
  part.extents[dim] = count;
  return part;
}

Tensor Tensor::transposed() const {
  if (rank < 2) fail("cannot transpose a tensor of shape {}: it needs two dimensions", shape());
  Tensor swapped = *this;
  std::swap(swapped.extents[rank - 1], swapped.extents[rank - 2]);
  std::swap(swapped.strides[rank - 1], swapped.strides[rank - 2]);
  return swapped;
}

}  // namespace heddle
