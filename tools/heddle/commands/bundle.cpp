#include <chrono>

#include "runtime/binding.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

namespace {

Keys covered_keys(const OperationPlan& plan) {
  Keys keys{plan.keys};
  for (size_t dim = 0; dim < plan.ranges.size(); ++dim)
    keys.values[plan.signature.dims[dim].name] = plan.ranges[dim] == SizeRange() ? "any" : to_string(plan.ranges[dim]);
  return keys;
}

std::vector<std::string> arch_names(const Bundle& bundle) {
  std::vector<std::string> names;
  for (const Arch arch : bundle.architectures()) names.push_back(to_string(arch));
  return names;
}

std::string describe_kernels(const Bundle& bundle) {
  return detail::format("{} {} for {}", bundle.kernel_count(), bundle.kernel_count() == 1 ? "kernel" : "kernels",
                        detail::join(arch_names(bundle)));
}

/// Throws what a launch would, for tensors at aligned addresses.
void check_launch(Call call, const Target& target) {
  alignas(256) static std::array<char, 256> memory{};
  for (auto& argument : call.arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument))
      tensor->data = &memory[reinterpret_cast<uintptr_t>(tensor->data) % 256];
  }
  const Kernel kernel = call.record();
  const std::vector<Argument> arguments = call.launch_arguments();
  const detail::Binding binding(kernel.name(), kernel.plan(),
                                {.sm_count = target.sm_count, .max_clusters = target.sm_count}, 0, arguments);
  for (const Plan::TensorMap& map : kernel.plan().tensor_maps) binding.tensor_map(map);
}

/// Kernels check their own rules only when they are launched. This tries dense tensors at the top of every range; a
/// refusal is no error, since callers may pad their rows, or use other sizes.
void warn_if_refused(Subject subject, const OperationPlan& plan, const Target& target) {
  for (size_t dim = 0; dim < plan.ranges.size(); ++dim) {
    const Plan::Dim& declared = plan.signature.dims[dim];
    if (plan.ranges[dim] == SizeRange()) continue;
    subject.keys.values[declared.name] =
        std::to_string(plan.ranges[dim].high / declared.multiple_of * declared.multiple_of);
  }
  std::vector<Call> calls;
  try {
    const Problem problem(subject, target);
    if (problem.devices == 0) calls = problem.calls();
  } catch (const Error&) {
    return;  // The defaults of the sizes that were left free need not suit those that were given.
  }
  try {
    for (const Call& call : calls) check_launch(call, target);
  } catch (const Error& error) {
    std::fputs(detail::format("warning: on {}, it will refuse dense tensors with {}: {}\n", target.arch, subject.keys,
                              error.what())
                   .c_str(),
               stderr);
  }
}

}  // namespace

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
  const Keys keys = covered_keys(plan);
  const std::vector<std::string> archs = arch_names(bundle);
  for (const Target& target : targets) warn_if_refused(subject, plan, target);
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
  say("wrote {} to {}: {} bytes", describe_kernels(bundle), request.output, bytes.size());
  return kGood;
}

int list_bundle(const std::string& path) {
  const Bundle bundle = Bundle::from_file(path);
  say("{}\n{}\n{}", bundle.plan(), covered_keys(bundle.plan()), describe_kernels(bundle));
  return kGood;
}

}  // namespace heddle::tool
