#include "tests/support/mutation.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "src/ir/program.h"

namespace heddle::testing {

namespace {

/// The text of a run's findings; empty if it has none.
std::string simulate(const Kernel& kernel, const Launcher& launcher) {
  const Device simulated = Simulator({.target = kernel.target()}).device();
  return FindingsError(findings_during([&] {
           launcher(compile(kernel, simulated), simulated);
           simulated.synchronize();
         }))
      .what();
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

int check_mutants(const Kernel& kernel, const Launcher& launcher, const std::vector<Excuse>& excuses, SourceLine at) {
  INFO(to_string(at));
  if (const std::string found = simulate(kernel, launcher); !found.empty()) FAIL(found);
  std::map<std::pair<std::string, int>, std::string> reasons;
  for (const Excuse& excuse : excuses) {
    REQUIRE(!excuse.reason.empty());
    for (const int position : excuse.positions) reasons[{excuse.family, position}] = excuse.reason;
  }

  const ir::Program& program = kernel.program();
  std::map<std::string, int> seen;
  int mutants = 0;
  for (ir::Id id = 0; id < program.ops.size(); ++id) {
    const ir::Op& op = program.ops[id];
    if (op.opcode != ir::Opcode::instruction || program.instruction(op).effect < ir::Effect::fence) continue;
    const std::string& family = program.instruction(op).family;
    const int position = seen[family]++;
    const auto excuse = reasons.extract({family, position});
    const std::string found = simulate(without(kernel, id), launcher);
    const std::string name = family + " " + std::to_string(position) + " at " + to_string(op.line);
    if (found.empty() && excuse.empty()) FAIL_CHECK("nothing is found without " << name);
    if (!found.empty() && !excuse.empty())
      FAIL_CHECK(name << " is excused (" << excuse.mapped() << "), but it is needed:\n" << found);
    ++mutants;
  }
  for (const auto& [op, reason] : reasons)
    FAIL_CHECK("there is no " << op.first << " " << op.second << " to excuse (" << reason << ")");
  return mutants;
}

}  // namespace heddle::testing
