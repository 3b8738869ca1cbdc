#pragma once

// Work on several narrow numbers at once. Any thread calls these.

#include <vector>

#include "heddle/dsl/value.h"

namespace heddle {

/// Each value converted as `Value::to` would, but two at a time where that is faster: fp8 to any type, 4-bit integers
/// to f16 and bf16, and 8-bit integers to f16.
std::vector<Value> convert(const std::vector<Value>& values, DType type, SourceLine at = {});

/// Four bytes picked from two u32. Hex digit i of `selector` names byte i of the result: 0 to 3 from `low`, 4 to 7 from
/// `high`; with 8 added, that byte's top bit fills it.
Value permute_bytes(const Operand& low, const Operand& high, const Operand& selector);

/// Any bitwise function of three u32, in one instruction (LOP3). `table` is that function of 0xf0, 0xcc and 0xaa: for
/// `(a & b) | c` it is `(0xf0 & 0xcc) | 0xaa`. Written with operators, one with two constants takes two instructions.
Value bitwise(const Operand& a, const Operand& b, const Operand& c, int table);

/// Arithmetic on both halves of u32 words from `pack`, in one instruction. `type` is f16 or bf16. Each half gets what
/// the scalar operation would give.
namespace pairs {

Value add(DType type, const Operand& a, const Operand& b);
Value subtract(DType type, const Operand& a, const Operand& b);
Value multiply(DType type, const Operand& a, const Operand& b);
Value fma(DType type, const Operand& a, const Operand& b, const Operand& c);
Value min(DType type, const Operand& a, const Operand& b);
Value max(DType type, const Operand& a, const Operand& b);

}  // namespace pairs
}  // namespace heddle
