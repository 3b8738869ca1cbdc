#include "heddle/tile/collectives.h"

#include <algorithm>
#include <array>

#include "heddle/dsl/async_write.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Values = std::vector<Value>;

/// The larger value with its position; the lower position wins a tie.
Values larger(const Values& a, const Values& b) {
  const Value first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
  return {select(first, a[0], b[0]), select(first, a[1], b[1])};
}

constexpr int kRounds = 3;

struct Team {
  int threads;
  ReducerOptions options;
  std::array<int, 2> cluster{1, 1};
  bool in_role = false;

  int blocks() const { return cluster[0] * cluster[1]; }

  /// Whether two threads, numbered over the cluster, share a result.
  bool together(int64_t a, int64_t b) const {
    const int size = options.threads == 0 ? threads : options.threads;
    const auto axes = static_cast<int>(options.across);
    return a % threads / size == b % threads / size &&
           ((axes & 1) != 0 || a / threads % cluster[0] == b / threads % cluster[0]) &&
           ((axes & 2) != 0 || a / threads / cluster[0] == b / threads / cluster[0]);
  }
};

/// Each round takes a sum, and then the position of the maximum as an i64.
Recording sums_and_maxima(const Team& team) {
  return [team](Signature& sig) {
    const int all = team.threads * team.blocks();
    const View x = sig.input("x", f32, {kRounds, all});
    const View sums = sig.output("sums", f32, {kRounds, all});
    const View places = sig.output("places", i64, {kRounds, all});
    cluster(team.cluster[0], team.cluster[1]);
    if (!team.in_role) block(team.threads);
    const Reducer together("together", team.options);
    const Body work = [&] {
      const Value me = cluster_rank() * team.threads + thread_in_role();
      for_(kRounds, [&](Value round) {
        const Value mine = x.load({round, me});
        sums.store({round, me}, together(mine, fold::sum));
        places.store({round, me}, together(Values{mine, me.to(i64)}, larger)[1]);
      });
    };
    if (!team.in_role) return work();
    role("idle", {.warps = 1}, [] {});
    role("work", {.warps = team.threads / 32}, work);
  };
}

void check_team(const Team& team) {
  INFO(team.threads << " threads in groups of " << team.options.threads << ", " << team.blocks() << " blocks");
  const int64_t all = team.threads * team.blocks();
  const Numbers x = random_integers(kRounds * all, -500, 500);
  Numbers sums(x.size());
  Numbers places(x.size());
  for (int64_t index = 0; index < std::ssize(x); ++index) {
    const double* round = &x[index / all * all];
    int64_t best = -1;
    for (int64_t other = 0; other < all; ++other) {
      if (!team.together(index % all, other)) continue;
      sums[index] += round[other];
      if (best < 0 || round[other] > round[best]) best = other;
    }
    places[index] = static_cast<double>(best);
  }
  const Buffer found_sums = poisoned(f32, {kRounds, all});
  const Buffer found_places = poisoned(i64, {kRounds, all});
  launch(kernel(sums_and_maxima(team)), {device().upload(f32, {kRounds, all}, x), found_sums, found_places});
  check_equal(found_sums.read(), sums);
  check_equal(found_places.read(), places);
}

void lanes_kernel(Signature& sig) {
  const View x = sig.input("x", i32, {64});
  const View out = sig.output("out", i32, {10, 64});
  block(64);
  const Value mine = x.load({thread_index()});
  const Fold first_odd = [](const Operand& a, const Operand& b) { return select((a & 1) != 0, a, b); };
  const Values results{reduce_lanes(mine, fold::max, 4),
                       scan_lanes(mine, fold::sum),
                       scan_lanes(mine, first_odd, 8),
                       any_lane(thread_index() == 37).to(i32),
                       all_lanes(thread_index() != 37).to(i32),
                       (ballot(mine > 50) >> lane_index() & 3).to(i32),
                       shuffle(mine, 5),
                       shuffle(mine.to(f64), 3, Shuffle::up).to(i32),
                       shuffle(mine.to(bf16), 3, Shuffle::down).to(i32),
                       Reducer("block")(mine.to(i16), fold::min).to(i32)};
  for (int row = 0; row < 10; ++row) out.store({row, thread_index()}, results[row]);
}

}  // namespace

