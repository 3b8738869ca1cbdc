#include "samples/kernels/int4_gemm.h"

#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Small whole numbers, and scales that are multiples of a quarter, make every sum exact in f32.
void check_product(DType type, int64_t m, int64_t n, int64_t k, const samples::Int4GemmConfig& config = {},
                   int max_sms = 0) {
  CAPTURE(to_string(type), m, n, k, config.tile_m);
  const int64_t groups = k / samples::kInt4Group;
  const Numbers a = random_integers(m * k, -3, 3, 1);
  const Numbers w = random_integers(n * k, -8, 7, 2);
  Numbers scales = random_integers(n * groups, -9, 9, 3);
  for (double& scale : scales) scale /= 4;
  const Buffer c = poisoned(type, {m + 1, n + 8});
  launch(samples::int4_gemm(device().target(), type, config),
         {device().upload(type, {m, k}, a), device().upload(i4, {n, k}, w), device().upload(type, {n, groups}, scales),
          c.slice(0, 0, m).slice(1, 0, n)},
         {.max_sms = max_sms});

  const Numbers scaled = tabulate(n * k, [&](int64_t at) { return w[at] * scales[at / samples::kInt4Group]; });
  const Numbers product = host_gemm(a, scaled, m, n, k);
  check_equal(c.read(), tabulate(c.size(), [&](int64_t at) -> double {
                const auto [row, col] = std::div(at, n + 8);
                return row < m && col < n ? decode(type, encode(type, product[row * n + col])) : NAN;
              }));
}

}  // namespace

TEST_CASE("int4_gemm is exact on ragged shapes") {
  check_product(bf16, 1, 8, 128, {.tile_m = 8});
  check_product(bf16, 131, 200, 256);
  check_product(f16, 21, 136, 384, {.tile_m = 24});
}

TEST_CASE("int4_gemm is exact when each block takes several tiles") {
  check_product(bf16, 37, 328, 640, {.tile_m = 16, .stages = 3}, 1);
  if (!device().is_simulated()) check_product(f16, 140, 1032, 1152, {}, 4);
}

TEST_CASE("int4_gemm takes empty problems") {
  check_product(bf16, 0, 8, 128);
  check_product(bf16, 8, 0, 128);
  check_product(bf16, 9, 16, 0);
}

TEST_CASE("int4_gemm refuses f32, which wgmma would round unasked") {
  check_refused([] { samples::int4_gemm({}, f32); }, {"bf16 or f16", "f32"});
}

TEST_CASE("int4_gemm compiles with no spills and no serialised wgmma") {
  for (const int tile_m : {8, 16, 128}) {
    const Report report = compile(samples::int4_gemm({}, bf16, {.tile_m = tile_m})).report;
    CHECK(report.spill_bytes == 0);
    CHECK(report.warnings.empty());
  }
}
