#include <cmath>
#include <set>

#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

double product_error(const Kernel& gemm, DType type, int64_t m, int64_t n, int64_t k, int max_sms = 0) {
  const Numbers a = random_normals(m * k, type, 1);
  const Numbers b = random_normals(n * k, type, 2);
  const Buffer c = poisoned(type, {m, n});
  launch(gemm, {device().upload(type, {m, k}, a), device().upload(type, {n, k}, b), c}, {.max_sms = max_sms});
  return relative_error(c.read(), host_gemm(a, b, m, n, k));
}

double gemm_error(DType type, int64_t m, int64_t n, int64_t k, const samples::GemmConfig& config = {},
                  int max_sms = 0) {
  return product_error(samples::plain_gemm(device().target(), type, config), type, m, n, k, max_sms);
}

void check_no_warnings(const Kernel& kernel) {
  const Report report = compile(kernel).report;
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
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

TEST_CASE("the plain GEMM is right when clusters take one tile each") {
  CHECK(gemm_error(bf16, 264, 136, 72, {.tile_n = 128, .persistent = false}) < 4e-3);
}

TEST_CASE("the plain GEMM refuses a ring of one stage, on which it would hang") {
  check_refused([] { samples::plain_gemm({}, bf16, {.stages = 1}); }, {"2 stages or more"});
}

TEST_CASE("the plain GEMM compiles with no spills and no serialised wgmma") {
  CHECK(compile(samples::plain_gemm({}, bf16)).report.registers == 168);
  check_no_warnings(samples::plain_gemm({}, bf16));
}

TEST_CASE("the one-stage GEMM is right in f16, and on empty problems") {
  const Kernel gemm = samples::wgmma_gemm(device().target(), f16);
  CHECK(product_error(gemm, f16, 129, 136, 200) < 5e-4);
  CHECK(product_error(gemm, f16, 0, 8, 8) == 0);
  CHECK(product_error(gemm, f16, 3, 8, 0) == 0);
}

TEST_CASE("each step of the ladder is another kernel, is right, and compiles cleanly") {
  std::set<std::string> hashes;
  for (int step = 1; step <= samples::kLadderSteps; ++step) {
    INFO("step " << step);
    const Kernel gemm = samples::gemm_ladder(device().target(), bf16, step);
    CHECK(hashes.insert(gemm.hash()).second);
    CHECK(product_error(gemm, bf16, 129, 264, 328) < 4e-3);
    check_no_warnings(gemm);
  }
  CHECK(samples::gemm_ladder({}, bf16, samples::kLadderSteps).hash() == samples::plain_gemm({}, bf16).hash());
  for (const int step : {0, 6}) check_refused([&] { samples::gemm_ladder({}, bf16, step); }, {"steps 1 to 5"});
}

TEST_CASE("the fused GEMM adds its bias and applies SiLU, and compiles cleanly") {
  constexpr int64_t kM = 130, kN = 264, kK = 8;  // So shallow that the bias and SiLU's bend both weigh in the result.
  for (const DType type : {bf16, f16}) {
    const Numbers a = random_normals(kM * kK, type, 1);
    const Numbers b = random_normals(kN * kK, type, 2);
    const Numbers bias = random_normals(kN, type, 3);
    const Buffer c = poisoned(type, {kM, kN});
    const Kernel gemm = samples::fused_gemm(device().target(), type);
    launch(
        gemm,
        {device().upload(type, {kM, kK}, a), device().upload(type, {kN, kK}, b), device().upload(type, {kN}, bias), c},
        {.max_sms = 2});
    const Numbers product = host_gemm(a, b, kM, kN, kK);
    const Numbers expected = tabulate(kM * kN, [&](int64_t at) {
      const double x = product[at] + bias[at % kN];
      return x / (1 + std::exp(-x));
    });
    CHECK(relative_error(c.read(), expected) < (type == bf16 ? 4e-3 : 5e-4));
    check_no_warnings(gemm);
  }
}
