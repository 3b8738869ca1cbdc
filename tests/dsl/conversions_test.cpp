// The expected bits come from the formats' definitions, by a search of all their values, and owe nothing to `encode`.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "heddle/dsl/packed.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Bits = std::vector<uint64_t>;
/// It holds every value of every type.
using Exact = long double;

constexpr int kRun = 8, kThreads = 128;

uint64_t ones(int count) { return count == 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
bool is_minifloat(DType type) { return type.is_float() && type.bits() < 32 && type != e8m0; }

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (int code = 0; code < DType::kCount; ++code) types.push_back({static_cast<DType::Code>(code)});
  return types;
}

/// The finite values from 0 up, indexed by their bits. For a type that can overflow, the next power of two follows, in
/// the place of infinity.
const std::vector<Exact>& ladder(DType type) {
  static std::array<std::vector<Exact>, DType::kCount> ladders;
  std::vector<Exact>& values = ladders[type.code];
  if (!values.empty()) return values;
  struct Definition {
    int fraction_bits, least_normal_exponent;
    Exact top;
  };
  const Definition definition = std::map<DType::Code, Definition>{{DType::kE2m1, {1, 0, 6}},
                                                                  {DType::kE4m3, {3, -6, 448}},
                                                                  {DType::kE5m2, {2, -14, 57344}},
                                                                  {DType::kF16, {10, -14, 65536}},
                                                                  {DType::kBf16, {7, -126, 0x1p128L}}}[type.code];
  Exact step = std::ldexp(1.0L, definition.least_normal_exponent - definition.fraction_bits);
  values.push_back(0);
  while (values.back() < definition.top) {
    if (values.back() == std::ldexp(step, definition.fraction_bits + 1)) step *= 2;
    values.push_back(values.back() + step);
  }
  return values;
}

Exact value_of(DType type, uint64_t bits) {
  if (type == f64) return std::bit_cast<double>(bits);
  if (type == f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == e8m0) return bits == 255 ? NAN : std::ldexp(1.0L, static_cast<int>(bits) - 127);
  const bool top_bit = (bits >> (type.bits() - 1)) != 0;
  if (!type.is_float())
    return static_cast<Exact>(bits) - (type.is_signed() && top_bit ? std::ldexp(1.0L, type.bits()) : 0);
  const uint64_t magnitude = bits & ones(type.bits() - 1);
  const uint64_t finite = ladder(type).size() - (type.bits() == 16 ? 1 : 0);
  const Exact special = magnitude == finite && type != e4m3 ? INFINITY : NAN;
  return (top_bit ? -1 : 1) * (magnitude < finite ? ladder(type)[magnitude] : special);
}

uint64_t nearest_float(DType type, Exact x) {
  if (std::isnan(x)) return type == e8m0 ? 255 : ones(type.bits() - 1);
  if (type == f64) return std::bit_cast<uint64_t>(static_cast<double>(x));
  if (type == f32) return std::bit_cast<uint32_t>(static_cast<float>(x));
  const Exact size = std::fabs(x);
  // A bare exponent has no even neighbour, so its ties go up.
  if (type == e8m0) return std::ilogb(std::clamp(size, 0x1p-127L, 0x1p127L) / 0.75L) + 127;
  const std::vector<Exact>& values = ladder(type);
  const uint64_t above = std::lower_bound(values.data() + 1, &values.back(), size) - values.data();
  const Exact middle = (values[above - 1] + values[above]) / 2;
  const bool goes_up = size > middle || (size == middle && above % 2 == 0);
  return (goes_up ? above : above - 1) | uint64_t{std::signbit(x)} << (type.bits() - 1);
}

uint64_t expected_bits(DType from, DType to, uint64_t bits, Exact x) {
  if (from == to) return bits;
  if (from == bf16 && to == f32) return bits << 16;
  if (to == boolean) return x != 0;
  if (to.is_float()) return nearest_float(to, x);
  if (std::isnan(x)) return 0;
  if (from.is_float()) {
    const auto highest = static_cast<Exact>(ones(to.bits() - (to.is_signed() ? 1 : 0)));
    x = std::clamp(x, to.is_signed() ? -highest - 1 : 0, highest);
  }
  return (x < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x)) : static_cast<uint64_t>(x)) & ones(to.bits());
}

