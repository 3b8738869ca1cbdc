#include "heddle/dsl/packed.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "src/dsl/narrow_floats.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;

namespace {

/// In the order of the table's entry.
enum class PairFunction : uint8_t { fma, min, max };

Value on_pairs(PairFunction function, DType type, const std::vector<Operand>& words, SourceLine at) {
  const CallSite site(at);
  std::vector<Operand> operands;
  for (const Operand& word : words) operands.emplace_back(word.as(u32, "a pair of 16-bit floats"));
  return instruction("pair_arithmetic", {function, type}, operands)[0];
}

uint32_t both(DType type, double number) { return static_cast<uint32_t>(encode(type, number) & 0xffff) * 0x10001; }

/// A word of small integers as pairs of floats. Each goes into the fraction of the power of two whose last place is
/// worth 1, and that power is then taken off. Signed ones are first made unsigned by flipping their top bit.
void widen_integers(const Value& word, DType from, DType to, std::vector<Value>& results) {
  const double power = to == f16 ? 1024 : 128;
  const uint32_t bias = from.is_signed() ? 1U << (from.bits() - 1) : 0;
  const Value flipped = word ^ bias * (from.bits() == 4 ? 0x11111111U : 0x01010101U);
  // An integer in each byte; the power's low byte is 0, so its high byte beside one makes the float.
  const auto spread = [&](int selector) { return permute_bytes(flipped, flipped >> 4, selector) & 0x0f0f0f0fU; };
  for (const Value& bytes : from.bits() == 4 ? std::vector{spread(0x5140), spread(0x7362)} : std::vector{flipped}) {
    for (const int selector : {0x5150, 0x5352}) {
      const Value raised = permute_bytes(bytes, both(to, power), selector);
      for (const Value& half : unpack(pairs::add(to, raised, both(to, -power - bias)), to)) results.push_back(half);
    }
  }
}

}  // namespace

std::vector<Value> convert(const std::vector<Value>& values, DType type, SourceLine at) {
  const CallSite site(at);
  std::vector<Value> results;
  results.reserve(values.size());
  for (auto next = values.begin(); next != values.end(); next = values.begin() + std::ssize(results)) {
    const DType from = next->type();
    const auto has_run = [&](int count) {
      return values.end() - next >= count &&
             std::all_of(next, next + count, [&](const Value& value) { return value.type() == from; });
    };
    const bool small_integer =
        from.is_integer() && (from.bits() == 4 ? type == f16 || type == bf16 : from.bits() == 8 && type == f16);
    if (small_integer && has_run(32 / from.bits())) {
      widen_integers(pack({next, next + 32 / from.bits()}), from, type, results);
    } else if (is_fp8(from) && from != type && target().has(Feature::fp8) && has_run(2)) {
      for (const Value& half : unpack(instruction("widen_pair", {from}, {pack({next, next + 2})})[0], f16))
        results.push_back(half.to(type));
    } else {
      results.push_back(next->to(type));
    }
  }
  return results;
}

Value permute_bytes(const Operand& low, const Operand& high, const Operand& selector) {
  const CallSite site(low.at());
  const char* what = "a word of permute_bytes";
  return instruction("permute_bytes", {}, {low.as(u32, what), high.as(u32, what), selector.value().to(u32)})[0];
}

Value bitwise(const Operand& a, const Operand& b, const Operand& c, int table) {
  const CallSite site(a.at());
  const char* what = "an operand of bitwise";
  return instruction("bitwise", {table}, {a.as(u32, what), b.as(u32, what), c.as(u32, what)})[0];
}

// sm_80 has no other arithmetic on bf16 than fma, which is as fast as the rest anywhere.
Value pairs::add(DType type, const Operand& a, const Operand& b) { return fma(type, a, both(type, 1), b); }
Value pairs::subtract(DType type, const Operand& a, const Operand& b) { return fma(type, b, both(type, -1), a); }
Value pairs::multiply(DType type, const Operand& a, const Operand& b) { return fma(type, a, b, both(type, -0.0)); }

Value pairs::fma(DType type, const Operand& a, const Operand& b, const Operand& c) {
  return on_pairs(PairFunction::fma, type, {a, b, c}, a.at());
}

Value pairs::min(DType type, const Operand& a, const Operand& b) {
  return on_pairs(PairFunction::min, type, {a, b}, a.at());
}

Value pairs::max(DType type, const Operand& a, const Operand& b) {
  return on_pairs(PairFunction::max, type, {a, b}, a.at());
}

}  // namespace heddle
