// The GEMM beyond one kernel on 16 bits: its other types, what it fuses, and its forms for thin and unaligned operands.

#include <cmath>

#include "tests/kernels/product.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// One of each way in which sums reach the epilogue.
Configs every_route() {
  return configs({"128x64", "64x32,swapped", "64x64,splits=2", "64x64,global_splits=3", "16x16,splits=4,matvec"},
                 {"64x64", "64x32,swapped", "64x64,global_splits=3", "16x16,splits=4,matvec"});
}

size_t launches_of(const std::string& keys) {
  return tool::Problem({operation_named("gemm"), typed_keys(keys)}, Target()).calls().size();
}

}  // namespace

TEST_CASE("gemm is exact as a matrix-vector product, and when split through global memory") {
  const Configs thin{"16x8,splits=8,matvec", "32x16,splits=3,matvec", "64x32,global_splits=5",
                     "64x16,swapped,global_splits=2"};
  for (const auto& [m, n, k] :
       std::vector<std::array<int64_t, 3>>{{1, 40, 1096}, {19, 75, 136}, {0, 8, 8}, {5, 0, 8}, {5, 8, 0}}) {
    const Product p{m, n, k};
    for (const std::string& config : configs(thin, thin)) {
      CAPTURE(m, n, k, config);
      if (config != "auto") CHECK(to_string(parse_gemm_config(config)) == config);
      check_equal(p.call(with(config)), p.exact);
    }
  }
}

TEST_CASE("gemm applies scales, alpha, a bias, an activation and a residual, in that order") {
  const Product p{21, GENERATE(72, 67), 200};
  const Numbers of_rows = random_integers(p.m, 1, 3, 3), of_columns = random_integers(p.n, -2, 2, 4);
  const Numbers bias = random_integers(p.n, -9, 9, 5), residual = random_integers(p.m * p.n, -9, 9, 6);
  const Buffer row_scale = device().upload(f32, {p.m}, of_rows);
  const Buffer column_scale = device().upload(bf16, {p.n}, of_columns);
  const Buffer bias_buffer = device().upload(f16, {p.n}, bias);
  const Buffer residual_buffer = device().upload(bf16, {p.m, p.n}, residual);
  const Numbers expected = tabulate(p.m * p.n, [&](int64_t i) {
    return std::max(0.5 * p.exact[i] * of_rows[i / p.n] * of_columns[i % p.n] + bias[i % p.n], 0.0) - 3 * residual[i];
  });
  for (const std::string& config : every_route()) {
    INFO(config);
    check_equal(p.call({.bias = bias_buffer,
                        .activation = Activation::relu,
                        .config = with(config).config,
                        .residual = residual_buffer,
                        .alpha = 0.5,
                        .beta = -3,
                        .row_scale = row_scale,
                        .column_scale = column_scale}),
                expected);
  }
}

TEST_CASE("gemm adds to c in place") {
  const Product p{12, 72, 200};
  for (const std::string& config : every_route()) {
    INFO(config);
    const Buffer c = device().upload(f32, {p.m, p.n}, counting(p.m * p.n));
    gemm(device(), {}, p.a_buffer, p.b_buffer, c, {.config = with(config).config, .residual = c});
    check_equal(c.read(), tabulate(c.size(), [&](int64_t i) { return p.exact[i] + static_cast<double>(i + 1); }));
  }
}

TEST_CASE("gemm fuses tanh-GELU and SiLU") {
  const Product p{40, 48, 8};
  const auto expected = [&](const std::function<double(double)>& function) {
    return tabulate(p.m * p.n, [&](int64_t i) { return function(p.exact[i]); });
  };
  const Numbers gelu = expected(
      [](double x) { return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; });
  CHECK(relative_error(p.run({.activation = Activation::gelu_tanh}), gelu) < 1e-6);
  CHECK(relative_error(p.run({.activation = Activation::gelu_tanh}, bf16), gelu) < 0x1p-9);
  CHECK(relative_error(p.run({.activation = Activation::silu}),
                       expected([](double x) { return x / (1 + std::exp(-x)); })) < 1e-6);
}

