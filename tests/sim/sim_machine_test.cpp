// The simulator's scheduling, streams and options.

#include <cmath>
#include <map>
#include <set>

#include "src/ir/instruction.h"
#include "src/sim/models/coverage.h"
#include "tests/sim/twins.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

Buffer zeroed(const Device& gpu, int64_t count) { return gpu.upload(i32, {count}, Numbers(count, 0)); }

/// Runs a kernel on one zeroed tensor, and returns that.
Numbers simulate(const SimulatorOptions& options, int64_t count, const std::function<void(const View&)>& body) {
  const Device gpu = Simulator(options).device();
  const Buffer y = zeroed(gpu, count);
  compile(record("test", gpu.target(), [&](Signature& sig) { body(sig.in_out("y", i32, {count})); }), gpu)({}, y);
  return y.read();
}

/// Every block counts itself in at y[0], waits for all, and then reads its neighbour's word.
void meet(const View& y, int blocks) {
  block(1);
  grid(blocks);
  shared("ballast", u8, {200'000});
  y.store({1 + block_index()}, block_index());
  y.atomic(Combine::add, {0}, 1, {.order = Order::release});
  while_([&] { return y.load({0}, {.order = Order::acquire}) < blocks; }, [] {});
  y.store({1 + blocks + block_index()}, y.load({1 + (block_index() + 1) % blocks}));
}

Executable add_one(const Device& gpu) {
  const auto body = [](Signature& sig) {
    const View y = sig.in_out("y", i32, {1});
    block(1);
    y.store({0}, y.load({0}) + 1);
  };
  return compile(record("add_one", gpu.target(), body), gpu);
}

}  // namespace

TEST_CASE("every family of the instruction table has a model") {
  CHECK(ir::families().size() > 40);
  for (const std::string& family : sim::families_without_models()) FAIL_CHECK(family << " has no model");
}

TEST_CASE("blocks that wait for each other go on, as long as the device holds them all") {
  for (const uint64_t seed : {0, 1}) {
    check_equal(simulate({.target = {.sm_count = 3}, .seed = seed}, 7, [](const View& y) { meet(y, 3); }),
                {3, 0, 1, 2, 1, 2, 0});
  }
  check_refused([] { simulate({.target = {.sm_count = 2}}, 7, [](const View& y) { meet(y, 3); }); },
                {"hang in", "1 of the grid's 3 clusters have not started", "holds 2 at once", "spins in this loop"});
}

TEST_CASE("a spin that writes does not keep the block that it waits for from starting") {
  const Numbers found = simulate({}, 2, [](const View& y) {
    block(1);
    grid(2);
    y.store({0}, 1, {.when = block_index() == 1, .order = Order::release});
    while_([&] { return y.load({0}, {.order = Order::acquire}) == 0; }, [&] { y.atomic(Combine::add, {1}, 1); });
  });
  CHECK(found[0] == 1);
}

TEST_CASE("a spin that nothing can end is a hang, with the checks on or off") {
  for (const bool checks : {true, false}) {
    const std::string spin = line(3);
    const auto body = [](const View& y) {
      block(32);
      spin_on(y);
    };
    check_refused([&] { simulate({.checks = checks}, 1, body); }, {"hang in", spin, "nothing that can still run"});
  }
}

TEST_CASE("launches on two streams race unless an event orders them") {
  const Device gpu = Simulator().device();
  const Executable add = add_one(gpu);
  const Stream first = gpu.create_stream();
  const Stream second = gpu.create_stream();
  const Buffer y = zeroed(gpu, 1);
  add(first, y);
  add(first, y);
  gpu.wait(second, gpu.record_event(first));
  add(second, y);
  CHECK(y.read()[0] == 3);

  const Event too_early = gpu.record_event(first);
  add(first, y);
  gpu.wait(second, too_early);
  add(second, y);
  check_refused([&] { gpu.synchronize(); }, {"race in kernel 'add_one'", "y[0]", "a stream or an event"});

  // The device is as good as new after a finding.
  y.write({10});
  const Graph twice = gpu.capture(first, [&] { add(first, y), add(first, y); });
  CHECK(y.read()[0] == 10);
  gpu.replay(second, twice);
  gpu.replay(second, twice);
  CHECK(y.read()[0] == 14);
}

TEST_CASE("kernels on two devices signal each other, at the system's scope alone") {
  for (const Scope scope : {Scope::system, Scope::gpu}) {
    const Simulator machine({.devices = 2});
    const Buffer y = zeroed(machine.device(0), 3);
    for (const int index : {0, 1}) {
      const auto body = [&](Signature& sig) {
        const View words = global_view("words", i32, sig.scalar("address", i64), {3});
        block(1);
        if (index == 0) spin_on(words, {.order = Order::acquire, .scope = scope});
        words.store({2 - index}, index == 0 ? words.load({1}) + 1 : constant(i32, 41));
        if (index == 1) words.store({0}, 1, {.order = Order::release, .scope = scope});
      };
      compile(record("signal", {}, body), machine.device(index))({}, reinterpret_cast<int64_t>(y.data));
    }
    if (scope == Scope::system) check_equal(y.read(), {1, 41, 42});
    if (scope == Scope::gpu) check_refused([&] { y.read(); }, {"race in", "device 1", "a scope that holds both"});
  }
}

TEST_CASE("memory that nothing wrote holds poison") {
  const Device gpu = Simulator().device();
  check_equal(gpu.allocate(bf16, {2}).read(), {NAN, NAN});
  const auto body = [](const View& y) {
    block(1);
    y.store({0}, shared("tile", i32, {1}).load({0}));
    y.store({1}, scratch("spare", i32, {1}).load({0}));
  };
  check_equal(simulate({.checks = false}, 2, body), {-1, -1});
}

TEST_CASE("with the checks off, a copy that is not waited for has not landed") {
  const auto body = [](const View& y) {
    block(32);
    const View tile = shared("tile", i32, {32});
    const Barrier full = Barriers("full", 1, 1)[0];
    tma_load(y(range(0, 32)), tile, full);
    const Value early = tile.load({thread_index()});
    full.wait(0);
    y.store({32 + thread_index()}, early - 10 + tile.load({thread_index()}));
  };
  check_equal(simulate({.checks = false}, 64, body), tabulate(64, [](int64_t i) { return i < 32 ? 0 : -11; }));
  CHECK_THROWS_AS(simulate({}, 64, body), FindingsError);
}

TEST_CASE("a seed picks a schedule, and the same one each time") {
  const auto tickets = [](uint64_t seed) {
    return simulate({.seed = seed}, 65, [](const View& y) {
      block(64);
      y.store({thread_index()}, y.atomic(Combine::add, {64}, 1));
    });
  };
  check_equal(tickets(0), tabulate(65, [](int64_t i) { return i; }));
  CHECK(tickets(5) == tickets(5));
  CHECK(std::set{tickets(0), tickets(5), tickets(6)}.size() == 3);
}

TEST_CASE("one fault gives one finding, as data, and several give as many as are asked for") {
  const uint32_t first_line = __LINE__ + 5;
  const auto body = [](Signature& sig) {
    const View y = sig.output("y", i32, {3});
    grid(2);
    role("write", {.warps = 2}, [&] {
      y.store({0}, thread_index());
      y.store({1}, thread_index());
      y.store({2}, thread_index());
    });
  };
  CHECK(findings(body).size() == 1);
  CHECK(findings(body, {.max_findings = 2}).size() == 2);
  const std::vector<Finding> found = findings(body, {.max_findings = 100});
  REQUIRE(found.size() == 3);
  CHECK(found[0].kind == Finding::Kind::race);
  CHECK(found[0].kernel == "test");
  CHECK(found[2].object == "y[2]");
  REQUIRE(found[0].parties.size() == 2);
  const Finding::Party& second = found[0].parties[1];
  CHECK(std::tie(second.file, second.line, second.role, second.thread) ==
        std::tuple(std::string(__FILE__), first_line, std::string("write"), 1));
}

TEST_CASE("bank conflicts are counted by line") {
  const Simulator machine({.count_bank_conflicts = true});
  const uint32_t first_line = __LINE__ + 6;
  const auto body = [](Signature&) {
    block(64);
    const View tile = shared("tile", i32, {4, 64, 32});
    const View swizzled = shared("swizzled", i32, {64, 32}, swizzle(128));
    const Value me = thread_index();
    tile.store({0, me, 0}, me);
    tile.store_run({1, me, 0}, std::vector(4, me));
    tile.store({2, me, me % 32}, me);
    swizzled.store_run({me, 0}, std::vector(4, me));
  };
  compile(record("banks", {}, body), machine.device())({});
  machine.device().synchronize();
  std::map<uint32_t, std::pair<int64_t, int64_t>> counts;
  for (const BankConflicts& each : machine.bank_conflicts())
    counts[each.line - first_line] = {each.passes, each.conflicts};
  // Each of two warps makes one pass for words, and four of 8 lanes for 16 bytes.
  CHECK(counts == decltype(counts){{0, {2, 2 * 31}}, {1, {8, 8 * 7}}, {2, {2, 0}}, {3, {8, 0}}});
  CHECK(machine.bank_conflicts()[0].line == first_line);
}

TEST_CASE("the simulator refuses what it cannot be") {
  check_refused([] { Simulator({.target = {.sm_count = 0}}); }, {"0 SMs", "must be positive"});
  check_refused([] { Simulator().device(1); }, {"no simulated device 1", "has 1"});
  const Device ampere = Simulator({.target = parse_target("sm_80")}).device();
  check_refused([&] { compile(record("k", {}, [](Signature&) { block(1); }), ampere); }, {"sm_90a", "sm_80"});
}

TEST_CASE("a tensor or scratch memory that overhangs its simulated buffer is refused") {
  const Device gpu = Simulator().device();
  const Executable run = compile(record("k", {},
                                        [](Signature& sig) {
                                          block(1);
                                          const Value n = sig.dim("n");
                                          sig.output("y", i32, {n}).store({n - 1}, 7);
                                          scratch("spare", u8, {512});
                                        }),
                                 gpu);
  const Buffer y = gpu.upload(i32, {4}, {0, 0, 0, 0});
  const Tensor tail = y.slice(0, 1, 3);
  check_refused([&] { run({}, Tensor(tail.data, i32, {4})); }, {"'y' spans 16 bytes", "ends 12 bytes after"});
  const Buffer small = gpu.allocate(u8, {256});
  check_refused([&] { run.launch({.scratch = small.data, .scratch_bytes = 512}, std::array{Argument(y)}); },
                {"scratch memory spans 512 bytes", "ends 256 bytes after"});
  run({}, tail);
  check_equal(y.read(), {0, 0, 0, 7});
}
