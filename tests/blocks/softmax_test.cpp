#include <cmath>
#include <numbers>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int64_t kQueries = 64, kKeys = 96, kStep = 32, kWidth = 16;

/// What attention makes of given scores, with the keys in two splits that are merged. Query i sees key j < `keys` only
/// if j <= i + `diagonal`. The scores grow by `rise` in each step.
void check_softmax(int keys, int diagonal, double rise = 0) {
  CAPTURE(keys, diagonal, rise);
  const Numbers noise = random_normals(kQueries * kKeys, f16, 1);
  const Numbers scores = tabulate(kQueries * kKeys, [&](int64_t at) {
    const int64_t step = at % kKeys / kStep;
    return static_cast<float>(noise[at] + rise * static_cast<double>(step));
  });
  const Numbers values = random_normals(kKeys * kWidth, f16, 2);
  const Buffer out = poisoned(f32, {kQueries, kWidth});
  const Buffer lse = poisoned(f32, {kQueries});
  const Kernel recorded = kernel([&](Signature& sig) {
    const View s = sig.input("s", f32, {kQueries, kKeys});
    const View v = sig.input("v", f16, {kKeys, kWidth});
    const View o = sig.output("o", f32, {kQueries, kWidth});
    const View logs = sig.output("lse", f32, {kQueries});
    const Value key_count = sig.scalar("keys", i32);
    const KeyMask mask{key_count, sig.scalar("diagonal", i32)};
    block(128);
    const View staged = shared("v", f16, {kKeys, kWidth}, swizzle(32));
    copy(v, staged);
    if (target().has(Feature::wgmma)) fence_async_proxy();
    sync_block();

    const Layout layout = Layout::accumulator(kQueries, kStep);
    const auto attend = [&](OnlineSoftmax& softmax, const Operand& first, const Operand& end) {
      Fragment sum = zeros(f32, {kQueries, kWidth});
      for_(first, end, kStep, [&](const Value& key) {
        Fragment weights = load(s(all, range(key, kStep)), layout);
        mask.apply(weights, 0, key);
        softmax.update(weights);
        softmax.rescale(sum);
        warpgroup_mma(sum, weights.to(f16), staged(range(key, kStep)));
      });
      return sum;
    };
    OnlineSoftmax early(layout, std::numbers::log2e);
    OnlineSoftmax late(layout, std::numbers::log2e);
    Fragment sum = attend(early, 0, kStep);
    const Fragment rest = attend(late, kStep, mask.end_for(kQueries));
    const Fragment factor = early.merge(late.row_max(), late.row_sum());
    early.rescale(sum);
    store(OnlineSoftmax::normalized(sum + rest * factor, early.row_sum()), o);
    store(early.log_sum_exp(early.row_sum()), logs);
  });
  launch(recorded, {device().upload(f32, {kQueries, kKeys}, scores), device().upload(f16, {kKeys, kWidth}, values), out,
                    lse, keys, diagonal});

  Numbers sums(kQueries);
  Numbers expected(kQueries * kWidth);
  for (int64_t query = 0; query < kQueries; ++query) {
    const int64_t seen = std::min<int64_t>(keys, query + diagonal + 1);
    for (int64_t key = 0; key < seen; ++key) sums[query] += std::exp(scores[query * kKeys + key]);
    for (int64_t at = 0; at < seen * kWidth; ++at)
      expected[query * kWidth + at % kWidth] +=
          std::exp(scores[query * kKeys + at / kWidth]) / sums[query] * values[at];
  }
  CHECK(relative_error(out.read(), expected) < 4e-4);
  const Numbers logs = lse.read();
  CHECK(relative_error(tabulate(kQueries, [&](int64_t query) { return std::exp(logs[query]); }), sums) < 1e-5);
}

}  // namespace

TEST_CASE("online softmax over masked steps and merged splits equals the whole row's") {
  check_softmax(kKeys, kKeys);
  check_softmax(75, 20);
  // The first queries see no key, and none sees the second split.
  check_softmax(kKeys, -40);
}

TEST_CASE("online softmax is right whether or not rising scores raise its maximum") {
  // At 15 a step, weights that were not rescaled would overflow f16.
  for (const double rise : {3.0, 5.5, 15.0, -15.0}) check_softmax(kKeys, kKeys, rise);
}

TEST_CASE("a window hides the same keys from rows of queries, from any queries, and from transposed scores") {
  constexpr int kFirstQuery = 40, kWindow = 21, kDiagonal = -3, kLastKey = 90;
  const int first_key = GENERATE(0, 32, 64);
  const Buffer out = poisoned(f32, {3, kQueries, kQueries});
  const Kernel recorded = kernel([&](Signature& sig) {
    const View masked = sig.output("masked", f32, {3, kQueries, kQueries});
    block(128);
    const KeyMask mask{.keys = kLastKey + 1, .diagonal = kDiagonal, .window = kWindow};
    std::vector<Fragment> scores(3, zeros(f32, {kQueries, kQueries}));
    mask.apply(scores[0], kFirstQuery, first_key);
    mask.apply(scores[1], coordinates(Layout::row(kQueries), 0) + kFirstQuery, first_key);
    mask.apply_transposed(scores[2], kFirstQuery, first_key);
    for (int form = 0; form < 3; ++form) store(scores[form], form < 2 ? masked[form] : masked[form].transposed());
  });
  launch(recorded, {out});
  check_equal(out.read(), tabulate(3 * kQueries * kQueries, [&](int64_t at) {
                const int64_t key = first_key + at % kQueries;
                const int64_t distance = kFirstQuery + at / kQueries % kQueries + kDiagonal - key;
                return key <= kLastKey && distance >= 0 && distance < kWindow ? 0 : -HUGE_VAL;
              }));
  check_not_recorded(
      [](Signature&) {
        Fragment scores = zeros(f32, {kQueries, kStep});
        KeyMask{.keys = 1, .window = 1}.apply(scores, 0, 0);
      },
      {"window", "diagonal"});
}
