#include <cmath>

#include "tests/kernels/product.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

Buffer upload_transposed(DType type, const Numbers& matrix, int64_t rows, int64_t columns) {
  return device().upload(type, {columns, rows},
                         tabulate(rows * columns, [&](int64_t i) { return matrix[i % rows * columns + i / rows]; }));
}

}  // namespace

TEST_CASE("gemm is exact in every kind of config") {
  const Product p{260, 200, 328};
  for (const std::string& config : configs(
           {"128x256,cluster=2x1,stages=2", "64x48,cluster=1x2,ping_pong", "128x112,ping_pong", "256x64,cluster=2x2",
            "64x32,splits=4", "64x128,splits=3", "256x48,splits=3", "128x128,splits=8", "64x8,splits=2",
            "64x64,cluster=2x1,splits=3", "128x72,cluster=1x2,splits=2,swapped", "64x96,swapped",
            "128x16,splits=2,swapped", "192x104,cluster=4x1,swapped", "192x96,splits=2"},
           {"128x256", "128x128,stages=2", "256x64", "64x48", "64x8,swapped,stages=6", "128x72,swapped", "192x64"})) {
    INFO(config);
    if (config != "auto") CHECK(to_string(parse_gemm_config(config)) == config);
    check_equal(p.run(with(config)), p.exact);
  }
}

TEST_CASE("gemm picks a config for any shape, and rounds once") {
  for (const auto& [m, n, k] :
       std::vector<std::array<int64_t, 3>>{{1, 8, 8}, {129, 264, 72}, {3, 64, 4096}, {0, 8, 8}, {70, 16, 0}}) {
    const Product p{m, n, k, f16};
    check_equal(p.run({}, bf16), tabulate(m * n, [&](int64_t i) { return decode(bf16, encode(bf16, p.exact[i])); }));
  }
}

TEST_CASE("the cost model finds a config that can run, for any sizes, form and count of SMs") {
  const Numbers draws = random_integers(5 * 300, 0, 1 << 20, 5);
  for (size_t first = 0; first < draws.size(); first += 5) {
    const auto draw = [&](size_t index) { return static_cast<int64_t>(draws[first + index]); };
    const auto extent = [&](size_t index) { return 8 * (1 + draw(index) / 16 % (int64_t{1} << draw(index) % 12)); };
    Target target = device().target();
    target.sm_count = static_cast<int>(1 + draw(4) % 144);
    const int64_t m = extent(0) - draw(3) / 8 % 8;
    const int64_t n = extent(1);
    const int64_t k = extent(2);
    const DType type = draw(3) % 2 == 0 || !target.has(Feature::fp8) ? bf16 : e4m3;
    const bool gated = draw(3) / 2 % 2 == 0;
    const Tensor a = draw(3) / 4 % 2 == 0 ? Tensor(nullptr, type, {m, k}) : Tensor(nullptr, type, {k, m}).transposed();
    CAPTURE(m, n, k, gated);
    const Call call = gemm_call(target, a, Tensor(nullptr, type, {gated ? 2 * n : n, k}), Tensor(nullptr, bf16, {m, n}),
                                {.activation = gated ? Activation::swiglu : Activation::none});
    CAPTURE(call.id);
    CHECK_NOTHROW(call.record());
  }
}

TEST_CASE("gemm takes transposed operands, and rows that TMA cannot address") {
  const Product p{136, 72, 200};
  const Buffer a = upload_transposed(bf16, p.a, p.m, p.k);
  const Buffer b = upload_transposed(bf16, p.b, p.n, p.k);
  check_equal(p.run(a.transposed(), p.b_buffer, {}), p.exact);
  check_equal(p.run(a.transposed(), b.transposed(), with(configs({"128x128,cluster=2x2"}, {"128x128"})[0])), p.exact);
  const Product odd{70, 257, 511};
  check_equal(odd.run(), odd.exact);
}

