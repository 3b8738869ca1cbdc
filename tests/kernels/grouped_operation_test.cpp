#include <cmath>

#include "heddle/kernels/grouped_gemm.h"
#include "tests/kernels/product.h"
#include "tests/support/reference.h"
#include "tests/support/targets.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// With `rows`, a has 9 of them.
void check_groups(const Numbers& sizes, int64_t m, GroupedGemmOptions options = {}, const Numbers& rows = {}) {
  constexpr int64_t kN = 136, kK = 72;
  const int64_t groups = std::ssize(sizes);
  const Product p{rows.empty() ? m : 9, groups * kN, kK};
  Numbers expected(m * kN, NAN);
  int64_t row = 0;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t left = std::llround(sizes[group]); left > 0 && row < m; --left, ++row) {
      const int64_t source = rows.empty() ? row : std::llround(rows[row]);
      for (int64_t column = 0; column < kN; ++column)
        expected[row * kN + column] = source >= 0 && source < p.m ? p.exact[source * p.n + group * kN + column] : 0;
    }
  }
  const Buffer index = device().upload(i32, {std::ssize(rows)}, rows);
  if (!rows.empty()) options.rows = index;
  const Buffer c = poisoned(f32, {m, kN});
  grouped_gemm(device(), {.max_sms = 4}, p.a_buffer, device().upload(bf16, {groups, kN, kK}, p.b),
               device().upload(i32, {groups}, sizes), c, options);
  check_equal(c.read(), expected);
}

}  // namespace

TEST_CASE("grouped_gemm is exact on empty, tiny and ragged groups") {
  for (const std::string& config :
       configs({"auto", "128x64,cluster=2x1", "256x64,cluster=1x2", "64x64,ping_pong"}, {"auto", "128x64"})) {
    INFO(config);
    check_groups({0, 1, 270, 0, 0, 64, 3}, 338, {.config = with(config).config});
  }
  check_groups(random_integers(70, 0, 2), 140);
  check_groups({0, 0}, 0);
  check_groups({}, 5);
}

TEST_CASE("grouped_gemm stays inside its tensors, whatever the sizes and the rows to gather") {
  check_groups({-5, 20, 2147483647, 2147483647, 7}, 90);
  check_groups({3, -2147483648.0, 4}, 90);
  check_groups({2, 5}, 7, {}, {8, 0, -1, 9, 3, 3, 2147483647});
}

TEST_CASE("grouped_gemm fuses SwiGLU, gathers, and takes block scales, on every target") {
  on_every_target([](const Device& on) {
    check_against_reference("grouped_gemm", "groups=3 m=70 n=48 k=44 tokens=20 activation=swiglu dtype=f16", on);
    if (on.target().has(Feature::fp8))
      check_against_reference("grouped_gemm", "groups=3 m=70 n=256 k=144 tokens=20 activation=swiglu dtype=e4m3", on);
    if (on.target().has(Feature::wgmma))
      check_against_reference("grouped_gemm", "groups=5 m=301 n=136 k=656 dtype=e4m3 config=256x128", on);
  });
}

TEST_CASE("grouped_gemm says what is wrong with its arguments") {
  const auto refused = [](const std::string& keys, const std::vector<std::string>& parts) {
    check_refused([&] { tool::Problem({operation_named("grouped_gemm"), typed_keys(keys)}, Target()).calls(); }, parts);
  };
  refused("dtype=f32", {"f32", "bf16"});
  refused("n=33 activation=swiglu", {"even", "33"});
  refused("config=64x64,swapped", {"swapped"});
  const Tensor a(nullptr, bf16, {8, 16});
  check_refused(
      [&] { grouped_gemm(device(), {}, a, Tensor(nullptr, bf16, {3, 16, 16}), Tensor(nullptr, i32, {4}), a); },
      {"sizes", "one for each matrix of b"});
}
