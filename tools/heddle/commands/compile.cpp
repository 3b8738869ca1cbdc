#include "tools/heddle/commands.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

int compile_command(const Request& request) {
  Readiness ready;
  const Target target = request.archs.empty() ? Target() : parse_target(request.archs[0]);
  const std::map<std::string, Stage> stages{{"ir", Stage::ir},
                                            {"llvm", Stage::llvm},
                                            {"ptx", Stage::ptx},
                                            {"cubin", Stage::cubin},
                                            {"artifact", Stage::artifact}};
  const bool emits = !request.emit.empty() || !request.output.empty();
  const Stage stage = request.emit.empty() ? Stage::artifact : stages.at(request.emit);
  if (emits && request.output.empty() && stage >= Stage::cubin)
    detail::fail("--emit {} writes bytes; name a file with -o", request.emit);

  Subject subject = find_subject(request, ready);
  if (emits && stage >= Stage::cubin) subject.keys.values.merge(Keys(subject.operation.options().single_launch).values);
  const Problem problem(subject, target);
  const std::string& name = problem.operation.name;
  const std::vector<Call> calls = problem.calls();
  if (stage >= Stage::cubin && emits && calls.size() > 1)
    detail::fail("with these keys, {} takes {} kernels, and this file holds one; use heddle bundle", name,
                 calls.size());
  Report worst;
  std::string emitted;
  std::vector<std::string> summaries;
  for (const Call& call : calls) {
    ready.time(call, [&](const Kernel& kernel, const CompileOptions& options) {
      const Report report = compile(kernel, options).report;
      summaries.push_back(detail::format("{}{} registers, {} bytes spilled, {} bytes of shared memory",
                                         calls.size() > 1 ? kernel.name() + ": " : "", report.registers,
                                         report.spill_bytes, report.shared_bytes));
      worst.registers = std::max(worst.registers, report.registers);
      worst.shared_bytes = std::max(worst.shared_bytes, report.shared_bytes);
      worst.spill_bytes += report.spill_bytes;
      worst.warnings.insert(worst.warnings.end(), report.warnings.begin(), report.warnings.end());
    });
    if (emits) emitted += emit(call.record(), stage);
  }
  if (!request.output.empty()) write_file(request.output, emitted);

  if (request.json) {
    Json json = to_json(ready);
    json.update({{"kernel", name},
                 {"arch", to_string(target.arch)},
                 {"registers", worst.registers},
                 {"spill_bytes", worst.spill_bytes},
                 {"shared_bytes", worst.shared_bytes},
                 {"warnings", worst.warnings}});
    if (emits && request.output.empty()) json[request.emit] = emitted;
    say("{}", to_text(json));
  } else if (emits && request.output.empty()) {
    say("{}", emitted);
  } else {
    say("{} {} for {}", name, to_string(problem.keys), target.arch);
    for (const std::string& summary : summaries) say("{}", summary);
    say("{:.1f} ms (cache {}): record {:.1f}, LLVM {:.1f}, ptxas {:.1f}", ready.total_ms,
        ready.cache_hit ? "hit" : "miss", ready.record_ms, ready.llvm_ms, ready.assemble_ms);
    for (const std::string& warning : worst.warnings) say("warning: {}", warning);
  }
  return kGood;
}

}  // namespace heddle::tool
