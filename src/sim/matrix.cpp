#include "src/sim/matrix.h"

#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include "src/sim/memory.h"

namespace heddle::sim {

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

uint32_t SharedMatrix::offset_of(uint32_t row, uint32_t k) const {
  const uint32_t size = type.bytes();
  const uint32_t line = swizzle == 0 ? 16 : swizzle;
  // Memory is cut into blocks of 8 lines. `along` runs in bytes along a line, and `across` counts lines.
  const uint32_t along = (mn_major ? row : k) * size;
  const uint32_t across = mn_major ? k : row;
  const bool swapped = mn_major && swizzle == 0;
  const uint32_t next_line_part = swapped ? stride : leading;
  const uint32_t next_block = swapped ? leading : stride;
  return swizzled(start + (along >> std::countr_zero(line)) * next_line_part + (along & (line - 1)) +
                      across / 8 * next_block + across % 8 * line,
                  swizzle);
}

std::vector<float> SharedMatrix::read(const uint8_t* shared) const {
  const ElementReader element(type);
  const size_t per_piece = 128 / type.bits();
  const size_t step = mn_major ? 1 : rows;
  std::vector<float> numbers(size_t{rows} * depth());
  for_each_piece(0, rows, [&](uint32_t offset, uint32_t row, uint32_t k) {
    float* first = &numbers[size_t{k} * rows + row];
    for (size_t index = 0; index < per_piece; ++index) first[index * step] = element(shared + offset, index);
  });
  return numbers;
}

}  // namespace heddle::sim
