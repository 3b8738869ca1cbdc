#include <chrono>

#include "tools/heddle/commands.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/files/files.h"

namespace heddle::tool {

int bundle_command(const Request& request) {
  Readiness ready;
  const Subject subject = find_subject(request, ready);
  std::vector<Target> targets;
  for (const std::string& arch : request.archs) targets.push_back(parse_target(arch));
  if (targets.empty()) targets.emplace_back();

  const auto start = std::chrono::steady_clock::now();
  CompileStats stats;
  const Bundle bundle = make_bundle(subject.operation, subject.keys, targets, {.compile = {.stats = &stats}});
  ready.total_ms += std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  ready.cache_hit &= stats.cache_hit;
  ready.llvm_ms = stats.llvm_ms;
  ready.assemble_ms = stats.assemble_ms;
  const std::string bytes = bundle.to_bytes();
  write_file(request.output, bytes);

  const OperationPlan& plan = bundle.plan();
  Keys keys{plan.keys};
  for (size_t dim = 0; dim < plan.ranges.size(); ++dim)
    keys.values[plan.signature.dims[dim].name] = plan.ranges[dim] == SizeRange() ? "any" : to_string(plan.ranges[dim]);
  std::vector<std::string> archs;
  for (const Arch arch : bundle.architectures()) archs.push_back(to_string(arch));
  if (request.json) {
    Json json = to_json(ready);
    json.update({{"kernel", plan.name},
                 {"signature", to_string(plan)},
                 {"keys", keys.values},
                 {"archs", archs},
                 {"kernels", bundle.kernel_count()},
                 {"bytes", bytes.size()}});
    say("{}", to_text(json));
    return kGood;
  }
  say("{}\n{}", plan, keys);
  say("wrote {} {} for {} to {}: {} bytes", bundle.kernel_count(), bundle.kernel_count() == 1 ? "kernel" : "kernels",
      detail::join(archs), request.output, bytes.size());
  return kGood;
}

}  // namespace heddle::tool