TEST_CASE("gemm takes a transposed operand of e4m3") {
  if (skipped_without(Feature::fp8)) return;
  const Product narrow{32, 48, 144, e4m3};
  const Buffer narrow_b = upload_transposed(e4m3, narrow.b, narrow.n, narrow.k);
  check_equal(narrow.run(narrow.a_buffer, narrow_b.transposed(), {}), narrow.exact);
}

TEST_CASE("gemm takes batches, with b shared or not") {
  const Product p{3 * 40, 3 * 24, 64};
  const Buffer c = poisoned(f32, {3, 40, 24});
  const Tensor a(p.a_buffer.data, bf16, {3, 40, 64});
  gemm(device(), {}, a, Tensor(p.b_buffer.data, bf16, {3, 24, 64}), c);
  check_equal(c.read(),
              tabulate(c.size(), [&](int64_t i) { return p.exact[i / 24 * p.n + i / 24 / 40 * 24 + i % 24]; }));
  gemm(device(), {}, a, p.b_buffer.slice(0, 0, 24), c);
  check_equal(c.read(), tabulate(c.size(), [&](int64_t i) { return p.exact[i / 24 * p.n + i % 24]; }));
}

TEST_CASE("gemm fuses a bias, GELU and SwiGLU") {
  const Product p{70, 208, 8};
  const Numbers bias = random_normals(p.n, bf16);
  const Buffer bias_buffer = device().upload(bf16, {p.n}, bias);
  const auto x = [&](int64_t row, int64_t column) { return p.exact[row * p.n + column] + bias[column]; };
  const Numbers gelu = tabulate(
      p.m * p.n, [&](int64_t i) { return x(i / p.n, i % p.n) * std::erfc(-x(i / p.n, i % p.n) / std::sqrt(2.0)) / 2; });
  CHECK(relative_error(p.run({.bias = bias_buffer, .activation = Activation::gelu}), gelu) < 1e-6);
  const Numbers swiglu = tabulate(p.m * 104, [&](int64_t i) {
    return x(i / 104, i % 104) / (1 + std::exp(-x(i / 104, i % 104))) * x(i / 104, 104 + i % 104);
  });
  for (const std::string& config : configs({"128x128,cluster=2x1", "64x64,splits=2"}, {"128x128", "64x64"})) {
    INFO(config);
    const GemmOptions options{.bias = bias_buffer, .activation = Activation::swiglu, .config = with(config).config};
    CHECK(relative_error(p.run(options), swiglu) < 1e-6);
  }
}

TEST_CASE("gemm fuses any callable, with inputs of its own") {
  const Product p{20, 72, 64};
  const Numbers residual = random_integers(p.m * p.n, -9, 9, 3);
  const Buffer residual_buffer = device().upload(f16, {p.m, p.n}, residual);
  for (const std::string& config :
       configs({"64x64", "64x32,swapped", "64x64,splits=2", "64x16,splits=3,swapped"}, {"64x64", "64x32,swapped"})) {
    GemmOptions options = with(config);
    options.epilogue = {.apply =
                            [](const GemmTile& tile) {
                              return tile.sum * 2 +
                                     load(tile.inputs[0](tile.rows, tile.cols), tile.sum.layout()).to(f32);
                            },
                        .inputs = {residual_buffer}};
    check_equal(p.run(options), tabulate(p.m * p.n, [&](int64_t i) { return 2 * p.exact[i] + residual[i]; }));
  }
}

