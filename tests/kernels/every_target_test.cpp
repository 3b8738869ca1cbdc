// The library's large default kernels, on every target. The plain row kernels have the same test in their file.

#include "heddle/kernels.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

void check_assembles(const Call& call, const Target& target) {
  const Report report = compile(call.record()).report;
  CAPTURE(call.id, to_string(target.arch), report.warnings);
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
}

void check_assembles(const std::string& name, const std::string& keys, const Target& target) {
  for (const Call& call : tool::Problem({operation_named(name), typed_keys(keys)}, target).calls())
    check_assembles(call, target);
}

}  // namespace

TEST_CASE("gemm assembles for every target with no spill") {
  for (const Target& target : all_targets()) {
    for (const DType type : {bf16, e4m3}) {
      if (type == e4m3 && !target.has(Feature::fp8)) continue;
      const Tensor operand(nullptr, type, {4096, 4096});
      check_assembles(gemm_call(target, operand, operand, Tensor(nullptr, bf16, {4096, 4096})), target);
      if (type != e4m3) continue;
      const GemmOptions by_block{.a_scale = Tensor(nullptr, f32, {4096, 32}),
                                 .b_scale = Tensor(nullptr, f32, {32, 32})};
      check_assembles(gemm_call(target, operand, operand, Tensor(nullptr, f32, {4096, 4096}), by_block), target);
    }
  }
}

TEST_CASE("the other GEMMs assemble for every target with no spill") {
  for (const Target& target : all_targets()) {
    for (const auto& [name, keys] : {std::pair("gemm", "m=1 n=2048 k=2048"),
                                     {"gemm", "m=4096 n=4096 k=4096 dtype=i8 row_scale=f32 column_scale=f32"},
                                     {"gemm", "activation=swiglu residual=f32 row_scale=f32 column_scale=f32"},
                                     {"grouped_gemm", "groups=8 m=16384 n=2048 k=4096"},
                                     {"int4_gemm", "m=16 n=28672 k=8192 repacked=1"},
                                     {"int4_gemm", "m=2048 n=28672 k=8192 repacked=1 zeros=1"}})
      check_assembles(name, keys, target);
  }
}

TEST_CASE("the norms, RoPE, sampling and the gradients assemble for every target with no spill") {
  for (const Target& target : all_targets()) {
    for (const auto& [name, keys] : {std::pair("layer_norm", "cols=4096 bias=bf16 residual=bf16"),
                                     {"rmsnorm_backward", "cols=4096 dsum=bf16"},
                                     {"layer_norm_backward", "cols=32768 bias=bf16"},
                                     {"layer_norm_backward", "cols=3072 bias=bf16"},
                                     {"cross_entropy_backward", "cols=128256"},
                                     {"rope_append", ""},
                                     {"sample", "rows=1 cols=128256"}})
      check_assembles(name, keys, target);
  }
}

TEST_CASE("attention assembles for every target with no spill") {
  for (const Target& target : all_targets()) {
    for (const auto& [dim, causal] : {std::pair(128, false), std::pair(128, true), std::pair(64, true)}) {
      const Tensor x(nullptr, bf16, {4, 4096, 16, dim});
      check_assembles(attention_call(target, x, x, x, x, {.causal = causal}), target);
    }
  }
}
