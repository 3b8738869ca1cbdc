#include "heddle/tile/profiler.h"

#include <nlohmann/json.hpp>

#include "heddle/tile/drawing.h"
#include "samples/samples.h"
#include "tests/support/teams.h"
#include "tools/heddle/commands/layout.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/timing/trace.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

void sync_here() { sync_warp(); }

using Marker = std::function<void(const std::string&, const Body&)>;
const Marker kProfile = [](const std::string& name, const Body& body) { profile(name, body); };

/// In each block, one role sums a row of x, and another passes through as many regions as the block's number.
Kernel two_roles(const Marker& mark = kProfile) {
  return kernel([&](Signature& sig) {
    const Value rows = sig.dim("rows");
    const View x = sig.input("x", i32, {rows, 3});
    const View y = sig.output("y", i32, {rows});
    const View spare = scratch("spare", i32, {rows});
    grid(rows);
    role("sum", {.warps = 1, .registers = 40}, [&] {
      mark("row", [&] {
        Var total(0);
        for_(3, [&](Value column) { mark("a \"step\"", [&] { total += x.load({block_index(), column}); }); });
        y.store({block_index()}, total, {.when = lane_index() == 0});
        spare.store({block_index()}, -1, {.when = lane_index() == 0});
      });
    });
    role("idle", {.warps = 8, .registers = 80},
         [&] { for_(block_index(), [&](const Value&) { mark("pass", sync_here); }); });
  });
}

Trace run(const ProfiledKernel& profiled, int64_t rows) {
  const Buffer y = poisoned(i32, {rows});
  const Trace trace =
      profiled.run(device(), {}, {device().upload(i32, {rows, 3}, tabulate(3 * rows, [](int64_t i) { return i; })), y});
  check_equal(y.read(), tabulate(rows, [](int64_t row) { return 9 * row + 3; }));
  return trace;
}

double end_of(const Trace::Span& span) { return span.start_us + span.duration_us; }

}  // namespace

TEST_CASE("regions record nothing while profiling is off") {
  const Kernel unmarked = two_roles([](const std::string&, const Body& body) { body(); });
  CHECK(two_roles().hash() == unmarked.hash());
  const ProfiledKernel profiled([] { return two_roles(); });
  check_mentions(emit(profiled.kernel(), Stage::ptx), {"%clock", "%globaltimer_lo", "%smid"});
  CHECK(compile(profiled.kernel()).report.warnings.empty());
  CHECK(two_roles().hash() == unmarked.hash());
}

TEST_CASE("a trace has a track for each warpgroup, with its regions nested and in order") {
  const ProfiledKernel profiled([] { return two_roles(); });
  const Trace trace = run(profiled, 40);
  CHECK(trace.tracks == std::vector<std::string>{"sum", "idle 0", "idle 1"});
  CHECK(trace.regions == std::vector<std::string>{"row", "a \"step\"", "pass"});
  REQUIRE(trace.block_sms.size() == 40);
  CHECK(trace.block_sms != std::vector(40, trace.block_sms[0]));

  std::vector<std::array<int, 4>> expected;
  for (int block = 0; block < 40; ++block) {
    expected.push_back({block, 0, 0, 0});
    expected.insert(expected.end(), 3, {block, 0, 1, 1});
    for (const int track : {1, 2}) expected.insert(expected.end(), block, {block, track, 2, 0});
  }
  std::vector<std::array<int, 4>> found;
  bool ordered = true;
  for (const Trace::Span& span : trace.spans) {
    found.push_back({span.block, span.track, span.region, span.depth});
    ordered &= span.start_us >= 0 && span.duration_us > 0;
  }
  REQUIRE(found == expected);
  CHECK(ordered);
  const Trace::Span* row = trace.spans.data();
  CHECK(row[0].start_us < row[1].start_us);
  CHECK(end_of(row[1]) < row[2].start_us);
  CHECK(end_of(row[3]) < end_of(row[0]));

  const nlohmann::json events = nlohmann::json::parse(to_chrome_trace({trace, trace}))["traceEvents"];
  std::map<std::string, int> counts;
  for (const nlohmann::json& event : events) ++counts[event["ph"] == "M" ? event["args"]["name"] : event["name"]];
  CHECK(counts["a \"step\""] == 2 * 40 * 3);
  CHECK(counts["idle 1"] == 2 * 40);
  CHECK(run(profiled, 0).spans.empty());
}