TEST_CASE("gemm scales e4m3 by tensor and by block") {
  if (skipped_without(Feature::fp8)) return;
  const Product p{130, 200, 272, e4m3};
  const Buffer half = device().upload(f32, {}, {0.5});
  const Buffer three = device().upload(f32, {1}, {3});
  for (const bool fast : {false, true}) {
    check_equal(p.run({.a_scale = half, .b_scale = three, .fast_accumulation = fast}),
                tabulate(p.m * p.n, [&](int64_t i) { return 1.5 * p.exact[i]; }));
  }
  const Numbers of_a = random_integers(p.m * 3, 1, 4, 3);
  const Numbers of_b = random_integers(6, 1, 4, 4);
  const Numbers scaled = host_gemm(
      tabulate(p.m * p.k, [&](int64_t i) { return p.a[i] * of_a[i / p.k * 3 + i % p.k / 128]; }),
      tabulate(p.n * p.k, [&](int64_t i) { return p.b[i] * of_b[i / p.k / 128 * 3 + i % p.k / 128]; }), p.m, p.n, p.k);
  const Buffer a_scale = device().upload(f32, {p.m, 3}, of_a);
  const Buffer b_scale = device().upload(f32, {2, 3}, of_b);
  check_equal(p.run({.a_scale = a_scale, .b_scale = b_scale}), scaled);
  const char* largest = device().target().has(Feature::tcgen05) ? "128x64" : "128x128";
  for (const std::string& config : configs({"256x64", "192x128", "128x64,splits=2"}, {largest, "64x64"}, e4m3))
    check_equal(p.run({.a_scale = a_scale, .b_scale = b_scale, .config = parse_gemm_config(config)}), scaled);

  // A wide tile takes scales that lie by column as they are, and others too if it may not copy them.
  const Buffer columns =
      device().upload(f32, {3, 132}, tabulate(396, [&](int64_t i) { return of_a[i % 132 % p.m * 3 + i / 132]; }));
  for (const Tensor& scales : {Tensor(columns.data, f32, {p.m, 3}, {1, 132}), Tensor(a_scale)}) {
    GemmOptions options{.a_scale = scales, .b_scale = b_scale, .config = parse_gemm_config(largest)};
    options.temporaries = false;
    check_equal(p.run(options), scaled);
  }
}

TEST_CASE("a split gemm gives the same bits every time") {
  if (skipped_without(Feature::wgmma)) return;
  const Buffer a = device().upload(bf16, {8, 2048}, random_normals(8 * 2048, bf16, 1));
  const Buffer b = device().upload(bf16, {64, 2048}, random_normals(64 * 2048, bf16, 2));
  const auto bits = [&] {
    const Buffer c = poisoned(f32, {8, 64});
    gemm(device(), {}, a, b, c, with("64x8,splits=8,swapped"));
    return c.read_bytes();
  };
  const std::vector<uint8_t> first = bits();
  for (int again = 0; again < 4; ++again) CHECK(bits() == first);
}

TEST_CASE("gemm folds leading dimensions into one product, where they are evenly spaced") {
  const Product p{24, 16, 32};
  const auto view = [](const Buffer& buffer, const Shape& shape, const Shape& strides = {}) {
    return Tensor(buffer.data, buffer.type, shape, strides, buffer.device);
  };
  for (const Shape& leading : {Shape{24, 1}, {2, 3, 4}}) {
    const auto with_last = [&](int64_t last) {
      Shape shape = leading;
      shape.push_back(last);
      return shape;
    };
    const Buffer c = poisoned(f32, with_last(16));
    const Tensor a = view(p.a_buffer, with_last(32));
    CHECK(std::get<Tensor>(gemm_call({}, a, p.b_buffer, c).arguments[0]).shape() == Shape{1, 24, 32});
    gemm(device(), {}, a, p.b_buffer, c);
    check_equal(c.read(), p.exact);
  }
  const Buffer vector = poisoned(f32, {16});
  gemm(device(), {}, view(p.a_buffer, {32}), p.b_buffer, vector);
  check_equal(vector.read(), {p.exact.begin(), p.exact.begin() + 16});
  // The first 5 rows of each 12 stay a batch.
  const Buffer some = poisoned(f32, {2, 5, 16});
  gemm(device(), {}, view(p.a_buffer, {2, 5, 32}, {int64_t{12} * 32, 32, 1}), p.b_buffer, some);
  check_equal(some.read(), tabulate(160, [&](int64_t i) { return p.exact[i / 80 * 192 + i % 80]; }));
}

