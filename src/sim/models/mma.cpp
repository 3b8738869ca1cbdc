#include "runtime/support.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

constexpr int kDepth = 16;

// {sum's type, operands' type}: four words of A, two of B, and the sums.
void multiply(Step& step) {
  const DType sum_type = step.type_attribute(0);
  const DType type = step.type_attribute(1);
  // Each quad of lanes holds two rows of A, 8 apart, and one column of B; each of its lanes, two pairs along K.
  std::array<std::array<double, kDepth>, 16> a{};
  std::array<std::array<double, kDepth>, 8> b{};
  for (const Thread& thread : step.threads) {
    const int quad = thread.lane() / 4;
    for (int half = 0; half < 2; ++half) {
      const auto element = [&](int word) { return decode(type, thread.in[word] >> 16 * half & 0xffff); };
      const int k = thread.lane() % 4 * 2 + half;
      for (int word = 0; word < 4; ++word) a[quad + word % 2 * 8][k + word / 2 * 8] = element(word);
      for (int word = 0; word < 2; ++word) b[quad][k + word * 8] = element(4 + word);
    }
  }
  const int bits = sum_type.bits();
  for (Thread& thread : step.threads) {
    std::array<uint64_t, 4> words{};
    for (int slot = 0; slot < 4; ++slot) {
      const int word = slot * bits / 32;
      const int shift = slot * bits % 32;
      double sum = decode(sum_type, thread.in[6 + word] >> shift & detail::low_bits(bits));
      for (int k = 0; k < kDepth; ++k)
        sum += a[thread.lane() / 4 + slot / 2 * 8][k] * b[thread.lane() % 4 * 2 + slot % 2][k];
      words[word] |= encode(sum_type, sum) << shift;
    }
    std::copy_n(words.begin(), bits / 8, thread.out);
  }
}

Models mma_models() { return {{"mma", multiply}}; }

const ModelSet kModels(mma_models);

}  // namespace
}  // namespace heddle::sim
