#include "samples/kernels/grouped_gemm.h"

#include <algorithm>
#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Whole numbers make every sum exact. Rows of no group hold NaN in `a`, and must keep their poison in `c`.
void check_groups(DType type, const Numbers& sizes, int64_t m, int64_t n, int64_t k,
                  const samples::GroupedGemmConfig& config = {}, int max_sms = 3) {
  CAPTURE(to_string(type), sizes, m, n, k);
  const int64_t groups = std::ssize(sizes);
  Numbers a = random_integers(m * k, -4, 4, 1);
  const Numbers b = random_integers(groups * n * k, -4, 4, 2);
  Numbers expected;
  int64_t first = 0;
  for (int64_t group = 0; group < groups; ++group) {
    const auto rows = std::clamp<int64_t>(sizes[group], 0, m - first);
    const Numbers own_a(a.begin() + first * k, a.begin() + (first + rows) * k);
    const Numbers own_b(b.begin() + group * n * k, b.begin() + (group + 1) * n * k);
    for (const double sum : host_gemm(own_a, own_b, rows, n, k)) expected.push_back(decode(type, encode(type, sum)));
    first += rows;
  }
  std::fill(a.begin() + first * k, a.end(), NAN);
  expected.resize((m + 1) * n, NAN);

  const Buffer c = poisoned(type, {m + 1, n});
  launch(samples::grouped_gemm(device().target(), type, config),
         {device().upload(type, {m, k}, a), device().upload(type, {groups, n, k}, b),
          device().upload(i32, {groups}, sizes), c.slice(0, 0, m)},
         {.max_sms = max_sms});
  check_equal(c.read(), expected);
}

}  // namespace

TEST_CASE("grouped_gemm keeps each tile to its own group's rows") {
  check_groups(bf16, {0, 1, 129, 0, 0, 128, 17, 0}, 275, 264, 72);
  check_groups(f16, {3, 5, 1, 70}, 100, 40, 328, {.tile_n = 24, .stages = 2}, 1);
}

TEST_CASE("grouped_gemm stays inside its tensors whatever the sizes say") {
  check_groups(bf16, {-5, 20, 2147483647, 2147483647, 9}, 50, 8, 8);
}

TEST_CASE("grouped_gemm takes empty problems") {
  check_groups(bf16, {}, 4, 8, 8);
  check_groups(bf16, {0, 0}, 4, 8, 8);
  check_groups(bf16, {0}, 0, 8, 8);
  check_groups(bf16, {3, 2}, 5, 8, 0);
}

TEST_CASE("grouped_gemm is exact on a whole device") {
  const bool small = device().is_simulated();
  check_groups(bf16, random_integers(small ? 3 : 24, 0, 200), small ? 600 : 4800, small ? 16 : 520, 136, {}, 0);
}

TEST_CASE("grouped_gemm compiles with no spills and no serialised wgmma") {
  const Report report = compile(samples::grouped_gemm({}, bf16)).report;
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
}
