#include "samples/kernels/all_gather_gemm.h"
#include "samples/kernels/all_reduce.h"
#include "samples/samples.h"
#include "src/ir/program.h"
#include "tests/support/mutation.h"
#include "tests/support/teams.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Reduces twice running, so that the second launch meets the signals and the data that the first has left.
void check_all_reduce(TestTeam team, DType type, int64_t n, bool multicast = false) {
  const int count = team.count();
  const std::vector<Buffer> x = team.allocate(type, {n});
  const std::vector<Buffer> signals = team.allocate(i32, {TestTeam::kSms, count});
  Numbers expected(n);
  for (int id = 0; id < count; ++id) {
    const Numbers values = random_integers(n, -8, 8, id + 1);
    x[id].write(values);
    for (int64_t index = 0; index < n; ++index) expected[index] += count * values[index];
  }
  const Kernel reduce = samples::all_reduce(device().target(), type, {count, multicast});
  for (int round = 0; round < 2; ++round) team.launch(reduce, {x, signals});
  for (int id = 0; id < count; ++id) {
    check_equal(x[id].read(), expected);
    check_equal(signals[id].read(), Numbers(signals[id].size()));
  }
}

struct Gemm {
  Gemm(TestTeam& team, int64_t m, int64_t n, int64_t k)
      : a(team.random(bf16, {m, k})),
        b(team.random(bf16, {n, k})),
        c(team.allocate(bf16, {team.count(), m, n})),
        signals(team.allocate(i32, {TestTeam::kSms, team.count()})) {
    for (const Buffer& copy : c) copy.fill_bytes(0xff);
  }
  std::vector<Buffer> a, b, c, signals;
};

void check_all_gather_gemm(TestTeam team, int64_t m, int64_t n, int64_t k) {
  const Gemm gemm(team, m, n, k);
  Numbers gathered;
  for (const Buffer& shard : gemm.a) std::ranges::copy(shard.read(), std::back_inserter(gathered));
  team.launch(samples::all_gather_gemm(device().target(), bf16, team.count()), {gemm.a, gemm.b, gemm.c, gemm.signals});
  for (int id = 0; id < team.count(); ++id) {
    CHECK(relative_error(gemm.c[id].read(), host_gemm(gathered, gemm.b[id].read(), team.count() * m, n, k)) < 4e-3);
    check_equal(gemm.signals[id].read(), Numbers(gemm.signals[id].size()));
  }
}

/// Overwrites a symmetric tensor's own copy, as the layer before or after a collective would.
Kernel overwrite(DType type, const Shape& shape) {
  return record("overwrite", {}, [&](Signature& sig) {
    block(128);
    fill(sig.output("x", type, {shape.begin(), shape.end()}), 1);
  });
}

/// What the simulator finds in `collective` on two devices, between two kernels that write `tensors[0]`.
std::vector<Finding> findings_of(const Kernel& collective) {
  TestTeam team(team_simulator(2), 2);
  const Gemm gemm(team, 136, 8, 136);
  const std::vector<Buffer> x = team.allocate(f32, {8192});
  const auto tensors = collective.name() == "all_reduce" ? std::vector{x, gemm.signals}
                                                         : std::vector{gemm.a, gemm.b, gemm.c, gemm.signals};
  const Kernel writer = overwrite(tensors[0][0].type, tensors[0][0].shape());
  team.launch(writer, {tensors[0]});
  team.launch(collective, tensors);
  team.launch(writer, {tensors[0]});
  return findings_during([&] { team.synchronize(); });
}

}  // namespace

TEST_CASE("all_reduce is right on 1, 2, 4 and 8 devices") {
  for (const int count : {1, 2, 4, 8}) check_all_reduce(TestTeam(count), bf16, 4096 * 3 * count + 4104);
  check_all_reduce(TestTeam(3), f32, 4);
  check_all_reduce(TestTeam(2), f16, 5000);
}

TEST_CASE("all_reduce is right with multicast, and under other schedules") {
  for (const int count : {2, 4, 8}) check_all_reduce(TestTeam(team_simulator(count, count), count), bf16, 50000, true);
}

TEST_CASE("all_gather_gemm is right on 1, 2, 4 and 8 devices") {
  for (const int count : {1, 2, 4}) check_all_gather_gemm(TestTeam(count), 200, 136, 264);
  check_all_gather_gemm(TestTeam(8), 130, 8, 136);
  check_all_gather_gemm(TestTeam(team_simulator(3, 5), 3), 1, 8, 8);
}

TEST_CASE("the kernel after a collective may read its result with TMA") {
  TestTeam team(2);
  const std::vector<Buffer> x = team.allocate(f32, {8192});
  const std::vector<Buffer> y = team.allocate(f32, {32, 256});
  std::vector<Buffer> matrices = x;
  for (int id = 0; id < 2; ++id) {
    x[id].write(tabulate(8192, [&](int64_t i) { return i + id; }));
    static_cast<Tensor&>(matrices[id]) = Tensor(x[id].data, f32, {32, 256});
  }
  team.launch(samples::all_reduce(device().target(), f32), {x, team.allocate(i32, {2, 2})});
  team.launch(samples::tma_copy(device().target(), f32), {matrices, y});
  for (const Buffer& copy : y) check_equal(copy.read(), tabulate(8192, [](int64_t i) { return 2 * i + 1; }));
}

TEST_CASE("each signal of the two samples, and each wait for one, is missed when it is removed") {
  const auto [collective, signals] = GENERATE(std::pair(samples::all_reduce({}, f32), size_t{2}),
                                              std::pair(samples::all_gather_gemm({}, bf16, 2), size_t{3}));
  REQUIRE(findings_of(collective).empty());
  const ir::Program& program = collective.program();
  std::vector<Kernel> unsent;
  std::vector<Kernel> unordered;
  for (ir::Id id = 0; id < program.ops.size(); ++id) {
    if (program.ops[id].opcode != ir::Opcode::instruction) continue;
    const ir::Instruction& entry = program.instruction(program.ops[id]);
    if (entry.family == "signal") unsent.push_back(without(collective, id));
    if (entry.family != "load" || static_cast<Order>(entry.attributes[2]) != Order::acquire) continue;
    // A wait that only polls orders nothing.
    ir::Program relaxed = program;
    ir::Attributes attributes = entry.attributes;
    attributes[2] = static_cast<int>(Order::relaxed);
    relaxed.ops[id].number = std::ssize(relaxed.instructions);
    relaxed.instructions.push_back(ir::describe("load", attributes));
    unordered.emplace_back(std::move(relaxed));
  }
  REQUIRE(unsent.size() == signals);
  REQUIRE(unordered.size() == signals);
  for (size_t index = 0; index < signals; ++index) {
    INFO(collective.name() << " " << index);
    for (const auto& [mutant, kind] :
         {std::pair(unsent[index], Finding::Kind::hang), std::pair(unordered[index], Finding::Kind::race)}) {
      const std::vector<Finding> found = findings_of(mutant);
      REQUIRE(found.size() == 1);
      INFO(to_string(found[0]));
      CHECK(found[0].kind == kind);
    }
  }
}

TEST_CASE("the two samples refuse a team of another size") {
  TestTeam team(2);
  const Kernel reduce = samples::all_reduce(device().target(), f32, {.devices = 1});
  check_refused([&] { team.launch(reduce, {team.allocate(f32, {4}), team.allocate(i32, {1, 1})}); },
                {"another number of devices than 2"});
}
