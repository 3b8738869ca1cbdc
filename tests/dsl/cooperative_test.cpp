// Grids whose blocks wait for one another.

#include "runtime/variants.h"
#include "tests/sim/twins.h"
#include "tests/support/launcher.h"
#include "tests/support/targets.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int kThreads = 64, kRounds = 3;

/// In each round, every block takes the row of the next block, and adds 1.
Kernel rotate_rows(const Target& target, int cluster_blocks = 1) {
  return record("rotate_rows", target, [&](Signature& sig) {
    const Value pairs = sig.dim("pairs");
    const View rows = sig.in_out("rows", i32, {pairs, 2, kThreads});
    block(kThreads);
    cluster(cluster_blocks);
    grid(2, pairs);
    const Value next = (block_in_grid() + 1) % total_blocks();
    for_(kRounds, [&](Value) {
      const Value taken = rows.load({next / 2, next % 2, thread_index()});
      sync_grid();
      rows.store({block_index(1), block_index(0), thread_index()}, taken + 1);
      sync_grid();
    });
  });
}

void check_rotation(const Device& on, int64_t pairs, const std::function<void(const Buffer&)>& run) {
  const int64_t count = pairs * 2 * kThreads;
  const Buffer rows = on.upload(i32, {pairs, 2, kThreads}, counting(count));
  run(rows);
  check_equal(rows.read(), tabulate(count, [&](int64_t i) { return (i + kRounds * kThreads) % count + 1 + kRounds; }));
}

}  // namespace

TEST_CASE("sync_grid orders all blocks, round after round, on every target") {
  on_every_target([](const Device& on) {
    check_rotation(on, 3, [&](const Buffer& rows) { launch_on(on, rotate_rows(on.target()), {rows}); });
  });
  check_rotation(device(), 20, [](const Buffer& rows) { launch(rotate_rows(device().target()), {rows}); });
}

TEST_CASE("a cooperative grid may have clusters") {
  if (skipped_without(Feature::clusters)) return;
  check_rotation(device(), 5, [](const Buffer& rows) { launch(rotate_rows(device().target(), 2), {rows}); });
}

TEST_CASE("a cooperative launch replays in a graph") {
  const Executable run = compile(rotate_rows(device().target()), device());
  const Stream stream = device().create_stream();
  check_rotation(device(), 4, [&](const Buffer& rows) {
    const Numbers before = rows.read();
    const Graph graph = device().capture(stream, [&] { run(stream, rows); });
    for (int replay = 0; replay < 2; ++replay) {
      rows.write(before);
      device().replay(stream, graph);
      device().synchronize();
    }
  });
}

TEST_CASE("each role syncs with the same role of the other blocks") {
  const Buffer y = poisoned(i32, {2, 4});
  launch(kernel([](Signature& sig) {
           const View out = sig.output("y", i32, {2, 4});
           const View mail = scratch("mail", i32, {2, 4});
           grid(4);
           for (const int side : {0, 1}) {
             role("side" + std::to_string(side), {.warps = 4}, [&] {
               mail.store({side, block_index()}, block_index() + 10 * side, {.when = thread_in_role() == 99});
               for (int sync = 0; sync <= side; ++sync) sync_grid();
               out.store({side, block_index()}, mail.load({side, 3 - block_index()}), {.when = thread_in_role() == 40});
             });
           }
         }),
         {y});
  check_equal(y.read(), {3, 2, 1, 0, 13, 12, 11, 10});
}

TEST_CASE("the simulator finds a missing sync_grid, and one that a block skips") {
  const auto exchange = [](const Twin& twin, const std::function<void()>& broken_sync) {
    const View x = twin.sig.in_out("x", i32, {2, 3});
    block(1);
    grid(3);
    x.store({0, block_index()}, 1);
    twin.broken ? broken_sync() : sync_grid();
    x.store({1, block_index()}, x.load({0, (block_index() + 1) % 3}));
  };
  check_twins([&](const Twin& twin) { exchange(twin, [] { cooperative_launch(); }); }, {"race"});
  const std::vector<Finding> found = findings([](Signature&) {
    block(32);
    grid(3);
    if_(block_index() != 1, [] { sync_grid(); });
  });
  REQUIRE(found.size() == 1);
  CHECK(found[0].kind == Finding::Kind::hang);
}

TEST_CASE("a cooperative grid that cannot run at once is refused") {
  const Executable run = compile(rotate_rows(device().target()), device());
  check_refused([&] { run(Stream(), poisoned(i32, {5000, 2, kThreads})); },
                {"rotate_rows", "cooperative", "cooperative_test.cpp", "max_clusters()"});
  check_not_recorded([](Signature&) { total_blocks(); }, {"grid's size", "call grid"});
}

TEST_CASE("artifacts and bundles keep a launch cooperative") {
  const Artifact artifact = Artifact::from_bytes(compile(rotate_rows(device().target())).to_bytes());
  CHECK(artifact.plan.cooperative);
  const Bundle bundle = Bundle::from_bytes(Bundle(artifact).to_bytes());
  CHECK(bundle.contents()->codes.at(0).kernels.at(0).plan.cooperative);
  if (device().is_simulated()) return;
  check_rotation(device(), 20, [&](const Buffer& rows) { load(artifact, device())(Stream(), rows); });
  check_rotation(device(), 20, [&](const Buffer& rows) { load(bundle, device())(Stream(), rows); });
}

TEST_CASE("the driver is asked for a cooperative launch, also of one that is remembered") {
  const Session heddle;
  for (const bool cooperates : {false, true}) {
    compile(record("three", {}, [&](Signature& sig) {
      block(32);
      for (const char* name : {"a", "b", "c"}) sig.output(name, bf16, {1, 128, 128}).store({0, 0, thread_index()}, 1);
      if (cooperates) cooperative_launch();
    })).to_file(heddle.folder / "three.heddle");
    const std::string one = std::string(cooperates ? "cooperative " : "") + "launch with bit 85 as \n";
    CHECK(heddle.run("move_launches", "three.heddle", mock_gpu("9.0")).err == one + one + one);
  }
}