TEST_CASE("a profile covers a grid of three dimensions, and a block with no roles") {
  const ProfiledKernel profiled([] {
    return kernel([](Signature&) {
      block(160);
      grid(2, 3, 2);
      if_((block_index(0) == 1) & (block_index(1) == 2) & (block_index(2) == 0), [] { profile("one", sync_here); });
    });
  });
  const Trace trace = profiled.run(device(), {}, {});
  CHECK(trace.block_sms.size() == 12);
  REQUIRE(trace.spans.size() == 2);
  CHECK(trace.spans[1].block == 5);
  CHECK(trace.tracks[trace.spans[1].track] == "warpgroup 1");
}

TEST_CASE("a kernel on symmetric tensors can be profiled") {
  TestTeam team(1);
  const Buffer x = team.allocate(i32, {32})[0];
  const ProfiledKernel profiled([] {
    return kernel([](Signature& sig) {
      block(32);
      const View x = sig.in_out("x", i32, {32}, {.symmetric = true});
      profile("send", [&] { x.on_device(device_count() - 1).store({thread_index()}, thread_index()); });
    });
  });
  CHECK(profiled.run(team.device_of(0), {}, {x}).spans.size() == 1);
  check_equal(x.read(), tabulate(32, [](int64_t index) { return index; }));
}

TEST_CASE("a log that is too short is refused, and the kernel is still right") {
  const ProfiledKernel profiled([] { return two_roles(); }, {.regions = 4});
  CHECK(run(profiled, 5).spans.size() == 5 * 4 + 2 * 10);
  check_refused([&] { run(profiled, 7); }, {"block 5", "'idle 0' passed through 5 regions, but its log holds 4"});

  const auto crowded = [](int threads, int64_t bytes) {
    const ProfiledKernel unused([&] {
      return record("crowded", {}, [&](Signature&) {
        block(threads);
        profile("all", [&] { shared("room", u8, {bytes}); });
      });
    });
  };
  crowded(128, Target().shared_bytes - 128);
  check_refused([&] { crowded(128, Target().shared_bytes); },
                {"profiler_test.cpp:", "at least 32 bytes of shared memory", "leaves 0"});
  check_refused([&] { crowded(48, 1); }, {"whole warps", "48 threads"});
}

TEST_CASE("the launcher traces the GEMM, which profiling makes neither spill nor serialise") {
  const TemporaryFolder folder;
  tool::Problem gemm({operation_named("plain_gemm"), parse_keys({"k=64"})}, device().target());
  tool::write_trace(gemm, device(), folder / "trace.json", 8);
  check_mentions(tool::read_file(folder / "trace.json"),
                 {"plain_gemm: block 1", "multiply 1", R"("X","name":"store")"});
  CHECK(compile(ProfiledKernel([] { return samples::plain_gemm({}, bf16); }).kernel()).report.warnings.empty());

  tool::Problem unmarked({operation_named("vector_add")}, device().target());
  check_refused([&] { tool::write_trace(unmarked, device(), folder / "none.json", 8); }, {"vector_add has no regions"});
}

TEST_CASE("layouts and swizzles are drawn") {
  // Row 9, column 3 of an accumulator is in slot 3 of thread 5; piece 2 of row 3 is swizzled into place 1.
  check_mentions(tool::draw("accumulator", {"columns=8"}), {"<svg", "accumulator[64, 8]", R"(x="183" y="225">5:3<)"});
  check_mentions(tool::draw("swizzle", {}), {R"(x="144" y="123">3:2<)"});
  check_mentions(draw_layout(Layout::row(64)), {"first of the 4 threads"});
  check_refused([] { tool::draw("diagonal", {}); }, {"no layout 'diagonal'", "accumulator, "});
  check_refused([] { tool::draw("row", {"columns=8"}); }, {"no key 'columns'", "rows=64"});
  check_refused([] { tool::draw("row", {"rows=48"}); },
                {"row rows=48: this layout needs rows in a positive multiple of 64"});
  check_refused([] { tool::draw("swizzle", {"bytes=48"}); }, {"no swizzle of 48 bytes"});
}
