#include "heddle/tile/random.h"

#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>

#include "heddle/dsl/math.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

constexpr int kRounds = 10, kBlockWords = 4;
constexpr std::array<uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57}, kKeySteps{0x9E3779B9, 0xBB67AE85};

Value as_u64(const Operand& integer, const char* what) {
  if (!integer.type().is_integer())
    fail(CallSite(integer.at()).line(), "a random number's {} must be an integer, not {}", what, integer.type());
  return integer.value().to(u64, integer.at());
}

Value load_state(const View& state, int index, SourceLine at) {
  const CallSite site(at);
  if ((state.type != i64 && state.type != u64) || state.rank() != 1 || state.size(0).constant() != 2)
    fail(site.line(), "a generator's state is an i64[2] or a u64[2] of its seed and offset, not {}", state);
  return state.load({index}).to(u64);
}

Value to_uniform(const Value& bits) { return (bits >> 8).to(f32) * 0x1p-24; }

/// Two standard normal numbers from two words.
std::array<Value, 2> box_muller(const Value& first, const Value& second) {
  // Half a step keeps the logarithm's argument above 0.
  const Value radius = sqrt(-2 * log(fma(first.to(f32), 0x1p-32, 0x1p-33)));
  const Value angle = to_uniform(second) * (2 * std::numbers::pi);
  return {radius * cos(angle), radius * sin(angle)};
}

/// The upper half of `values` where `is_upper` holds, and otherwise the lower.
std::vector<Value> half_of(const std::vector<Value>& values, const Value& is_upper) {
  std::vector<Value> half;
  for (size_t index = 0; index < values.size() / 2; ++index)
    half.push_back(select(is_upper, values[values.size() / 2 + index], values[index]));
  return half;
}

/// How many adjacent elements of a row each thread holds, from a position that is known to be a multiple of that.
int run_length(const Layout& layout, const Index& corner, const Index& extents) {
  const auto last = static_cast<int>(layout.shape().size()) - 1;
  const auto& digits = layout.slot_digits();
  const auto fastest =
      std::ranges::find_if(digits, [&](const Layout::Digit& digit) { return digit.dim == last && digit.stride == 1; });
  if (fastest == digits.end()) return 1;
  const int64_t row = extents.size() > 1 ? known_multiple(extents.back()) : 0;
  return static_cast<int>(
      std::gcd(std::gcd(fastest->extent, kBlockWords), std::gcd(known_multiple(corner.back()), row)));
}

}  // namespace

PhiloxGenerator::PhiloxGenerator(const Operand& seed, const Operand& offset)
    : seed_(as_u64(seed, "seed")), offset_(as_u64(offset, "offset")) {}

PhiloxGenerator::PhiloxGenerator(const View& state, SourceLine at)
    : seed_(load_state(state, 0, at)), offset_(load_state(state, 1, at)) {}

std::vector<Value> PhiloxGenerator::block(const std::array<Operand, 4>& counter, const std::array<Operand, 2>& key) {
  const CallSite site(counter[0].at());
  std::array<Operand, 4> words = counter;
  std::array<Operand, 2> round_key = key;
  for (Operand& word : words) word = word.as(u32, "a word of Philox's counter");
  for (Operand& word : round_key) word = word.as(u32, "a word of Philox's key");
  for (int round = 0; round < kRounds; ++round) {
    words = {mul_high(words[2], kMultipliers[1]) ^ words[1] ^ round_key[0], words[2] * kMultipliers[1],
             mul_high(words[0], kMultipliers[0]) ^ words[3] ^ round_key[1], words[0] * kMultipliers[0]};
    round_key = {round_key[0] + kKeySteps[0], round_key[1] + kKeySteps[1]};
  }
  return {words[0].value(), words[1].value(), words[2].value(), words[3].value()};
}

std::vector<Value> PhiloxGenerator::draw_run(Distribution distribution, const Value& first, int count) const {
  const std::vector<Value> key = unpack(seed_, u32);
  const std::vector<Value> low = unpack(offset_, u32);
  const std::vector<Value> high = unpack(first >> 2, u32);
  const std::vector<Value> all_words = block({low[0], low[1], high[0], high[1]}, {key[0], key[1]});
  const std::vector<Value> words = count == kBlockWords ? all_words : half_of(all_words, (first & 2) != 0);
  std::vector<Value> numbers;
  for (size_t pair = 0; pair < words.size(); pair += 2) {
    if (distribution == Distribution::normal) {
      for (const Value& number : box_muller(words[pair], words[pair + 1])) numbers.push_back(number);
      continue;
    }
    for (const Value& word : {words[pair], words[pair + 1]})
      numbers.push_back(distribution == Distribution::uniform ? to_uniform(word) : word);
  }
  return count == 1 ? half_of(numbers, (first & 1) != 0) : numbers;
}

Value PhiloxGenerator::draw(Distribution distribution, const Operand& position) const {
  const CallSite site(position.at());
  return draw_run(distribution, as_u64(position, "position"), 1)[0];
}

Fragment PhiloxGenerator::draw(Distribution distribution, const Layout& layout, const Index& corner,
                               const Index& extents, SourceLine at) const {
  const CallSite site(at);
  const Shape& shape = layout.shape();
  const Index sizes = extents.empty() ? Index(shape.begin(), shape.end()) : extents;
  const Index start = corner.empty() ? Index(sizes.size(), 0) : corner;
  if (sizes.size() < shape.size() || start.size() != sizes.size()) {
    fail(site.line(),
         "random numbers for {} need a corner and extents of one rank, at least the layout's, but got [{}] and [{}]",
         layout, join(start), join(sizes));
  }
  if (layout.is_splat() && element_count(shape) > 1)
    fail(site.line(), "{} has one value for all its elements; draw random numbers in another layout", layout);

  const Index mine = layout.thread_offset(thread_in_role());
  const size_t leading = sizes.size() - shape.size();
  const auto position_of = [&](const Shape& offset) {
    Operand position = constant(u64, 0);
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      position = position * as_u64(sizes[dim], "extent") + as_u64(start[dim], "corner");
      if (dim >= leading) position = position + (mine[dim - leading] + offset[dim - leading]).to(u64);
    }
    return position.value();
  };
  const int count = run_length(layout, start, sizes);
  std::map<Shape, std::vector<Value>> runs;
  std::vector<Value> values;
  for (int slot = 0; slot < layout.slots(); ++slot) {
    Shape first = layout.slot_offset(slot);
    const int64_t within = count > 1 ? first.back() % count : 0;
    if (within != 0) first.back() -= within;
    if (!runs.contains(first)) runs.emplace(first, draw_run(distribution, position_of(first), count));
    values.push_back(runs.at(first)[within]);
  }
  return {layout, values};
}

Value PhiloxGenerator::bits(const Operand& position) const { return draw(Distribution::bits, position); }
Value PhiloxGenerator::uniform(const Operand& position) const { return draw(Distribution::uniform, position); }
Value PhiloxGenerator::normal(const Operand& position) const { return draw(Distribution::normal, position); }

Fragment PhiloxGenerator::bits(const Layout& layout, const Index& corner, const Index& extents, SourceLine at) const {
  return draw(Distribution::bits, layout, corner, extents, at);
}

Fragment PhiloxGenerator::uniform(const Layout& layout, const Index& corner, const Index& extents,
                                  SourceLine at) const {
  return draw(Distribution::uniform, layout, corner, extents, at);
}

Fragment PhiloxGenerator::normal(const Layout& layout, const Index& corner, const Index& extents, SourceLine at) const {
  return draw(Distribution::normal, layout, corner, extents, at);
}

}  // namespace heddle