TEST_CASE("lanes reduce, scan, vote and shuffle") {
  const Numbers x = random_integers(64, 1, 100);
  const Buffer out = poisoned(i32, {10, 64});
  launch(kernel(lanes_kernel), {device().upload(i32, {64}, x), out});
  check_equal(out.read(), tabulate(640, [&](int64_t index) -> double {
                const int64_t me = index % 64;
                const int64_t lane = me % 32;
                const auto at = x.begin() + me;
                const auto is_odd = [](double value) { return static_cast<int>(value) % 2 != 0; };
                double sum = 0;
                for (int64_t below = 0; below <= lane; ++below) sum += at[-below];
                switch (index / 64) {
                  case 0: return *std::max_element(at - me % 4, at - me % 4 + 4);
                  case 1: return sum;
                  case 2: return *std::find_if(at - me % 8, at, is_odd);
                  case 3: return me >= 32 ? 1 : 0;
                  case 4: return me < 32 ? 1 : 0;
                  case 5: return (at[0] > 50 ? 1 : 0) + (lane < 31 && at[1] > 50 ? 2 : 0);
                  case 6: return at[5 - lane];
                  case 7: return at[lane < 3 ? 0 : -3];
                  case 8: return at[lane > 28 ? 0 : 3];
                  default: return *std::min_element(x.begin(), x.end());
                }
              }));
}

TEST_CASE("collectives within a block assemble for sm_80") {
  CHECK(compile(record("lanes", parse_target("sm_80"), lanes_kernel)).report.registers > 0);
}

TEST_CASE("a reducer folds groups within a block, again and again") {
  check_team({64, {.threads = 8}});
  check_team({192, {}});
  check_team({128, {.threads = 64}});
  check_team({.threads = 256, .options = {.threads = 128, .warps = 8}, .in_role = true});
  check_team({.threads = 96, .options = {.warps = 3}, .in_role = true});
}

TEST_CASE("a reducer folds groups over a cluster, again and again") {
  check_team({256, {.across = ClusterAxes::all}, {8, 1}});
  check_team({128, {.threads = 64, .across = ClusterAxes::y}, {2, 3}});
  check_team({.threads = 32, .options = {.across = ClusterAxes::x, .warps = 1}, .cluster = {2, 2}, .in_role = true});
}

TEST_CASE("a reducer has no race under random schedules") {
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    for (const Finding& finding : findings(sums_and_maxima({64, {.across = ClusterAxes::x}, {2, 1}}), {.seed = seed}))
      FAIL_CHECK(to_string(finding));
  }
}

TEST_CASE("collectives refuse what they cannot do") {
  check_not_recorded([](Signature&) { reduce_lanes(1, fold::sum, 12); }, {"runs of 12 lanes", "16 or 32"});
  check_not_recorded([](Signature&) { scan_lanes(1, fold::sum, 64); }, {"runs of 64 lanes"});
  check_not_recorded([](Signature&) { reduce_lanes(1, Fold()); }, {"empty function"});
  check_not_recorded([](Signature&) { reduce_lanes(Values(), larger); }, {"at least one value"});
  check_not_recorded([](Signature&) { reduce_lanes(1, [](const Operand& a, const Operand& b) { return a < b; }); },
                     {"(i32)", "returns (bool)"});
  check_not_recorded([](Signature&) { Reducer("r", {.threads = 96}); }, {"'r'", "128 threads into groups of 96"});
  check_not_recorded([](Signature&) { Reducer("r", {.words = 0}); }, {"0 words", "1 to 64"});
  check_not_recorded([](Signature&) { Reducer("r", {.warps = 2})(1, fold::sum); }, {"for 2 warps", "128 threads"});
  check_not_recorded([](Signature&) { Reducer("r", {.words = 1})(constant(i64, 1), fold::sum); },
                     {"(i64) take 2 words", "room for 1"});
  check_not_recorded(
      [](Signature&) {
        cluster(2);
        Reducer("r", {.threads = 16, .across = ClusterAxes::x});
      },
      {"spans a cluster", "not 16 threads"});
}

TEST_CASE("a reducer that has memory serves one role") {
  const auto in_two_roles = [](int threads) {
    return record("two_roles", {}, [&](Signature&) {
      const Reducer reducer("r", {.threads = threads, .warps = 4});
      for (const char* name : {"first", "second"}) role(name, {}, [&] { reducer(1, fold::sum); });
    });
  };
  check_refused([&] { in_two_roles(128); }, {"'r'", "collectives_test.cpp", "one for each role"});
  CHECK(in_two_roles(32).plan().threads == 256);
}
