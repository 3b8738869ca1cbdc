#pragma once

// Functions of floats. Any thread calls them.

#include "heddle/dsl/value.h"

namespace heddle {

// These take 16-bit floats, f32 and f64.

/// Correctly rounded.
Value sqrt(const Operand& x);
Value reciprocal(const Operand& x);
/// 1 / sqrt(x), within 1.5 ulps.
Value rsqrt(const Operand& x);
/// To a whole number of the same type: the nearest (with ties to even), toward zero, down and up.
Value rint(const Operand& x);
Value trunc(const Operand& x);
Value floor(const Operand& x);
Value ceil(const Operand& x);
/// As `min` and `max`, but a NaN loses to a number.
Value fmin(const Operand& a, const Operand& b);
Value fmax(const Operand& a, const Operand& b);

// These compute in f32, and take 16-bit floats too. They are made of plain arithmetic, so every device gives the same
// bits. Their bounds hold for all arguments, subnormals included.

/// Within 1 ulp.
Value exp(const Operand& x);
Value exp2(const Operand& x);
Value log(const Operand& x);
Value log2(const Operand& x);
/// Within 2 ulps.
Value sin(const Operand& x);
Value cos(const Operand& x);
Value tanh(const Operand& x);
Value erf(const Operand& x);

/// The special function unit's approximations, on f32: one instruction each, good to about 2^-22 (`tanh`: 2^-11).
/// Subnormals count as zero.
namespace approx {

Value exp2(const Operand& x);
Value log2(const Operand& x);
Value reciprocal(const Operand& x);
Value rsqrt(const Operand& x);
Value sqrt(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value tanh(const Operand& x);
/// `exp2(x * log2(e))` and `log2(x) * log(2)`.
Value exp(const Operand& x);
Value log(const Operand& x);
/// `ceil(x).to(i32)`.
Value ceil_to_i32(const Operand& x);

}  // namespace approx
}  // namespace heddle
