// Programs that recording or compiling refuses, each beside the nearest one that it takes.

#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

template <class T>
concept Branchable = requires(const T& condition) { condition ? 1 : 0; };
template <class T>
concept ShortCircuits = requires(const T& a) { a && a; } || requires(const T& a) { a || a; };

// `if (value)`, `value && value` and `value = value` would each mean something else than they say.
static_assert(Branchable<bool> && !Branchable<Value> && !Branchable<Var> && !Branchable<Operand>);
static_assert(!Branchable<decltype(std::declval<Value>() < 1)> && !Branchable<Fragment>);
static_assert(ShortCircuits<bool> && !ShortCircuits<Value> && !ShortCircuits<Var>);
static_assert(!std::is_assignable_v<Value&, Value> && std::is_assignable_v<Var&, Value>);

Kernel with_budgets(const std::vector<int>& budgets) {
  return record("budgets", {}, [&](Signature& sig) {
    const auto out = sig.output("out", i32, {1024});
    for (size_t index = 0; index < budgets.size(); ++index) {
      role("role" + std::to_string(index), {.warps = 4, .registers = budgets[index]},
           [&] { out.store({thread_index()}, index); });
    }
  });
}

Kernel with_ptx(const std::string& ptx) {
  return kernel([&](Signature& sig) {
    block(1);
    sig.output("out", i32, {1}).store({0}, inline_ptx(ptx, {i32}, {thread_index()})[0]);
  });
}

}  // namespace

TEST_CASE("a value that has outlived its region is refused, with both places") {
  std::optional<Value> leaked;
  const auto after_branch = [&](Signature&) {
    if_(thread_index() < 3, [&] { leaked.emplace(thread_index() * 3); });
    const Var use(*leaked);
  };
  check_not_recorded(after_branch, {line(-2) + ": ", "made at " + line(-3), "inside the branch", "declare a Var"});

  const auto after_loop = [&](Signature&) {
    for_(4, [&](Value i) { leaked.emplace(i); });
    const Var use(*leaked);
  };
  check_not_recorded(after_loop, {line(-2) + ": ", "inside the loop at " + line(-3)});

  check_not_recorded(
      [&](Signature&) { if_(thread_index() < 3, [&] { leaked.emplace(thread_index() * 3); }, [&] { *leaked + 1; }); },
      {"inside the branch"});
  check_not_recorded(
      [](Signature&) {
        std::optional<Var> inner;
        for_(4, [&](Value i) { inner.emplace(i); });
        *inner = 1;
      },
      {"inside the loop"});
}

TEST_CASE("a value from another kernel is refused, with both places") {
  std::optional<Value> foreign;
  std::optional<View> view;
  kernel([&](Signature& sig) {
    foreign.emplace(sig.scalar("scale", i32));
    view.emplace(sig.input("x", i32, {4}));
    block(1);
  });
  check_not_recorded([&](Signature&) { *foreign + 1; }, {line() + ": ", "made at " + line(-4), "another kernel"});
  check_not_recorded([&](Signature&) { view->load({0}); }, {line() + ": ", "another kernel"});
  check_not_recorded([&](Signature&) { grid(*foreign); }, {line() + ": ", "another kernel"});
  check_refused([&] { *foreign + 1; }, {line() + ": ", "inside the function passed to heddle::record"});
}

TEST_CASE("a recording belongs to its thread, and may hold another") {
  std::string said;
  const Kernel outer = kernel([&](Signature& sig) {
    const auto out = sig.output("out", i32, {1});
    std::thread([&] {
      try {
        thread_index();
      } catch (const Error& error) {
        said = error.what();
      }
    }).join();
    CHECK(samples::vector_add({}, f32).name() == "vector_add");
    block(1);
    out.store({0}, 5);
  });
  check_mentions(said, {"on the same thread"});
  CHECK(to_string(outer.plan()) == "(out out: i32[1])");
}

