// Arithmetic that the IR's own ops do not cover: narrow floats, and the special function unit.

#include "src/ir/table/table.h"

namespace heddle::ir {

namespace {

// {DType}: two f32 to a pair, the first in the low half.
Instruction narrow_pair(const Attributes& a) {
  const DType type = type_of(a.at(0));
  const bool is_fp8 = type == e4m3 || type == e5m2;
  if (!is_fp8 && type != f16 && type != bf16) fail("there is no conversion from f32 to {}", type);
  return {.ptx = format("cvt.rn{}.{}x2.f32 $0, $2, $1;", is_fp8 ? ".satfinite" : "", type),
          .results = {unsigned_type(2 * type.bits())},
          .operands = {f32, f32},
          .effect = Effect::none,
          .needs = is_fp8 ? Needs::sm_90 : Needs::sm_80,
          .ptx_version = is_fp8 ? 78 : 70};
}

// {DType}: a pair of fp8 to a pair of f16.
Instruction widen_pair(const Attributes& a) {
  const DType type = type_of(a.at(0));
  if (type != e4m3 && type != e5m2) fail("there is no conversion from {} to f16", type);
  return {.ptx = format("cvt.rn.f16x2.{}x2 $0, $1;", type),
          .results = {u32},
          .operands = {u16},
          .effect = Effect::none,
          .needs = Needs::sm_90,
          .ptx_version = 78};
}

// {function, flushes subnormals}
Instruction approximate(const Attributes& a) {
  const std::string function = pick(a.at(0), {"ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh"});
  return {.ptx = format("{}.approx{}.f32 $0, $1;", function, a.at(1) != 0 && function != "tanh" ? ".ftz" : ""),
          .results = {f32},
          .operands = {f32},
          .effect = Effect::none};
}

std::vector<Family> math_families() {
  return {
      {"narrow_pair", narrow_pair},
      {"widen_pair", widen_pair},
      {"widen_f16",
       [](const Attributes&) -> Instruction {
         return {.ptx = "cvt.f32.f16 $0, $1;", .results = {f32}, .operands = {f16}, .effect = Effect::none};
       }},
      {"approximate", approximate},
  };
}

const TablePart kPart(math_families);

}  // namespace
}  // namespace heddle::ir
