#include <cmath>

#include "heddle/kernels/int4_gemm.h"
#include "tests/support/reference.h"
#include "tests/support/targets.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

enum class Format : uint8_t { symmetric, with_zeros, mxfp4 };

/// Small whole numbers, and scales that are multiples of a quarter, make every sum exact in f32.
void check_product(Format format, DType type, int group, int64_t m, int64_t n, int64_t k,
                   const Int4GemmOptions& options = {}) {
  CAPTURE(static_cast<int>(format), to_string(type), group, m, n, k, options.config.value_or("auto"));
  const bool is_mx = format == Format::mxfp4;
  const int64_t groups = k / group;
  const Numbers a = random_integers(m * k, -3, 3, 1), nibbles = random_integers(n * k, 0, 15, 2);
  const Numbers zeros = random_integers(n * groups, 0, 15, 3), drawn = random_integers(n * groups, -2, 3, 4);
  const Numbers scales = tabulate(n * groups, [&](int64_t i) { return is_mx ? 127 + drawn[i] : drawn[i] / 4; });
  const Numbers scaled = tabulate(n * k, [&](int64_t i) {
    const int64_t own = i / group;
    if (is_mx) return decode(e2m1, std::llround(nibbles[i])) * std::exp2(drawn[own]);
    return (nibbles[i] - (format == Format::with_zeros ? zeros[own] : (nibbles[i] < 8 ? 0 : 16))) * scales[own];
  });
  const Numbers product = host_gemm(a, scaled, m, n, k);

  const Buffer w = device().upload(
      u8, {n, k / 2}, tabulate(n * k / 2, [&](int64_t i) { return nibbles[2 * i] + 16 * nibbles[2 * i + 1]; }));
  const Buffer scale_buffer = device().upload(is_mx ? u8 : type, {n, groups}, scales);
  const Buffer zero_buffer = device().upload(u8, {n, groups}, zeros);
  Int4Weights plain{.w = w, .scales = scale_buffer, .group = group};
  if (format == Format::with_zeros) plain.zeros = zero_buffer;
  const RepackedInt4Weights repacked = int4_repack(device(), {}, plain);
  for (const Int4Weights* weights : std::initializer_list<const Int4Weights*>{&plain, &repacked}) {
    const Buffer c = poisoned(type, {m, n});
    int4_gemm(device(), {.max_sms = 4}, device().upload(type, {m, k}, a), *weights, c, options);
    check_equal(c.read(), tabulate(m * n, [&](int64_t i) { return decode(type, encode(type, product[i])); }));
  }
}

}  // namespace

TEST_CASE("int4_gemm is exact in each format, on plain and repacked weights") {
  check_product(Format::symmetric, bf16, 128, 1, 200, 640);
  check_product(Format::symmetric, f16, 64, 70, 131, 192);
  check_product(Format::with_zeros, bf16, 32, 21, 136, 96);
  check_product(Format::with_zeros, f16, 128, 9, 24, 384);
  check_product(Format::mxfp4, bf16, 32, 17, 72, 160);
}

TEST_CASE("int4_gemm takes products with no rows, no columns or no depth") {
  check_product(Format::symmetric, bf16, 128, 0, 8, 128);
  check_product(Format::with_zeros, bf16, 128, 8, 0, 128);
  check_product(Format::mxfp4, bf16, 32, 8, 8, 0);
}

TEST_CASE("int4_gemm is exact in clusters and with split-K") {
  if (skipped_without(Feature::wgmma)) return;
  check_product(Format::symmetric, bf16, 128, 140, 264, 384, {"128x128,depth=128,stages=3,cluster=2"});
  check_product(Format::with_zeros, bf16, 64, 5, 136, 832, {"128x8,depth=128,stages=3,splits=4"});
}

TEST_CASE("int4_gemm runs on every target") {
  on_every_target([](const Device& on) {
    check_against_reference("int4_gemm", "m=5 n=72 k=256 zeros=1 group=64 repacked=1", on);
    check_against_reference("int4_gemm", "m=40 n=72 k=96 format=mxfp4", on);
  });
}

TEST_CASE("int4_gemm says what is wrong with its arguments") {
  const auto refused = [](const std::string& keys, const std::vector<std::string>& parts) {
    check_refused([&] { tool::Problem({operation_named("int4_gemm"), typed_keys(keys)}, Target()).calls(); }, parts);
  };
  refused("group=48", {"32, 64 or 128", "48"});
  refused("k=200", {"k", "128", "200"});
  refused("format=mxfp4 zeros=1", {"MXFP4", "zero points"});
  refused("format=mxfp4 dtype=f16", {"MXFP4", "bf16"});
  refused("config=128x16,depth=64", {"depth=64", "group"});
}