TEST_CASE("gemm adds in place through its epilogue, and refuses other overlaps") {
  const Product p{130, GENERATE(128, 127), 64};
  const Buffer c = device().upload(f32, {p.m, p.n}, Numbers(p.m * p.n, 2));
  for (const char* id : {"", "add"}) {
    const auto add = [](const GemmTile& tile) {
      return tile.sum + load(tile.inputs[0](tile.rows, tile.cols), tile.sum.layout());
    };
    gemm(device(), {}, p.a_buffer, p.b_buffer, c, {.epilogue = {add, {c}, id}});
  }
  check_equal(c.read(), tabulate(p.m * p.n, [&](int64_t i) { return 2 + 2 * p.exact[i]; }));

  const Buffer wide = device().upload(bf16, {64, 128}, Numbers(size_t{64} * 128, 1));
  const Tensor left = wide.slice(1, 0, 64);
  const Tensor b = p.b_buffer.slice(0, 0, 64);
  check_refused([&] { gemm(device(), {}, left, b, left); }, {"'c' is written, and overlaps 'a'"});
  check_refused([&] { gemm(device(), {}, b, left, wide.slice(1, 56, 64)); }, {"'c' is written, and overlaps 'b'"});
  gemm(device(), {}, left, left, wide.slice(1, 64, 64));
  check_equal(wide.read(), tabulate(wide.size(), [](int64_t i) { return i % 128 < 64 ? 1 : 64; }));
}

TEST_CASE("no default config spills, whatever is fused in") {
  const auto [m, n, k] = GENERATE(values<std::array<int64_t, 3>>(
      {{8192, 3072, 768}, {4000, 1680, 3568}, {2640, 1472, 3120}, {2544, 1648, 384}, {9040, 1121, 2224}}));
  const Tensor a(nullptr, bf16, {m, k});
  const Tensor b(nullptr, bf16, {n, k});
  const Tensor c(nullptr, bf16, {m, n});
  const auto add = [](const GemmTile& tile) {
    return tile.sum + load(tile.inputs[0](tile.rows, tile.cols), tile.sum.layout()).to(f32);
  };
  const GemmOptions biased{.bias = Tensor(nullptr, f32, {n}), .activation = Activation::gelu};
  GemmOptions with_residual = biased;
  with_residual.epilogue = {add, {c}};
  for (const GemmOptions& options : {biased, with_residual}) {
    CAPTURE(m, n, k, options.epilogue.inputs.size());
    CHECK(compile(gemm_call(device().target(), a, b, c, options).record()).report.spill_bytes == 0);
  }
}

TEST_CASE("gemm says what is wrong with its arguments") {
  const auto tensor = [](DType type, const Shape& shape) { return Tensor(nullptr, type, shape); };
  const Tensor a = tensor(bf16, {16, 32});
  const Tensor c = tensor(bf16, {16, 16});
  check_refused([&] { gemm_call({}, a, tensor(bf16, {16, 40}), c); }, {"bf16[16, 40]", "k, the last dimension"});
  check_refused([&] { gemm_call({}, a, tensor(f16, {16, 32}), c); }, {"f16[16, 32]", "both be"});
  check_refused([&] { gemm_call({}, a, a, c, {.activation = Activation::swiglu}); }, {"two rows for each column"});
  check_refused([&] { gemm_call({}, a, a, c, {.bias = tensor(bf16, {8})}); }, {"bf16[8]", "16 floats"});
  check_refused([&] { gemm_call({}, a, a, c, {.a_scale = tensor(f32, {}), .b_scale = tensor(f32, {})}); },
                {"only with e4m3"});
  check_refused([&] { gemm_call({}, a, a, c, with("256x256")); }, {"256x256", "registers"});
  check_refused([&] { parse_gemm_config("128x128,fast"); }, {"'fast'"});
  const Target ampere = parse_target("sm_80");
  check_refused([&] { gemm_call(ampere, tensor(e4m3, {16, 32}), tensor(e4m3, {16, 32}), c); }, {"sm_80", "sm_89"});
  check_refused([&] { gemm_call(ampere, a, a, c, with("64x64,splits=2")); }, {"splits=2", "need wgmma"});
}