/// Converts `inputs` to every type on a device.
void check_conversions(DType from, Bits inputs, bool in_pairs, const Device& where = device()) {
  inputs.resize((inputs.size() + kRun - 1) / kRun * kRun);
  const auto count = static_cast<int64_t>(inputs.size());
  const Kernel converter = record("convert", where.target(), [&](Signature& sig) {
    block(kThreads);
    grid(ceil_div(count, kThreads * kRun));
    const Value first = (block_index() * kThreads + thread_index()) * kRun;
    const std::vector<Value> given = sig.input("x", from, {count}, {.alignment = 16}).load_run({first}, kRun);
    for (const DType to : all_types()) {
      std::vector<Value> singly;
      for (const Value& value : given) singly.push_back(value.to(to));
      sig.output("as_" + to_string(to), to, {count}, {.alignment = 16})
          .store_run({first}, in_pairs ? convert(given, to) : singly);
    }
  });
  std::vector<uint8_t> bytes(count * from.bits() / 8);
  for (int64_t index = 0; index < count; ++index) {
    for (int bit = 0; bit < from.bits(); bit += 8)
      bytes[(index * from.bits() + bit) / 8] |= inputs[index] >> bit << index * from.bits() % 8;
  }
  std::vector<Buffer> buffers{where.allocate(from, {count})};
  buffers[0].write_bytes(bytes);
  for (const DType to : all_types()) buffers.emplace_back(where.allocate(to, {count})).fill_bytes(0xa5);
  if (where.is_simulated()) compile(converter);
  compile(converter, where).launch({}, std::vector<Argument>(buffers.begin(), buffers.end()));

  std::vector<Exact> numbers;
  for (const uint64_t bits : inputs) numbers.push_back(value_of(from, bits));
  for (const DType to : all_types()) {
    const std::vector<uint8_t> results = buffers[to.code + 1].read_bytes();
    int wrong = 0;
    for (int64_t index = 0; index < count; ++index) {
      uint64_t found = 0;
      std::memcpy(&found, &results[index * to.bits() / 8], to.bytes());
      found = found >> index * to.bits() % 8 & ones(to.bits());
      const uint64_t expected = expected_bits(from, to, inputs[index], numbers[index]);
      if (found != expected && ++wrong <= 2) {
        FAIL_CHECK(to_string(from) << " 0x" << std::hex << inputs[index] << " became " << to_string(to) << " 0x"
                                   << found << ", not 0x" << expected);
      }
    }
    CHECK(wrong == 0);
  }
}

Bits every_value(DType type) {
  Bits bits(type == boolean ? 2 : size_t{1} << type.bits());
  for (size_t index = 0; index < bits.size(); ++index) bits[index] = index;
  return bits;
}

/// The ties of the narrower floats and the limits of the integers, each with its neighbours, and random bits.
Bits hard_values(DType type) {
  std::mt19937_64 random(type.code);
  std::vector<Exact> edges{0, INFINITY, NAN};
  for (int power = -150; power <= 128; ++power) {
    for (const Exact factor : {1.0L, 1.5L, 1 + 0x1p-24L, 1 + 0x3p-24L, 1 + 0x1p-53L})
      edges.push_back(std::ldexp(factor, power));
  }
  for (const DType narrow : all_types()) {
    if (!is_minifloat(narrow)) continue;
    const std::vector<Exact>& values = ladder(narrow);
    for (auto above = std::ssize(values) - 1; above > 0; above -= narrow.bits() == 16 ? 37 : 1)
      edges.push_back((values[above - 1] + values[above]) / 2);
  }
  Bits bits;
  for (const Exact edge : edges) {
    if (!type.is_float() && !(edge >= 1 && edge < std::ldexp(1.0L, type.bits()))) continue;
    for (const Exact x : {edge, -edge}) {
      const uint64_t exact = type.is_float() ? nearest_float(type, x) : static_cast<uint64_t>(edge) * (x < 0 ? -1 : 1);
      for (const uint64_t near : {exact - 1, exact, exact + 1}) bits.push_back(near & ones(type.bits()));
    }
  }
  for (int index = 0; index < 1000; ++index) bits.push_back(random() & ones(type.bits()));
  return bits;
}

}  // namespace

TEST_CASE("every value of 16 bits or fewer converts to every type, bit for bit") {
  for (const DType from : all_types()) {
    if (from.bits() <= 16) check_conversions(from, every_value(from), false);
  }
}

TEST_CASE("packed conversions give the same bits") {
  for (const DType from : {i4, u4, i8, u8, e4m3, e5m2}) {
    Bits inputs = every_value(from);
    // Again with other neighbours, in other places of the word.
    for (const uint64_t bits : every_value(from)) inputs.push_back((bits * 5 + 3) & ones(from.bits()));
    check_conversions(from, inputs, true);
  }
}

TEST_CASE("wide values are rounded once") {
  for (const DType from : {i32, u32, i64, u64, f32, f64}) check_conversions(from, hard_values(from), false);
}

TEST_CASE("a target with no fp8 instructions gets the same bits") {
  const Device ampere = Simulator({.target = parse_target("sm_80")}).device();
  for (const DType from : {e4m3, e5m2}) check_conversions(from, every_value(from), true, ampere);
  check_conversions(f32, hard_values(f32), false, ampere);
}
