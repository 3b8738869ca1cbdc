#include "runtime/support.h"
#include "src/sim/models/matrix.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

constexpr int kMostDepth = 32;
using Line = std::array<double, kMostDepth>;

/// Puts a word's elements into a row of A or a column of B, from position `k`.
void spread(const ElementReader& read, uint64_t word, int count, Line& line, int k) {
  for (int index = 0; index < count; ++index) line[k + index] = read(reinterpret_cast<const uint8_t*>(&word), index);
}

/// Integer sums wrap round.
uint64_t sum_bits(DType type, double sum) {
  return type.is_float() ? encode(type, sum) : static_cast<uint32_t>(static_cast<int64_t>(sum));
}

// {sum's type, A's type, B's type if it is another}: four words of A, two of B, and the sums.
void multiply(Step& step) {
  const DType sum_type = step.type_attribute(0);
  const DType left = step.type_attribute(1);
  const ElementReader read_left(left);
  const ElementReader read_right(step.site.entry->attributes.size() > 2 ? step.type_attribute(2) : left);
  const int per_word = 32 / left.bits();
  const int half_depth = 4 * per_word;
  // Each quad of lanes holds two rows of A, 8 apart, and one column of B; each of its lanes, a word in each half of K.
  std::array<Line, 16> a{};
  std::array<Line, 8> b{};
  for (const Thread& thread : step.threads) {
    const int quad = thread.lane() / 4;
    const int k = thread.lane() % 4 * per_word;
    for (int word = 0; word < 4; ++word)
      spread(read_left, thread.in[word], per_word, a[quad + word % 2 * 8], k + word / 2 * half_depth);
    for (int word = 0; word < 2; ++word)
      spread(read_right, thread.in[4 + word], per_word, b[quad], k + word * half_depth);
  }
  const int bits = sum_type.bits();
  for (Thread& thread : step.threads) {
    std::array<uint64_t, 4> words{};
    for (int slot = 0; slot < 4; ++slot) {
      const int word = slot * bits / 32;
      const int shift = slot * bits % 32;
      const double* row = a[thread.lane() / 4 + slot / 2 * 8].data();
      const double* column = b[thread.lane() % 4 * 2 + slot % 2].data();
      double sum = decode(sum_type, thread.in[6 + word] >> shift & detail::low_bits(bits));
      for (int k = 0; k < 2 * half_depth; ++k) sum += row[k] * column[k];
      words[word] |= sum_bits(sum_type, sum) << shift;
    }
    std::copy_n(words.begin(), bits / 8, thread.out);
  }
}

Models mma_models() { return {{"mma", multiply}}; }

const ModelSet kModels(mma_models);

}  // namespace
}  // namespace heddle::sim
