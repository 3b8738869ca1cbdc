#pragma once

// Functions of floats. Any thread calls them.

#include "heddle/dsl/value.h"

namespace heddle {

/// Correctly rounded.
Value sqrt(const Operand& x);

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

}  // namespace approx
}  // namespace heddle
