// Arithmetic that the IR's own ops do not cover: narrow floats, packed words, bits, rounding, and the special function
// unit.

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
          .needs = only_if(is_fp8, Feature::fp8),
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
          .needs = Feature::fp8,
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

Instruction pure(std::string ptx, DType result, std::vector<DType> operands) {
  return {.ptx = std::move(ptx), .results = {result}, .operands = std::move(operands), .effect = Effect::none};
}

// {function, DType}
Instruction pair_arithmetic(const Attributes& a) {
  const DType type = type_of(a.at(1));
  if (type != f16 && type != bf16) fail("arithmetic on pairs takes f16 or bf16, not {}", type);
  const bool is_fma = a.at(0) == 0;
  return pure(
      format("{}.{}x2 $0, $1, $2{};", pick(a.at(0), {"fma.rn", "min.NaN", "max.NaN"}), type, is_fma ? ", $3" : ""), u32,
      std::vector(is_fma ? 3 : 2, u32));
}

DType wide_float(int64_t code) {
  const DType type = type_of(code);
  if (type != f32 && type != f64) fail("this instruction takes f32 or f64, not {}", type);
  return type;
}

// {direction, DType}: to a whole number of the same type.
Instruction round_to_whole(const Attributes& a) {
  const DType type = wide_float(a.at(1));
  return pure(format("cvt.{0}.{1}.{1} $0, $1;", pick(a.at(0), {"rni", "rzi", "rmi", "rpi"}), type), type, {type});
}

// {is the maximum, DType}: a single NaN loses.
Instruction extreme_number(const Attributes& a) {
  const DType type = wide_float(a.at(1));
  return pure(format("{}.{} $0, $1, $2;", pick(a.at(0), {"min", "max"}), type), type, {type, type});
}

// {function, bits}
Instruction bit_function(const Attributes& a) {
  if (a.at(1) != 32 && a.at(1) != 64) throw std::out_of_range("attribute");
  const DType word = unsigned_type(static_cast<int>(a[1]));
  const std::string function = pick(a.at(0), {"popc", "clz", "brev"});
  return pure(format("{}.b{} $0, $1;", function, a[1]), function == "brev" ? word : i32, {word});
}

std::vector<Family> math_families() {
  return {
      {"narrow_pair", narrow_pair},
      {"widen_pair", widen_pair},
      {"widen_f16", [](const Attributes&) { return pure("cvt.f32.f16 $0, $1;", f32, {f16}); }},
      {"approximate", approximate},
      {"pair_arithmetic", pair_arithmetic},
      {"permute_bytes", [](const Attributes&) { return pure("prmt.b32 $0, $1, $2, $3;", u32, {u32, u32, u32}); }},
      // {truth table}
      {"bitwise",
       [](const Attributes& a) {
         if (a.at(0) < 0 || a.at(0) > 255) fail("a truth table of three inputs is from 0 to 255, not {}", a.at(0));
         return pure(format("lop3.b32 $0, $1, $2, $3, {};", a.at(0)), u32, {u32, u32, u32});
       }},
      {"round_to_whole", round_to_whole},
      {"ceil_to_i32", [](const Attributes&) { return pure("cvt.rpi.ftz.s32.f32 $0, $1;", i32, {f32}); }},
      {"extreme_number", extreme_number},
      {"bit_function", bit_function},
  };
}

const TablePart kPart(math_families);

}  // namespace
}  // namespace heddle::ir
