#include "tools/heddle/host_tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "runtime/support.h"

namespace heddle::tool {

HostTensor::HostTensor(DType type, Shape shape)
    : type(type), shape(std::move(shape)), bytes(detail::divide_up(size() * type.bits(), 8)) {}

double HostTensor::operator[](int64_t index) const {
  // References spend their time here, and mostly on this type.
  if (type == bf16)
    return std::bit_cast<float>(uint32_t{bytes[2 * index]} << 16 | uint32_t{bytes[2 * index + 1]} << 24);
  const int width = type.bits();
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * width / 8], (width + 7) / 8);
  return decode(type, (bits >> (index * width % 8)) & detail::low_bits(width));
}

void HostTensor::set(int64_t index, double value) {
  const int width = type.bits();
  const uint64_t bits = encode(type, value);
  uint8_t& first = bytes[index * width / 8];
  if (width >= 8) {
    std::memcpy(&first, &bits, width / 8);
  } else {
    first =
        static_cast<uint8_t>((first & ~(detail::low_bits(width) << (index * width % 8))) | bits << (index * width % 8));
  }
}

void HostTensor::fill_random(uint64_t seed, double deviation) {
  // Drawing from a pool of numbers that are already encoded fills a gigabyte in a second or two.
  constexpr int64_t kPool = 65536;
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal(0, deviation);
  HostTensor pool(type, {std::min(kPool, size()) * std::max(1, 8 / type.bits())});
  for (int64_t index = 0; index < pool.size(); ++index) pool.set(index, normal(random));
  if (size() <= kPool) {
    std::copy_n(pool.bytes.begin(), bytes.size(), bytes.begin());
    return;
  }
  const auto draw = [&]<class Word>(Word) {
    uint64_t picks = 0;
    for (size_t index = 0; index < bytes.size() / sizeof(Word); ++index, picks >>= 16) {
      if (index % 4 == 0) picks = random();
      std::memcpy(&bytes[index * sizeof(Word)], &pool.bytes[picks % kPool * sizeof(Word)], sizeof(Word));
    }
  };
  switch (type.bytes()) {
    case 1: return draw(uint8_t{});
    case 2: return draw(uint16_t{});
    case 4: return draw(uint32_t{});
    default: return draw(uint64_t{});
  }
}

}  // namespace heddle::tool
