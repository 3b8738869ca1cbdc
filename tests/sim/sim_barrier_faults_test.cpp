// Hangs, and barriers and collectives that are misused, each beside its mended twin.

#include "tests/sim/twins.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

void two_blocks(int threads = 32) {
  cluster(2);
  block(threads);
}

Value first_thread_of(int rank) { return (cluster_rank() == rank) & (thread_index() == 0); }

}  // namespace

TEST_CASE("a barrier expects two arrivals and gets one") {
  const auto body = [](const Twin& twin) {
    const Barriers ready("ready", 2, twin.broken ? 2 : 1);
    const Barriers done("done", 1, 32);
    role("produce", {.warps = 1}, [&] {
      if_(elect_one(), [&] { ready[1].arrive(); });
      twin.blame_next();
      done[0].wait(0);
    });
    role("consume", {.warps = 1}, [&] {
      twin.blame_next();
      ready[1].wait(0);
      done[0].arrive();
    });
  };
  check_twins(body, {"hang in",
                     "role 'consume', block (0, 0, 0), thread 128, waits on ready[1] for phase 0 (parity 0), which "
                     "lacks 1 of its 2 arrivals",
                     "role 'produce', block (0, 0, 0), thread 0, waits on done[0]", "lacks 32 of its 32 arrivals"});
}

TEST_CASE("one block waits on an mbarrier while its peer waits on the cluster's barrier") {
  const auto body = [](const Twin& twin) {
    two_blocks();
    const Barriers ready("ready", 1, 1);
    const auto signal = [&] { if_(first_thread_of(1), [&] { ready[0].in_block(0).arrive(); }); };
    if (!twin.broken) signal();
    twin.blame_next();
    if_(cluster_rank() == 0, [&] { ready[0].wait(0); });
    twin.blame_next();
    sync_cluster();
    if (twin.broken) signal();
  };
  check_twins(body, {"hang in", "block (0, 0, 0), thread 0, waits on ready[0] for phase 0",
                     "block (1, 0, 0), thread 0, waits at the cluster's barrier, which 32 of its 64 threads"});
}

TEST_CASE("a barrier expects 16 bytes too many, or too few") {
  for (const int wrong : {528, 496}) {
    const auto body = [&](const Twin& twin) {
      const View x = twin.sig.input("x", i32, {2, 32});
      two_blocks();
      const View tiles = shared("tiles", i32, {2, 2, 32});
      const Barrier full = Barriers("full", 1, 1)[0];
      const Value bytes = select(cluster_rank() == 1, twin.broken ? wrong : 512, 512);
      twin.blame_next();
      if_(elect_one(), [&] { full.arrive_expecting(bytes); });
      twin.blame_next();
      for (int part = 0; part < 2; ++part) tma_load(x, tiles[part], full, {.arrive = false});
      full.wait(0);
    };
    check_twins(body, {"barrier_bytes", "full[0] of the block of rank 1",
                       "expects " + std::to_string(wrong) + " bytes, but its copies deliver 512"});
  }
}

TEST_CASE("one warp releases a slot for four, so that a slow waiter can be lapped") {
  const auto body = [](const Twin& twin) {
    const Barriers full("full", 1, 1);
    const Barriers empty("empty", 1, twin.broken ? 1 : 4);
    role("produce", {.warps = 1}, [&] {
      for_(3, [&](const Value& step) {
        empty[0].wait((step & 1) ^ 1);
        if_(elect_one(), [&] { full[0].arrive(); });
      });
    });
    role("consume", {.warps = 4}, [&] {
      for_(3, [&](const Value& step) {
        twin.blame_next();
        full[0].wait(step & 1);
        sync_warp();
        if_(thread_in_role() % (twin.broken ? 128 : 32) == 0, [&] { empty[0].arrive(); });
      });
    });
  };
  check_twins(body, {"barrier_phase", "waiter on full[0]", "lapped", "role 'consume'"});
}

TEST_CASE("more threads arrive than a barrier counts") {
  const auto body = [](const Twin& twin) {
    block(64);
    const Barrier ready = Barriers("ready", 1, twin.broken ? 1 : 2)[0];
    twin.blame_next();
    if_(lane_index() == 0, [&] { ready.arrive(); });
    sync_block();
  };
  check_twins(body, {"barrier_phase", "counted in phase 1 of ready[0], but could have come during phase 0"});
}

TEST_CASE("a remote arrive or write reaches a block that may have exited") {
  for (const bool arrives : {true, false}) {
    const auto body = [&](const Twin& twin) {
      two_blocks();
      const View inbox = shared("inbox", i32, {1});
      const Barrier ready = Barriers("ready", 1, 1)[0];
      if_(first_thread_of(0), [&] {
        twin.blame_next();
        arrives ? ready.in_block(1).arrive() : inbox.in_block(1).store({0}, 1);
      });
      if (!twin.broken) sync_cluster();
    };
    check_twins(body, {"early_exit", "the block of rank 1 may have exited", "block (0, 0, 0), thread 0, issues",
                       "block (1, 0, 0)"});
  }
}

