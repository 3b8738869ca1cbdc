// The accurate elementary functions, in f32. Each reduces its argument to a short interval and evaluates a polynomial
// there. Coefficients that are not a Taylor series interpolate the function named beside them at Chebyshev points.

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "heddle/dsl/math.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;
using std::numbers::ln2;
using std::numbers::log2e;

namespace {

using Coefficients = std::vector<double>;

constexpr uint32_t kSign = 0x80000000;

/// What f32 cannot hold of a constant.
double low_part(double number) { return number - static_cast<float>(number); }

/// The constant term comes first.
Value polynomial(const Value& x, const Coefficients& coefficients) {
  Operand sum = constant(f32, coefficients.back());
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next) sum = fma(sum, x, *next);
  return sum.value();
}

Value with_sign_flipped_by(const Value& x, const Value& bits) { return (x.bitcast(u32) ^ (bits & kSign)).bitcast(f32); }

/// The whole number nearest to `x * scale`, if that is below 2^22 in size.
struct Nearest {
  Nearest(const Value& x, double scale) : Nearest(fma(x, scale, kLever)) {}

  Value real, integer;

 private:
  /// Its last place is worth 1, so adding it rounds away the fraction.
  static constexpr float kLever = 0x1.8p23F;
  explicit Nearest(const Value& sum) : real(sum - kLever), integer(sum.bitcast(i32) - std::bit_cast<int32_t>(kLever)) {}
};

/// exp(rate * r) * 2^power, for |rate * r| <= log(2) / 2.
Value scaled_exponential(const Value& r, double rate, const Value& power) {
  Coefficients series{1};
  for (int degree = 1; degree <= 7; ++degree) series.push_back(series.back() * rate / degree);
  // In two steps, since 2^power itself may be out of range.
  const auto two_to = [](const Value& exponent) { return ((exponent + 127) << 23).bitcast(f32); };
  const Value half = power >> 1;
  return polynomial(r, series) * two_to(half) * two_to(power - half);
}

Value exp_f32(const Value& x) {
  const Value bounded = max(min(x, 89), -105);
  const Nearest power(bounded, log2e);
  return scaled_exponential(fma(power.real, -low_part(ln2), fma(power.real, -ln2, bounded)), 1, power.integer);
}

Value exp2_f32(const Value& x) {
  const Value bounded = max(min(x, 129), -151);
  const Nearest power(bounded, 1);
  return scaled_exponential(bounded - power.real, ln2, power.integer);
}

/// Writes x as 2^exponent * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2), and log(1 + f) as f + f * rest.
template <class Combine>
Value logarithm(const Value& x, Combine combine) {
  const Value is_subnormal = x < 0x1p-126;
  const Value bits = select(is_subnormal, x * 0x1p24, x).bitcast(i32);
  const Value exponent = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const Value f = (bits - (exponent << 23)).bitcast(f32) - 1;
  // (log(1 + f) - f) / f^2
  const Value rest = f * polynomial(f, {-0.5, 0.333333224, -0.250000119, 0.200014472, -0.166675374, 0.142323181,
                                        -0.124208145, 0.118121363, -0.115572885, 0.0676902458});
  const Value ordinary = combine((exponent - select(is_subnormal, 24, 0)).to(f32), f, rest);
  const Value special = select(x == 0, -HUGE_VAL, select(x < 0, NAN, x));
  return select((x > 0) & (x < HUGE_VAL), ordinary, special);
}

Value log_f32(const Value& x) {
  return logarithm(x, [](const Value& exponent, const Value& f, const Value& rest) {
    // The high part of log(2) is short enough for its product with the exponent to be exact.
    constexpr double kHigh = 0x1.62e4p-1;
    return fma(exponent, kHigh, f + fma(f, rest, exponent * (ln2 - kHigh)));
  });
}

Value log2_f32(const Value& x) {
  return logarithm(x, [](const Value& exponent, const Value& f, const Value& rest) {
    return exponent + fma(f, log2e, f * fma(rest, log2e, low_part(log2e)));
  });
}

