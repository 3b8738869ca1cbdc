#include "src/sim/models/matrix.h"

#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include "src/sim/memory.h"

namespace heddle::sim {

namespace {

/// Calls `visit(row, k)` with the first element of each 16 bytes.
template <class Visit>
void for_each_piece(const SharedMatrix& matrix, Visit visit) {
  const uint32_t per_piece = 128 / matrix.type.bits();
  const uint32_t depth = matrix.depth();
  for (uint32_t row = 0; row < matrix.rows; row += matrix.mn_major ? per_piece : 1) {
    for (uint32_t k = 0; k < depth; k += matrix.mn_major ? 1 : per_piece) visit(row, k);
  }
}

}  // namespace

ElementReader::ElementReader(DType type) : bits_(type.bits()) {
  if (bits_ == 32) return;
  static std::array<std::vector<float>, DType::kCount> tables;
  static std::array<std::once_flag, DType::kCount> filled;
  std::call_once(filled[type.code], [&] {
    for (uint64_t bits = 0; bits >> bits_ == 0; ++bits)
      tables[type.code].push_back(static_cast<float>(decode(type, bits)));
  });
  table_ = tables[type.code].data();
}

float ElementReader::operator()(const uint8_t* elements, size_t index) const {
  if (bits_ == 8) return table_[elements[index]];
  if (bits_ == 16) return table_[elements[2 * index] | elements[2 * index + 1] << 8];
  uint32_t word = 0;
  std::memcpy(&word, elements + 4 * index, 4);
  return std::bit_cast<float>(word & 0xffffe000);
}

void ElementReader::read_piece(const uint8_t* piece, float* numbers, size_t step) const {
  if (bits_ == 16) {
    std::array<uint16_t, 8> halves{};
    std::memcpy(halves.data(), piece, 16);
    for (size_t index = 0; index < 8; ++index) numbers[index * step] = table_[halves[index]];
  } else {
    for (int index = 0; index * bits_ < 128; ++index) numbers[index * step] = (*this)(piece, index);
  }
}

SharedMatrix SharedMatrix::decode(uint64_t descriptor, DType type, uint32_t rows, bool mn_major) {
  const auto field = [&](int from) { return static_cast<uint32_t>(descriptor >> from & 0x3fff) << 4; };
  return {.start = field(0) - kSharedStart,
          .leading = field(16),
          .stride = field(32),
          .swizzle = std::array{0U, 128U, 64U, 32U}[descriptor >> 62],
          .mn_major = mn_major,
          .type = type,
          .rows = rows};
}

std::vector<uint32_t> SharedMatrix::pieces() const {
  std::vector<uint32_t> offsets(size_t{rows} * 2);
  uint32_t* next = offsets.data();
  const uint32_t size = type.bytes();
  const uint32_t line = swizzle == 0 ? 16 : swizzle;
  const bool swapped = mn_major && swizzle == 0;
  const uint32_t next_line_part = swapped ? stride : leading;
  const uint32_t next_block = swapped ? leading : stride;
  for_each_piece(*this, [&](uint32_t row, uint32_t k) {
    // Memory is cut into blocks of 8 lines. `along` runs in bytes along a line, and `across` counts lines.
    const uint32_t along = (mn_major ? row : k) * size;
    const uint32_t across = mn_major ? k : row;
    *next++ = swizzled(start + (along >> std::countr_zero(line)) * next_line_part + (along & (line - 1)) +
                           across / 8 * next_block + across % 8 * line,
                       swizzle);
  });
  return offsets;
}

std::vector<float> SharedMatrix::read(const uint8_t* shared) const {
  const ElementReader element(type);
  const std::vector<uint32_t> offsets = pieces();
  const uint32_t* next = offsets.data();
  std::vector<float> numbers(size_t{rows} * depth());
  for_each_piece(*this, [&](uint32_t row, uint32_t k) {
    element.read_piece(shared + *next++, &numbers[size_t{k} * rows + row], mn_major ? 1 : rows);
  });
  return numbers;
}

void add_products(float* sums, const std::vector<float>& a, const std::vector<float>& b, size_t depth) {
  constexpr size_t kRows = 128;
  const size_t columns = b.size() / depth;
  for (size_t column = 0; column < columns; ++column, sums += kRows) {
    std::array<float, kRows> products{};
    for (size_t k = 0; k < depth; ++k) {
      const float factor = b[k * columns + column];
      for (size_t row = 0; row < kRows; ++row) products[row] += a[k * kRows + row] * factor;
    }
    for (size_t row = 0; row < kRows; ++row) sums[row] += products[row];
  }
}

}  // namespace heddle::sim
