#include "heddle/kernels/sample.h"

#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// By sorting.
Numbers probabilities(const Numbers& logits, const SampleOptions& options) {
  Numbers sorted = logits;
  std::ranges::sort(sorted, std::greater());
  const auto weight = [&](double logit) { return std::exp((logit - sorted[0]) / options.temperature); };
  const auto weight_from = [&](double bound) {
    double sum = 0;
    for (const double logit : logits) sum += logit >= bound ? weight(logit) : 0;
    return sum;
  };
  double bound = options.top_k > 0 ? sorted[options.top_k - 1] : sorted.back();
  double left = options.top_p * weight_from(bound);
  for (size_t index = 0; options.top_p < 1 && left > 0; ++index) {
    bound = sorted[index];
    left -= weight(bound);
  }
  const double total = weight_from(bound);
  return tabulate(std::ssize(logits), [&](int64_t i) { return logits[i] >= bound ? weight(logits[i]) / total : 0; });
}

Buffer seeds(const Device& on, int64_t rows, int64_t first = 0) {
  return on.upload(i64, {rows, 2}, tabulate(2 * rows, [&](int64_t i) { return i % 2 == 0 ? first + i / 2 : 0; }));
}

/// Every row is the same logits.
Numbers draws(const Device& on, const Buffer& logits, const Buffer& state, const SampleOptions& options) {
  const int64_t rows = state.extents[0];
  const Buffer tokens = on.allocate(i64, {rows});
  sample(on, {}, Tensor(logits.data, logits.type, {rows, logits.size()}, {0, 1}), state, tokens, options);
  return tokens.read();
}

/// Pearson's chi-squared test, on bins of tokens in the order of their probability.
void check_distribution(DType type, int64_t cols, int64_t count, const SampleOptions& options,
                        const Device& on = device()) {
  CAPTURE(to_string(type), cols, options.temperature, options.top_k, options.top_p);
  const Numbers logits = random_normals(cols, type, cols);
  const Numbers expected = probabilities(logits, options);
  Numbers seen(cols);
  for (const double token : draws(on, on.upload(type, {cols}, logits), seeds(on, count), options)) {
    if (expected.at(std::llround(token)) == 0) FAIL("token " << token << " was to be left out");
    ++seen[std::llround(token)];
  }
  std::vector<int64_t> order(cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t token) { return std::pair(expected[token], token); });
  double statistic = 0, bins = 0, bin_seen = 0, bin_expected = 0;
  for (const int64_t token : order) {
    bin_seen += seen[token];
    bin_expected += expected[token] * static_cast<double>(count);
    if (bin_expected < std::max(8.0, static_cast<double>(count) / 200)) continue;
    statistic += std::pow(bin_seen - bin_expected, 2) / bin_expected;
    ++bins;
    bin_seen = bin_expected = 0;
  }
  REQUIRE(bins >= 2);
  // Wilson and Hilferty's cube root makes it normal. Four deviations are passed once in 30,000 times.
  const double variance = 2 / (9 * bins);
  CHECK(std::cbrt(statistic / bins) < 1 - variance + 4 * std::sqrt(variance));
}

}  // namespace

TEST_CASE("sample draws from the distribution that its options leave") {
  const int64_t count = device().is_simulated() ? 600 : 200000;
  check_distribution(f32, 37, count, {.temperature = 0.7});
  check_distribution(bf16, 1000, count, {.top_k = 12});
  check_distribution(f16, 1001, count, {.temperature = 0.5, .top_p = 0.6});
  check_distribution(f32, 600, count, {.temperature = 2, .top_k = 40, .top_p = 0.5});
}

TEST_CASE("sample draws from a large vocabulary") {
  if (device().is_simulated()) {
    check_distribution(bf16, 128256, 40, {.temperature = 1, .top_k = 2});
    check_distribution(f32, 40000, 40, {.temperature = 1, .top_k = 2}, device_as(parse_target("sm_86")));
    return;
  }
  for (const DType type : {bf16, f32}) {
    for (const SampleOptions& options : {SampleOptions{},
                                         {.temperature = 0.6, .top_k = 50, .top_p = 0.9},
                                         {.temperature = 0.4, .top_p = 0.8},
                                         {.top_k = 5000}})
      check_distribution(type, 128256, 50000, options);
  }
  check_distribution(f32, 262144, 10000, {.top_k = 50, .top_p = 0.9});
  check_distribution(bf16, 128256, 10000, {.top_k = 50, .top_p = 0.9}, device_as(parse_target("sm_86")));
}

TEST_CASE("a draw depends on its own row's state alone, and each replay of a graph draws afresh") {
  const Buffer logits = device().upload(bf16, {500}, random_normals(500, bf16));
  const Buffer state = seeds(device(), 4);
  const Numbers first = draws(device(), logits, state, {});
  const Numbers second = draws(device(), logits, state, {});
  CHECK(first != second);
  check_equal(state.read(), {0, 2, 1, 2, 2, 2, 3, 2});

  const Buffer alone = seeds(device(), 1, 2);
  const Buffer token = poisoned(i64, {1});
  const Stream stream = device().create_stream();
  const Graph graph =
      device().capture(stream, [&] { sample(device(), {stream}, Tensor(logits.data, bf16, {1, 500}), alone, token); });
  for (const Numbers& expected : {first, second}) {
    device().replay(stream, graph);
    check_equal(token.read(), {expected[2]});
  }
}

TEST_CASE("sample takes options by row, and never draws a masked logit") {
  const double masked = -HUGE_VAL;
  const Buffer logits = device().upload(
      f32, {6, 4},
      {1, 3, 3, 2, 1, 2, 2.5, 0, 0.5, 0, 0, 0, NAN, masked, -9, NAN, NAN, masked, masked, masked, 0, HUGE_VAL, 9, 0});
  const Buffer tokens = poisoned(i64, {6});
  const Buffer temperatures = device().upload(f32, {6}, {0, 50, 50, 1, 1, 1});
  const Buffer top_ks = device().upload(i32, {6}, {0, 1, 0, 3, 0, 0});
  const Buffer top_ps = device().upload(f32, {6}, {1, 1, 0, 0.9, 1, 0.5});
  sample(device(), {}, logits, seeds(device(), 6), tokens,
         {.temperatures = temperatures, .top_ks = top_ks, .top_ps = top_ps});
  check_equal(tokens.read(), {1, 2, 0, 2, -1, 1});
}

TEST_CASE("sample says what is wrong with its arguments") {
  const Buffer logits = poisoned(f32, {2, 8});
  const Buffer tokens = poisoned(i64, {2});
  check_refused([&] { sample(device(), {}, logits, poisoned(i64, {1, 2}), tokens); }, {"state", "for each row"});
  check_refused([&] { sample(device(), {}, logits, seeds(device(), 2), tokens, {.temperature = -1}); },
                {"temperature", "0 or more"});
}
