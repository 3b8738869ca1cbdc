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
  };
}

const ModelSet kModels(math_models);

}  // namespace
}  // namespace heddle::sim