TEST_CASE("a remote write reaches a block that may not have started") {
  const auto body = [](const Twin& twin) {
    two_blocks();
    const View inbox = shared("inbox", i32, {1});
    if (!twin.broken) sync_cluster();
    twin.blame_next();
    if_(first_thread_of(0), [&] { inbox.in_block(1).store({0}, 1); });
    sync_cluster();
  };
  check_twins(body, {"race in", "rank 1 may not have started", "inbox[0]", "block (0, 0, 0)"});
}

TEST_CASE("a fence and a relaxed cluster arrive publish a barrier's initialisation, and less does not") {
  for (const bool lacks_fence : {true, false}) {
    const auto body = [&](const Twin& twin) {
      two_blocks();
      const Barrier ready = Barriers("ready", 1, 1, {.publish = false})[0];
      if (!twin.broken || !lacks_fence) fence_barrier_init();
      sync_block();
      if (!twin.broken || lacks_fence) {
        cluster_arrive(Order::relaxed);
        cluster_wait();
      }
      twin.blame_next();
      if_(first_thread_of(0), [&] { ready.in_block(1).arrive(); });
      if_(cluster_rank() == 1, [&] { ready.wait(0); });
    };
    check_twins(body, {"barrier_misuse", "ready[0] of the block of rank 1 may be used before it is initialised",
                       "block (0, 0, 0)", "block (1, 0, 0)"});
  }
}

TEST_CASE("a remote arrive of the default scope orders earlier reads before a refill, but publishes no writes") {
  const auto refill = [](const Twin& twin) {
    const View y = twin.sig.output("y", i32, {1});
    two_blocks();
    const View inbox = shared("inbox", i32, {1});
    const Barrier empty = Barriers("empty", 1, 1)[0];
    if_(first_thread_of(0), [&] { inbox.in_block(1).store({0}, 1); });
    sync_cluster();
    if_(first_thread_of(1), [&] {
      if (twin.broken) empty.in_block(0).arrive();
      twin.blame_next();
      y.store({0}, inbox.load({0}));
      if (!twin.broken) empty.in_block(0).arrive();
    });
    if_(first_thread_of(0), [&] {
      empty.wait(0);
      twin.blame_next();
      inbox.in_block(1).store({0}, 2);
    });
    sync_cluster();
  };
  check_twins(refill, {"race in", "inbox[0]"});

  const auto send = [](const Twin& twin) {
    const View y = twin.sig.output("y", i32, {1});
    two_blocks();
    const View inbox = shared("inbox", i32, {1});
    const Barrier full = Barriers("full", 1, 1)[0].with_scope(twin.broken ? Scope::block : Scope::cluster);
    if_(first_thread_of(0), [&] {
      twin.blame_next();
      inbox.in_block(1).store({0}, 1);
      full.in_block(1).arrive();
    });
    if_(first_thread_of(1), [&] {
      full.wait(0);
      twin.blame_next();
      y.store({0}, inbox.load({0}));
    });
  };
  check_twins(send, {"race in", "inbox[0]", "with_scope(Scope::cluster)"});
}

TEST_CASE("part of a warp reaches a collective instruction") {
  for (const bool others_go_on : {false, true}) {
    const auto body = [&](const Twin& twin) {
      block(64);
      const Value comes = twin.broken ? (thread_index() < 36) | (thread_index() == 40) : thread_index() < 32;
      twin.blame_next();
      if_(comes, [] { shuffle(thread_index(), 0); });
      if (others_go_on) sync_block();
    };
    check_twins(body,
                {"divergence", "a whole warp must execute shfl", "threads 32-35, 40 came and 36-39, 41-63 did not"});
  }
}

TEST_CASE("part of a warpgroup reaches a collective instruction") {
  const auto body = [](const Twin& twin) {
    block(256);
    twin.blame_next();
    if_(thread_index() < (twin.broken ? 224 : 128), [] { wgmma_commit(); });
  };
  check_twins(body, {"divergence", "a whole warpgroup", "threads 128-223 came and 224-255 did not", "has exited"});
}

TEST_CASE("a named barrier's counts disagree") {
  const auto too_few_come = [](const Twin& twin) {
    block(128);
    const NamedBarrier turn("turn", 96);
    twin.blame_next();
    if_(thread_index() < (twin.broken ? 64 : 96), [&] { turn.sync(); });
  };
  check_twins(too_few_come, {"hang in", "turn", "64 of its 96 threads", "threads 64-127 are not waiting there"});

  const auto two_counts = [](const Twin& twin) {
    block(64);
    const NamedBarrier turn("turn", 64);
    twin.blame_next();
    if_(thread_index() < 32, [&] { turn.sync(); });
    twin.blame_next();
    if_(thread_index() >= 32, [&] { instruction("named_barrier", {twin.broken ? 96 : 64, false}, {1}); });
  };
  check_twins(two_counts, {"barrier_misuse", "turn", "for 64", "for 96", "at once"});
}
