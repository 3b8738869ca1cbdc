#pragma once

// Floats narrower than f32. All their conversions go through f32.

#include "heddle/dsl/value.h"

namespace heddle::dsl {

inline bool is_fp8(DType type) { return type == e4m3 || type == e5m2; }

/// A narrow float as f32, exactly.
Value widen_to_f32(const Value& value);
/// Any number as the narrow float `type`, rounded once.
Value round_to_narrow(const Value& value, DType type);

}  // namespace heddle::dsl