TEST_CASE("gemm of i8 gives exact sums beyond f32's 24 bits") {
  const int64_t k = 2200;
  const Numbers a = random_integers(3 * k, 101, 127, 1), b = random_integers(24 * k, -128, -99, 2);
  const Buffer c = poisoned(i32, {3, 24});
  for (const std::string& config :
       configs({"auto", "64x24,splits=2", "64x24,global_splits=2"}, {"auto", "64x32,global_splits=2"}, i8)) {
    INFO(config);
    gemm(device(), {}, device().upload(i8, {3, k}, a), device().upload(i8, {24, k}, b), c, with(config));
    check_equal(c.read(), host_gemm(a, b, 3, 24, k));
  }
}

TEST_CASE("gemm takes f32 on request, and rounds it to the nearest tf32") {
  const Product p{70, 40, 100, f32};
  check_refused([&] { p.call(); }, {"f32", "tf32"});
  check_equal(p.call({.tf32 = true}), p.exact);
  const Buffer c = poisoned(f32, {1, 1});
  gemm(device(), {}, device().upload(f32, {1, 1}, {1 + 0x3p-12}), device().upload(f32, {1, 1}, {1}), c, {.tf32 = true});
  check_equal(c.read(), {1 + 0x1p-10});
}

TEST_CASE("gemm takes e5m2, alone or with e4m3, and block scales with SwiGLU") {
  if (skipped_without(Feature::fp8)) return;
  for (const char* keys : {"m=70 n=72 k=144 dtype=e5m2", "m=9 n=40 k=130 dtype=e5m2 b_dtype=e4m3 scales=tensor",
                           "m=70 n=40 k=144 dtype=e4m3 b_dtype=e5m2 row_scale=f32 column_scale=f32",
                           "m=70 n=256 k=272 dtype=e4m3 scales=block activation=swiglu",
                           "batch=2 m=33 n=136 k=1200 dtype=e4m3 scales=block bias=bf16"})
    check_against_reference("gemm", keys);
}

TEST_CASE("gemm copies an operand that TMA cannot address, unless it may have no temporaries") {
  CHECK(launches_of("m=4096 n=4096 k=4095") == 3);
  CHECK(launches_of("m=4096 n=4096 k=4095 temporaries=0") == 1);
  for (const auto& [m, n, k] : std::vector<std::array<int64_t, 3>>{{70, 257, 511}, {1, 9, 3}, {0, 9, 3}}) {
    const Product p{m, n, k};
    check_equal(p.call(), p.exact);
  }
  check_against_reference("gemm", "batch=3 m=9 n=34 k=131 activation=swiglu bias=f32");
  check_against_reference("gemm", "m=33 n=17 k=131 dtype=i8 scales=tensor");
}

TEST_CASE("a split through global memory gives the same bits every time, and with batch_invariant, every m does") {
  const int64_t m = 150, n = 64, k = 4096;
  const Buffer a = device().upload(bf16, {m, k}, random_normals(m * k, bf16, 1));
  const Buffer b = device().upload(bf16, {n, k}, random_normals(n * k, bf16, 2));
  const auto first_row = [&](int64_t rows, const GemmOptions& options) {
    const Buffer c = poisoned(f32, {rows, n});
    gemm(device(), {}, a.slice(0, 0, rows), b, c, options);
    const Numbers all = c.read();
    return Numbers(all.begin(), all.begin() + n);
  };
  const GemmOptions split = with(configs({"64x64,global_splits=8"}, {"64x64,global_splits=8"})[0]);
  for (int again = 0; again < 3; ++again) check_equal(first_row(8, split), first_row(8, split));
  const GemmOptions invariant{.batch_invariant = true};
  for (const int64_t rows : {int64_t{13}, int64_t{64}, m})
    check_equal(first_row(rows, invariant), first_row(1, invariant));
}

TEST_CASE("gemm says which of its options do not go together") {
  const auto refused = [](const std::string& keys, const std::vector<std::string>& parts) {
    check_refused([&] { launches_of("m=16 n=16 k=64 " + keys); }, parts);
  };
  refused("batch_invariant=1 config=64x16,splits=2", {"splits=2", "batch_invariant"});
  refused("temporaries=0 config=64x16,global_splits=2", {"global_splits=2", "temporaries"});
  refused("dtype=i8 bias=f32", {"i32", "make c a float"});
  refused("b_dtype=f16", {"b_dtype", "e4m3 or e5m2"});
  refused("residual=i32", {"residual", "i32", "floats"});
  refused("config=64x64,matvec", {"matvec", "16 or 32"});
  const Product p{8, 8, 8};
  check_refused([&] { p.call({.alpha = 2}); }, {"alpha", "residual"});
}