TEST_CASE("misused control flow is refused") {
  check_not_recorded([](Signature&) { if_(thread_index(), [] {}); }, {"condition of if_ must be bool", "i32"});
  check_not_recorded([](Signature&) { for_(0, 8, 0, [](Value) {}); }, {"must be positive, but is 0"});
  check_not_recorded([](Signature&) { for_(2.5, [](Value) {}); }, {"counts in integers"});
  check_not_recorded([](Signature&) { Var(0) = thread_index().to(f32); }, {"must be i32", ".to(i32)"});
  check_not_recorded([](Signature&) { Var(u8, 0) = 256; }, {"u8", "cannot hold 256"});
  check_not_recorded(
      [](Signature&) {
        const auto give_up = [] { throw Error("stop"); };
        check_refused([&] { if_(thread_index() < 1, give_up); }, {"stop"});
      },
      {"half recorded"});
}

TEST_CASE("a signature that a launch could not fill in is refused") {
  check_not_recorded([](Signature& sig) { sig.input("x", f32, {sig.dim("n") * 2}); }, {"no tensor has 'n' by itself"});
  check_not_recorded([](Signature& sig) { sig.input("n", f32, {sig.dim("n")}); }, {"already has", "'n'"});
  check_not_recorded([](Signature& sig) { sig.input("x", f32, {thread_index()}); }, {"must be known on the host"});
  check_not_recorded([](Signature& sig) { sig.input("x", f32, {4}, {.alignment = 24}); }, {"24", "power of two"});
  check_not_recorded([](Signature& sig) { sig.scalar("2x", f32); }, {"'2x' cannot name"});
  check_refused([] { record("my kernel", {}, [](Signature&) {}); }, {"'my kernel' cannot name a kernel"});
  check_refused([] { record("idle", {}, [](Signature&) {}); }, {"'idle' has no threads", "block(threads)"});
}

TEST_CASE("register budgets that do not fit are refused, with the arithmetic") {
  check_refused([] { with_budgets({24, 240, 240, 240}); },
                {"128 x 24 + 128 x 240 + 128 x 240 + 128 x 240 = 95232", "512 x 192 = 98304", "65536"});
  CHECK_THROWS_AS(with_budgets({24, 240, 240, 240}), ResourceError);
  check_refused([] { with_budgets({24, 0}); }, {"give every role one, or none"});
  check_refused([] { with_budgets({24, 100}); }, {"100", "multiple of 8"});

  const Report report = compile(with_budgets({24, 240, 240})).report;
  CHECK(report.registers == 168);
  CHECK(report.warnings.empty());
}

TEST_CASE("register budgets are checked again against what ptxas gives the block") {
  const std::string found = assembler_description();
  const TemporaryFolder folder;
  std::ofstream(folder / "ptxas") << "#!/bin/sh\n'" << found.substr(0, found.rfind(" ("))
                                  << "' \"$@\" 2>&1 | sed 's/Used [0-9]* registers/Used 160 registers/'\n";
  std::filesystem::permissions(folder / "ptxas", std::filesystem::perms::owner_all);
  const ScopedVariable stingy("HEDDLE_PTXAS", (folder / "ptxas").c_str());
  check_refused([] { compile(with_budgets({24, 240, 240})); }, {"need 64512 registers", "384 threads x 160 = 61440"});
}

