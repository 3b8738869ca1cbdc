#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

double gemm_error(DType type, int64_t m, int64_t n, int64_t k, const samples::GemmConfig& config = {},
                  int max_sms = 0) {
  const Numbers a = random_normals(m * k, type, 1);
  const Numbers b = random_normals(n * k, type, 2);
  const Buffer c = poisoned(type, {m, n});
  launch(samples::plain_gemm(device().target(), type, config),
         {device().upload(type, {m, k}, a), device().upload(type, {n, k}, b), c}, {.max_sms = max_sms});
  return relative_error(c.read(), host_gemm(a, b, m, n, k));
}

}  // namespace

TEST_CASE("the plain GEMM is right on ragged shapes") {
  CHECK(gemm_error(bf16, 1, 8, 8) < 4e-3);
  CHECK(gemm_error(bf16, 129, 264, 72) < 4e-3);
  CHECK(gemm_error(f16, 129, 264, 72) < 5e-4);
}

TEST_CASE("the plain GEMM is right when each block takes several tiles") {
  CHECK(gemm_error(bf16, 520, 264, 328, {}, 2) < 4e-3);
  CHECK(gemm_error(bf16, 300, 360, 136, {.tile_n = 176, .stages = 2, .cluster = 1}, 2) < 4e-3);
}

TEST_CASE("the plain GEMM takes empty problems") {
  CHECK(gemm_error(bf16, 0, 8, 8) == 0);
  CHECK(gemm_error(bf16, 8, 0, 8) == 0);
  CHECK(gemm_error(bf16, 130, 16, 0) == 0);
}

TEST_CASE("the plain GEMM compiles with no spills and no serialised wgmma") {
  const Report report = compile(samples::plain_gemm({}, bf16)).report;
  CHECK(report.registers == 168);
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
}
