#include "samples/kernels/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

struct Case {
  Numbers lengths;
  int64_t splits = 1, kv_heads = 2;
  DType type = bf16;
  samples::PagedAttentionConfig config;
  /// Multiplies the queries.
  double sharpness = 1;
  /// 0: enough for the longest sequence, and one more.
  int64_t max_pages = 0;
};

/// One query against keys and values that lie `stride` apart.
Numbers host_attention(const double* q, const double* k, const double* v, int64_t keys, int64_t stride, int64_t dim) {
  Numbers weights = tabulate(
      keys, [&](int64_t key) { return std::inner_product(q, q + dim, k + key * stride, 0.0) / std::sqrt(dim); });
  const double top = keys == 0 ? 0 : std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  return tabulate(dim, [&](int64_t at) {
    double sum = 0;
    for (int64_t key = 0; key < keys; ++key) sum += weights[key] / total * v[key * stride + at];
    return sum;
  });
}

/// Every unused row and page of the cache holds NaN. Unused entries of the table name such a page, or none at all.
void check_attention(const Case& test) {
  const auto [dim, group, page_size, stages] = test.config;
  CAPTURE(test.lengths, test.splits, test.config.dim, test.config.group, test.config.page_size);
  const int64_t batch = std::ssize(test.lengths);
  const int64_t heads = test.kv_heads * group;
  const int64_t stride = test.kv_heads * dim;
  const auto longest = static_cast<int64_t>(batch == 0 ? 0 : std::ranges::max(test.lengths));
  const int64_t max_pages = test.max_pages != 0 ? test.max_pages : longest / page_size + 2;
  const int64_t pages = batch * max_pages + 1;
  Numbers table = tabulate(batch * max_pages, [](int64_t at) { return at + 1; });
  std::shuffle(table.begin(), table.end(), std::mt19937_64(pages));

  Numbers q = random_normals(batch * heads * dim, test.type);
  for (double& number : q) number *= test.sharpness;
  Numbers k(pages * page_size * stride, NAN);
  Numbers v = k;
  std::vector<Numbers> expected;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    const auto length = std::clamp<int64_t>(test.lengths[sequence], 0, max_pages * page_size);
    const Numbers own_k = random_normals(length * stride, test.type, 2 * sequence + 2);
    const Numbers own_v = random_normals(length * stride, test.type, 2 * sequence + 3);
    double* own_pages = &table[sequence * max_pages];
    for (int64_t key = 0; key < length; ++key) {
      const int64_t row = static_cast<int64_t>(own_pages[key / page_size]) * page_size + key % page_size;
      std::copy_n(&own_k[key * stride], stride, &k[row * stride]);
      std::copy_n(&own_v[key * stride], stride, &v[row * stride]);
    }
    for (int64_t unused = (length + page_size - 1) / page_size; unused < max_pages; ++unused)
      own_pages[unused] = std::array{0.0, -1.0, 2e9}[unused % 3];
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t first = length == 0 ? 0 : head / group * dim;
      expected.push_back(host_attention(&q[(sequence * heads + head) * dim], own_k.data() + first, own_v.data() + first,
                                        length, stride, dim));
    }
  }

  const Shape cache{pages, page_size, test.kv_heads, dim};
  const Buffer o = poisoned(test.type, {batch, heads, dim});
  launch(samples::paged_attention(device().target(), test.type, test.config),
         {device().upload(test.type, {batch, heads, dim}, q), device().upload(test.type, cache, k),
          device().upload(test.type, cache, v), device().upload(i32, {batch, max_pages}, table),
          device().upload(i32, {batch}, test.lengths), o, test.splits});
  const Numbers found = o.read();
  for (int64_t row = 0; row < batch * heads; ++row) {
    CAPTURE(row);
    const Numbers own(found.begin() + row * dim, found.begin() + (row + 1) * dim);
    if (test.lengths[row / heads] <= 1) check_equal(own, expected[row]);
    REQUIRE(relative_error(own, expected[row]) < (test.type == bf16 ? 6e-3 : 8e-4));
  }
}

}  // namespace

TEST_CASE("paged_attention reads no unused row, at any length") {
  check_attention({.lengths = {0, 1, 15, 16, 65, 300}});
}

TEST_CASE("paged_attention combines splits, of which some or all have no keys") {
  check_attention({.lengths = {0, 64, 130, 450}, .splits = 3});
  check_attention({.lengths = {200}, .splits = 4, .kv_heads = 1, .sharpness = 64});
}

TEST_CASE("paged_attention takes other heads and pages") {
  check_attention({.lengths = {70, 3}, .splits = 2, .type = f16, .config = {.dim = 64, .group = 1, .page_size = 8}});
  check_attention({.lengths = {330}, .splits = 2, .config = {.dim = 64, .group = 19, .page_size = 256, .stages = 2}});
}

TEST_CASE("paged_attention caps lengths at what the table holds") {
  check_attention({.lengths = {-3, 2147483647}, .splits = 2, .kv_heads = 1, .max_pages = 5});
}

TEST_CASE("paged_attention takes an empty batch") {
  const Buffer none = poisoned(bf16, {0, 4, 128});
  const Buffer cache = poisoned(bf16, {1, 16, 1, 128});
  CHECK_NOTHROW(launch(samples::paged_attention(device().target(), bf16),
                       {none, cache, cache, poisoned(i32, {0, 1}), poisoned(i32, {0}), none, 2}));
}

TEST_CASE("paged_attention is right on a batch of random lengths") {
  check_attention({.lengths = random_integers(device().is_simulated() ? 1 : 24, 0, 900), .splits = 7});
}

TEST_CASE("paged_attention refuses what it cannot do") {
  check_refused([] { check_attention({.lengths = {5}, .splits = 0}); }, {"splits is 0"});
  check_refused([] { samples::paged_attention({}, bf16, {.page_size = 24}); }, {"page_size", "power of two"});
}

TEST_CASE("paged_attention leaves room for two blocks on an SM, with no spills and no serialised wgmma") {
  const Report report = compile(samples::paged_attention({}, bf16)).report;
  CHECK(report.registers <= 128);
  CHECK(report.shared_bytes <= 112 * 1024);
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
}
