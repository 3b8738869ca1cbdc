#include "tests/support/mutation.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "src/sim/outline.h"

namespace heddle::testing {

namespace {

std::vector<Finding> simulate(const Kernel& kernel, const Launcher& launcher) {
  const Device simulated = Simulator({.target = kernel.target()}).device();
  return findings_during([&] {
    launcher(compile(kernel, simulated), simulated);
    simulated.synchronize();
  });
}

/// The name of the mbarriers that an op uses; empty if it names none.
std::string barriers_of(const ir::Program& program, const ir::Op& op) {
  const int buffer = sim::barrier_buffer(program, op);
  return buffer >= 0 ? program.buffers[buffer].name : "";
}

/// Each op's role, or nothing. Roles are the first arms of a chain of branches.
std::vector<std::string> roles_of_ops(const ir::Program& program) {
  std::vector<std::string> roles;
  std::vector<std::string> open{""};
  for (const ir::Op& op : program.ops) {
    const bool starts_role = op.opcode == ir::Opcode::if_ && op.number != 0;
    if (ir::opens_region(op.opcode)) open.push_back(starts_role ? program.roles[op.number - 1].name : open.back());
    if (op.opcode == ir::Opcode::else_) open.back() = open[open.size() - 2];
    if (op.opcode == ir::Opcode::end) open.pop_back();
    roles.push_back(open.back());
  }
  return roles;
}

/// What a user would write to put an op back. A fix must name one of these.
std::vector<std::string> remedies(const ir::Program& program, const ir::Op& op) {
  static const std::map<std::string, std::vector<std::string>> kCalls{
      {"bulk.commit", {"commit_stores"}},
      {"bulk.wait", {"wait_stores"}},
      {"cp_async.commit", {"commit_copies"}},
      {"cp_async.wait", {"wait_copies"}},
      {"cluster_arrive", {"cluster_arrive", "sync_cluster"}},
      {"cluster_wait", {"cluster_wait", "sync_cluster"}},
      {"fence.mbarrier_init", {"fence_barrier_init"}},
      {"fence.proxy_async", {"fence_async_proxy"}},
      {"launch.wait", {"wait_for_previous_kernel"}},
      {"wgmma.commit", {"wgmma_commit"}},
      {"wgmma.fence", {"wgmma_fence"}},
      {"wgmma.wait", {"wgmma_wait"}}};
  const ir::Instruction& entry = program.instruction(op);
  if (const std::string barriers = barriers_of(program, op); !barriers.empty()) return {barriers};
  if (entry.family == "tcgen05.fence")
    return {entry.attributes[0] != 0 ? "tcgen05_fence_after" : "tcgen05_fence_before"};
  if (entry.family == "named_barrier") {
    std::vector<std::string> names(program.named_barriers.begin() + 1, program.named_barriers.end());
    names.insert(names.end(), {program.roles.empty() ? "sync_block" : "sync_role", "sync_warpgroup"});
    return names;
  }
  const auto calls = kCalls.find(entry.family);
  return calls == kCalls.end() ? std::vector{entry.family} : calls->second;
}

}  // namespace

Kernel without(const Kernel& kernel, uint32_t removed) {
  ir::Program program = kernel.program();
  std::vector<ir::Id> order(program.ops.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + removed);
  ir::compact(program, order);
  return Kernel(std::move(program));
}

void rewrite_early(const Device& device, const Buffer& buffer) {
  const Kernel rewrite = record("rewrite", device.target(), [](Signature& sig) {
    const Value n = sig.dim("n");
    const View words = sig.in_out("words", u32, {n});
    block(1);
    release_next_kernel();
    for_(n, [&](const Value& index) { words.store({index}, words.load({index})); });
  });
  compile(rewrite, device)({}, Tensor(buffer.data, u32, {buffer.span_bytes() / 4}));
}

int check_mutants(const Kernel& kernel, const Launcher& launcher, const std::vector<Excuse>& excuses, SourceLine at) {
  INFO(to_string(at));
  for (const Finding& finding : simulate(kernel, launcher)) FAIL(to_string(finding));

  const ir::Program& program = kernel.program();
  const std::vector<std::string> roles = roles_of_ops(program);
  std::map<std::string, std::vector<std::string>> unneeded, misadvised;
  int mutants = 0;
  for (ir::Id id = 0; id < program.ops.size(); ++id) {
    const ir::Op& op = program.ops[id];
    if (op.opcode != ir::Opcode::instruction || program.instruction(op).effect < ir::Effect::fence) continue;
    const std::string barriers = barriers_of(program, op);
    const std::string label = program.instruction(op).family + (barriers.empty() ? "" : " on " + barriers) +
                              (roles[id].empty() ? "" : " in " + roles[id]);
    const std::vector<Finding> found = simulate(without(kernel, id), launcher);
    ++mutants;
    if (found.empty()) {
      unneeded[label].push_back(to_string(op.line));
      continue;
    }
    const bool names_remedy = std::ranges::any_of(
        remedies(program, op), [&](const std::string& name) { return found[0].fix.find(name) != std::string::npos; });
    if (!names_remedy) misadvised[label].push_back(to_string(op.line) + ":\n" + to_string(found[0]));
  }
  for (const Excuse& excuse : excuses) {
    REQUIRE(!excuse.reason.empty());
    const std::vector<std::string> lines =
        std::exchange((excuse.is_misadvised ? misadvised : unneeded)[excuse.label], {});
    INFO("excused: " << excuse.label << " (" << excuse.reason << "); it holds at " << Catch::Detail::stringify(lines));
    CHECK(std::ssize(lines) == excuse.count);
  }
  for (const auto& [label, lines] : unneeded) {
    for (const std::string& where : lines) FAIL_CHECK("nothing is found without " << label << " at " << where);
  }
  for (const auto& [label, findings] : misadvised) {
    for (const std::string& finding : findings) FAIL_CHECK("the fix does not name " << label << " at " << finding);
  }
  return mutants;
}

}  // namespace heddle::testing
