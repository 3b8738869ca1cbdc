#include "samples/kernels/add_layer_norm.h"

#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr double kEps = 0.125;

/// The residual has a mean of `offset`. Each row of y is followed by 8 elements that must keep their poison.
void check_norm(DType type, int64_t rows, int64_t cols, const samples::AddLayerNormConfig& config, double offset = 3) {
  CAPTURE(to_string(type), rows, cols, config.max_cols);
  const auto rounded = [&](double number) { return decode(type, encode(type, number)); };
  const Numbers x = random_normals(rows * cols, type, 1);
  const Numbers weight = random_normals(cols, type, 2);
  const Numbers bias = random_normals(cols, type, 3);
  Numbers sums = random_normals(rows * cols, type, 4);
  for (double& number : sums) number = rounded(number + offset);
  const Buffer residual = device().upload(type, {rows, cols}, sums);
  const Buffer padded = poisoned(type, {rows, cols + 8});
  launch(samples::add_layer_norm(device().target(), type, config),
         {device().upload(type, {rows, cols}, x), residual, device().upload(type, {cols}, weight),
          device().upload(type, {cols}, bias), padded.slice(1, 0, cols), kEps});

  const Numbers written = padded.read();
  Numbers found;
  Numbers expected;
  int64_t strays = 0;
  for (int64_t row = 0; row < rows; ++row) {
    double* line = sums.data() + row * cols;
    double mean = 0;
    double variance = 0;
    for (int64_t col = 0; col < cols; ++col) line[col] = rounded(line[col] + x[row * cols + col]);
    for (int64_t col = 0; col < cols; ++col) mean += line[col] / cols;
    for (int64_t col = 0; col < cols; ++col) variance += std::pow(line[col] - mean, 2) / cols;
    for (int64_t col = 0; col < cols; ++col) {
      expected.push_back((line[col] - mean) / std::sqrt(variance + kEps) * weight[col] + bias[col]);
      found.push_back(written[row * (cols + 8) + col]);
    }
    for (int64_t col = cols; col < cols + 8; ++col) strays += !std::isnan(written[row * (cols + 8) + col]);
  }
  check_equal(residual.read(), sums);
  CHECK(strays == 0);
  CHECK(relative_error(found, expected) < (type == bf16 ? 4e-3 : (type == f16 ? 5e-4 : 1e-6 * (1 + offset))));
}

}  // namespace

TEST_CASE("add_layer_norm takes any columns up to its limit") {
  for (const int cols : {8, 1000, 4096}) check_norm(bf16, 3, cols, {});
  check_norm(f16, 5, 760, {.max_cols = 768});
  check_norm(bf16, 2, 16376, {.max_cols = 16384});
  check_norm(f32, 2, 4, {.max_cols = 4});
  for (const int cols : {1, 77, 1023}) check_norm(f16, 3, cols, {.max_cols = 1023, .aligned = false});
}

TEST_CASE("add_layer_norm keeps its accuracy when the mean dwarfs the deviation") {
  check_norm(f32, 2, 1500, {.max_cols = 2048}, 1000);
}

TEST_CASE("add_layer_norm takes empty problems") {
  check_norm(bf16, 0, 64, {});
  check_norm(bf16, 2, 0, {});
}

TEST_CASE("add_layer_norm is right with more blocks than the device holds") {
  check_norm(bf16, device().is_simulated() ? 300 : 70000, 8, {.max_cols = 8});
  if (!device().is_simulated()) check_norm(bf16, 300, 4096, {});
}

TEST_CASE("add_layer_norm refuses integers, and rows above its limit") {
  check_refused([] { samples::add_layer_norm({}, i32); }, {"bf16, f16 or f32", "i32"});
  check_refused([] { check_norm(bf16, 1, 72, {.max_cols = 64}); }, {"cols is 72", "max_cols is 64"});
  check_refused([] { samples::add_layer_norm({}, bf16, {.max_cols = 16385}); }, {"max_cols", "16385"});
}

TEST_CASE("add_layer_norm does not spill") {
  for (const int cols : {4096, 16384})
    CHECK(compile(samples::add_layer_norm({}, bf16, {.max_cols = cols})).report.spill_bytes == 0);
}