TEST_CASE("a block's other limits are refused, with the arithmetic") {
  const auto fill_shared = [](int64_t extra) {
    return [extra](Signature&) {
      shared("first", u8, {200 * 1024});
      shared("second", u8, {27 * 1024 + extra});
    };
  };
  check_not_recorded(fill_shared(1), {"'second'", "204800 + 27649 = 232449", "232448", "'first' 204800"});
  const auto take_barriers = [](int count) {
    return [count](Signature&) {
      const NamedBarrier many("many", 64, 14);
      const NamedBarrier last("last", 64, count);
    };
  };
  check_not_recorded(take_barriers(2), {"'last'", "15 + 2 = 17", "16", "many[13]"});
  const Kernel full = record("full", {}, [&](Signature& sig) {
    block(1024);
    grid(INT32_MAX, 65535, 65535);
    fill_shared(0)(sig);
    take_barriers(1)(sig);
  });
  CHECK(full.plan().shared_bytes == 232448);

  check_not_recorded([](Signature&) { grid(1, 65536); }, {"65536 blocks along y", "65535"});
  check_not_recorded([](Signature&) { grid(int64_t{1} << 31); }, {"2147483648 blocks along x", "2147483647"});
  check_not_recorded([](Signature&) { cluster(4, 8); }, {"4 x 8 x 1", "16"});
  check_refused([] { kernel([](Signature&) { block(1025); }); }, {"1025 threads", "1024"});
  check_refused([] { with_budgets(std::vector(9, 0)); }, {"(32 + 4) warps x 32 = 1152", "1024"});
}

TEST_CASE("what the target lacks is an error, and the next compile works") {
  const auto multiply = [](Signature&) {
    block(128);
    auto sum = zeros(f32, {64, 64});
    const auto tile = shared("tile", bf16, {64, 64}, swizzle(128));
    wgmma(sum, tile, tile.transposed());
    wgmma_wait(0, sum);
  };
  for (const char* arch : {"sm_80", "sm_90", "sm_100a"})
    check_refused([&] { record("old", parse_target(arch), multiply); }, {line(-4), "needs sm_90a", arch});
  check_refused([&] { record("new", {.arch = static_cast<Arch>(77)}, multiply); }, {"unknown target number 77"});
  CHECK_FALSE(compile(record("right", {}, multiply)).code.empty());
}

TEST_CASE("bad inline PTX is an error, and the next compile works") {
  check_refused([] { with_ptx("mov.b32 $0, $2;"); }, {"names $2", "1 results and 1 operands"});
  check_refused([] { with_ptx("mov.b32 $0, ${1:x};"); }, {"'$' is not followed by an operand's number"});
  check_refused([] { with_ptx("mov.b32 $0, $99999999999999999999999;"); }, {"inline_ptx"});
  check_not_recorded([](Signature&) { inline_ptx("mov.b8 $0, 0;", {u8}, {}); }, {"no register of 8 bits"});
  check_not_recorded([](Signature&) { instruction("no such", {}, {}); }, {"no instruction family 'no such'"});
  check_refused([] { compile(with_ptx("frobnicate.b32 $0, $1;")); }, {"ptxas", "frobnicate"});
  check_refused([] { compile(with_ptx("mov.b64 $0, $1;")); }, {"ptxas", "mov"});
  CHECK_FALSE(compile(with_ptx("mov.b32 $0, $1;")).code.empty());
}

// Some of LLVM's passes would take minutes over this.
TEST_CASE("a long chain of branches and loads compiles") {
  const Kernel chain = kernel([](Signature& sig) {
    const auto x = sig.in_out("x", i32, {sig.dim("n")});
    block(32);
    Var sum(thread_index());
    for (int step = 1; step <= 2000; ++step) if_(sum < step, [&] { sum = sum * 3 + x.load({sum + step}); });
    x.store({0}, sum);
  });
  const std::string ptx = emit(chain, Stage::ptx);
  int accesses = 0;
  for (size_t at = 0; (at = ptx.find(".global.u32", at)) != std::string::npos; ++at) ++accesses;
  CHECK(accesses == 2000 + 1);
}

TEST_CASE("a recording that runs away is refused at a stated limit") {
  int recorded = 0;
  check_not_recorded(
      [&](Signature&) {
        const Value t = thread_index();
        for (; recorded < 10'000'000; ++recorded) -t;
      },
      {"limit of 1000000 recorded ops", "for_"});
  CHECK(recorded <= 1'000'000);

  std::function<void(int)> nest = [&](int levels) {
    if (levels > 0) if_(thread_index() < levels, [&] { nest(levels - 1); });
  };
  check_not_recorded([&](Signature&) { nest(10'000); }, {"limit of 200 levels"});
}