/// A large x in quarter turns, modulo 4, with 62 bits of fraction. Of the bits of 2 / pi, the earlier ones add only
/// whole turns and the later ones too little to matter, so a window of 96 is enough.
Value quarter_turns(const Value& x) {
  // 2 / pi, after 32 zeros.
  constexpr std::array<uint64_t, 5> kBits{0x00000000a2f9836e, 0x4e441529fc2757d1, 0xf534ddc0db629599,
                                          0x3c43904100000000, 0};
  const Value bits = x.bitcast(u32);
  const Value start = (bits >> 23) - 120;
  const auto word = [&](size_t index) {
    return select(start < 64, constant(u64, kBits[index]),
                  select(start < 128, constant(u64, kBits[index + 1]), kBits[index + 2]));
  };
  const auto window = [&](size_t index) {
    return word(index) << (start & 63) | word(index + 1) >> (64 - (start & 63));
  };
  const Value significand = ((bits & 0x7fffff) | 0x800000).to(u64);
  return significand * window(0) + (significand * (window(1) >> 32) >> 32);
}

/// sin(x + quarters * pi / 2), for x >= 0.
Value sine(const Value& x, int quarters) {
  const Nearest turns(x, 2 * std::numbers::inv_pi);
  Var quadrant(turns.integer);
  Var r(x);
  for (const double part : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) r = fma(turns.real, -part, r);
  if_(x > 0x1p16, [&] {
    const Value exact = quarter_turns(x);
    quadrant = ((exact + (uint64_t{1} << 61)) >> 62).to(i32);
    // The last term makes a NaN of infinity.
    r = ((exact << 2).to(i64).to(f64) * (std::numbers::pi * 0x1p-65)).to(f32) + (x - x);
  });
  quadrant += quarters;
  const Value square = r * r;
  const Value odd = fma(polynomial(square, {-1 / 6.0, 1 / 120.0, -1 / 5040.0, 1 / 362880.0}) * square, r, r);
  const Value even = polynomial(square, {1, -1 / 2.0, 1 / 24.0, -1 / 720.0, 1 / 40320.0, -1 / 3628800.0});
  return with_sign_flipped_by(select((quadrant & 1) == 0, odd, even), quadrant.get().bitcast(u32) << 30);
}

Value tanh_of_positive(const Value& x) {
  const Value square = x * x;
  // (tanh(x) / x - 1) / x^2, in x^2
  const Value bend =
      polynomial(square, {-0.333333343, 0.133333042, -0.0539592579, 0.0217689183, -0.00834394526, 0.00229274505});
  return select(x < 0.625, fma(bend * square, x, x), 1 - 2 / (exp_f32(x + x) + 1));
}

Value erf_of_positive(const Value& x) {
  // erf(x) / x - 1, in x^2
  const Value excess = polynomial(
      x * x, {0.128379166, -0.37612626, 0.112835944, -0.0268542115, 0.00518908724, -0.00080168643, 7.87587487e-05});
  // log(1 - erf(x)), in x - 1. From 4 on, the result rounds to 1.
  const Value tail = polynomial(min(x, 4) - 1, {-1.84960556, -2.63896775, -0.84310472, -0.041575741, 0.0100778081,
                                                -0.00205430086, 0.000320239575, -3.29608301e-05, 1.6371514e-06});
  return select(x < 1, fma(excess, x, x), 1 - exp_f32(tail));
}

using Function = Value (*)(const Value&);

Value odd_extension(Function of_positive, const Value& x) {
  return with_sign_flipped_by(of_positive(abs(x)), x.bitcast(u32));
}

Value in_f32(const char* name, const Operand& x, Function function) {
  const CallSite site(x.at());
  const DType type = x.type();
  if (type != f32 && type != f16 && type != bf16)
    refuse(x.at(), "{} works on f16, bf16 and f32, not on {}; convert it with .to() first", name, type);
  return function(x.value().to(f32)).to(type);
}

}  // namespace

Value exp(const Operand& x) { return in_f32("exp", x, exp_f32); }
Value exp2(const Operand& x) { return in_f32("exp2", x, exp2_f32); }
Value log(const Operand& x) { return in_f32("log", x, log_f32); }
Value log2(const Operand& x) { return in_f32("log2", x, log2_f32); }

Value sin(const Operand& x) {
  return in_f32("sin", x,
                [](const Value& wide) { return odd_extension([](const Value& size) { return sine(size, 0); }, wide); });
}

Value cos(const Operand& x) {
  return in_f32("cos", x, [](const Value& wide) { return sine(abs(wide), 1); });
}

Value tanh(const Operand& x) {
  return in_f32("tanh", x, [](const Value& wide) { return odd_extension(tanh_of_positive, wide); });
}

Value erf(const Operand& x) {
  return in_f32("erf", x, [](const Value& wide) { return odd_extension(erf_of_positive, wide); });
}

}  // namespace heddle
