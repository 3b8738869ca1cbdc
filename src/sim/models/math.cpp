#include <llvm/Support/MathExtras.h>

#include <array>
#include <bit>
#include <cmath>

#include "runtime/support.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

/// The hardware gives one NaN, whatever came in.
uint64_t f32_bits(double value) { return std::isnan(value) ? 0x7fffffff : encode(f32, value); }

// {function, flushes subnormals}. The exact function stands in for the hardware's approximation of it.
void approximate(Step& step) {
  constexpr int64_t kTanh = 7;
  const bool flushes = step.attribute(1) != 0 && step.attribute(0) != kTanh;
  const auto flushed = [&](double x) { return flushes && std::fabs(x) < 0x1p-126 ? std::copysign(0.0, x) : x; };
  static constexpr std::array<double (*)(double), 8> kFunctions{std::exp2,
                                                                std::log2,
                                                                [](double x) { return 1 / x; },
                                                                [](double x) { return 1 / std::sqrt(x); },
                                                                std::sqrt,
                                                                std::sin,
                                                                std::cos,
                                                                std::tanh};
  step.thread().out[0] = f32_bits(flushed(kFunctions[step.attribute(0)](flushed(decode(f32, step.operand(0))))));
}

/// The lesser or the greater of two numbers, with -0 below +0.
double extreme(bool greater, double a, double b) {
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == greater ? b : a;
}

/// a * b + c for 16-bit floats. The product is exact; an inexact sum gets an odd last bit, so that rounding it again
/// is as good as rounding once.
double fused(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double lost = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || lost == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, std::copysign(HUGE_VAL, lost));
}

// {function, DType}
void pair_arithmetic(Step& step) {
  const DType type = step.type_attribute(1);
  uint64_t word = 0;
  for (const int shift : {0, 16}) {
    const auto half = [&](int index) { return decode(type, step.operand(index) >> shift & 0xffff); };
    const double a = half(0);
    const double b = half(1);
    const double picked = std::isunordered(a, b) ? a + b : extreme(step.attribute(0) == 2, a, b);
    word |= encode(type, step.attribute(0) == 0 ? fused(a, b, half(2)) : picked) << shift;
  }
  step.thread().out[0] = word;
}

void bitwise(Step& step) {
  uint64_t word = 0;
  for (int row = 0; row < 8; ++row) {
    const auto input = [&](int index) {
      return (row >> (2 - index) & 1) != 0 ? step.operand(index) : ~step.operand(index);
    };
    if ((step.attribute(0) >> row & 1) != 0) word |= input(0) & input(1) & input(2);
  }
  step.thread().out[0] = static_cast<uint32_t>(word);
}

void permute_bytes(Step& step) {
  const uint64_t bytes = step.operand(0) | step.operand(1) << 32;
  uint64_t word = 0;
  for (int place = 0; place < 4; ++place) {
    const uint64_t digit = step.operand(2) >> 4 * place;
    const uint64_t byte = bytes >> 8 * (digit & 7) & 0xff;
    word |= ((digit & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * place;
  }
  step.thread().out[0] = word;
}

void give_float(Step& step, DType type, double value) {
  step.thread().out[0] = type == f32 ? f32_bits(value) : encode(type, value);
}

// {direction, DType}
void round_to_whole(Step& step) {
  static constexpr std::array<double (*)(double), 4> kDirections{std::nearbyint, std::trunc, std::floor, std::ceil};
  const DType type = step.type_attribute(1);
  give_float(step, type, kDirections[step.attribute(0)](decode(type, step.operand(0))));
}

void ceil_to_i32(Step& step) {
  const double x = decode(f32, step.operand(0));
  step.thread().out[0] = encode(i32, std::fabs(x) < 0x1p-126 ? 0 : std::ceil(x));
}

// {is the maximum, DType}
void extreme_number(Step& step) {
  const DType type = step.type_attribute(1);
  const double a = decode(type, step.operand(0));
  const double b = decode(type, step.operand(1));
  give_float(step, type, std::isunordered(a, b) ? (std::isnan(a) ? b : a) : extreme(step.attribute(0) != 0, a, b));
}

// {function, bits}
void bit_function(Step& step) {
  const uint64_t word = step.operand(0);
  const uint64_t unused = 64 - step.attribute<uint64_t>(1);
  const std::array<uint64_t, 3> results{static_cast<uint64_t>(std::popcount(word)), std::countl_zero(word) - unused,
                                        llvm::reverseBits(word) >> unused};
  step.thread().out[0] = results[step.attribute(0)];
}

Models math_models() {
  return {
      {"narrow_pair",
       [](Step& step) {
         const DType type = step.type_attribute(0);
         step.thread().out[0] = encode(type, decode(f32, step.operand(0))) | encode(type, decode(f32, step.operand(1)))
                                                                                 << type.bits();
       }},
      {"widen_pair",
       [](Step& step) {
         const DType type = step.type_attribute(0);
         step.thread().out[0] =
             encode(f16, decode(type, step.operand(0) & 0xff)) | encode(f16, decode(type, step.operand(0) >> 8)) << 16;
       }},
      {"widen_f16", [](Step& step) { step.thread().out[0] = f32_bits(decode(f16, step.operand(0))); }},
      {"approximate", approximate},
      {"pair_arithmetic", pair_arithmetic},
      {"permute_bytes", permute_bytes},
      {"bitwise", bitwise},
      {"round_to_whole", round_to_whole},
      {"ceil_to_i32", ceil_to_i32},
      {"extreme_number", extreme_number},
      {"bit_function", bit_function},
  };
}

const ModelSet kModels(math_models);

}  // namespace
}  // namespace heddle::sim
