#include "heddle/op/ahead_of_time.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/support.h"
#include "src/jit/cached.h"
#include "src/op/explorer.h"
#include "src/op/key_text.h"

namespace heddle {

using namespace detail;

namespace {

std::vector<Kernel> kernels_of(const Exploration& explored) {
  std::vector<Kernel> kernels;
  kernels.reserve(explored.kernels.size());
  for (const std::shared_ptr<KernelSlot>& slot : explored.kernels) kernels.push_back(slot->kernel());
  return kernels;
}

std::vector<Kernel> kernels_for_ranges(const Operation& operation, const Keys& keys, const Target& target) {
  const Dispatcher dispatcher(operation, target, keys);
  Form& form = Form::of(dispatcher);
  const Exploration explored = explore(form, ranges_to_cover(form), BundleOptions().max_configs);
  for (const auto& [site, config] : explored.configs) jit::add_note(site, config);
  return kernels_of(explored);
}

std::vector<Call> calls_for_sizes(const Operation& operation, const Keys& given, const Target& target) {
  const auto dense = [](const TensorSpecs& specs) {
    Tensors tensors;
    for (const TensorSpec& spec : specs) tensors.emplace(spec.name, Tensor(nullptr, spec.type, spec.shape));
    return tensors;
  };
  if (!operation.definition) {
    const Keys keys = operation.resolve(given);
    return operation.calls(keys, dense(operation.tensors(keys)), target);
  }
  const Dispatcher dispatcher(operation, target, given);
  return dispatcher.calls(dispatcher.arrange(dense(dispatcher.tensors()), dispatcher.resolve()));
}

}  // namespace

Bundle make_bundle(const Operation& operation, const Keys& keys, const std::vector<Target>& targets,
                   const BundleOptions& options) {
  if (targets.empty()) fail("a bundle needs at least one target");
  if (options.max_configs < 1) fail("max_configs is {}; it must be positive", options.max_configs);
  std::vector<Dispatcher> dispatchers;
  for (const Target& target : targets) {
    const auto has_arch = [&](const Dispatcher& each) { return each.target().arch == target.arch; };
    if (std::ranges::none_of(dispatchers, has_arch)) dispatchers.emplace_back(operation, target, keys);
  }
  BundleContents contents{dispatchers[0].plan()};
  OperationPlan& plan = contents.plan;
  for (const Dispatcher& dispatcher : dispatchers) {
    if (to_string(dispatcher.plan()) != to_string(plan)) {
      fail("a bundle has one signature, but for {} it is {}, and for {} it is {}; make a bundle for each",
           targets[0].arch, plan, dispatcher.target().arch, dispatcher.plan());
    }
    const std::vector<SizeRange> ranges = ranges_to_cover(Form::of(dispatcher));
    for (size_t dim = 0; dim < ranges.size(); ++dim) {
      if (ranges[dim] != SizeRange()) plan.ranges[dim] = ranges[dim];
      // Each kernel checks its own multiples.
      int64_t& multiple = plan.signature.dims[dim].multiple_of;
      multiple = std::gcd(multiple, dispatcher.plan().signature.dims[dim].multiple_of);
    }
  }
  std::vector<Kernel> kernels;
  for (const Dispatcher& dispatcher : dispatchers) {
    Exploration explored = explore(Form::of(dispatcher), plan.ranges, options.max_configs);
    std::ranges::copy(kernels_of(explored), std::back_inserter(kernels));
    explored.code.kernels.resize(explored.kernels.size());
    contents.codes.push_back(std::move(explored.code));
  }
  std::vector<Artifact> compiled = compile_all(kernels, options.compile);
  auto next = compiled.begin();
  for (BundleCode& code : contents.codes) {
    for (Artifact& kernel : code.kernels) kernel = std::move(*next++);
  }
  validate(contents);
  return Bundle(std::make_shared<const BundleContents>(std::move(contents)));
}

std::vector<Artifact> warm_up(const Operation& operation, const std::vector<Keys>& problems, const Target& target) {
  std::vector<Kernel> kernels;
  std::set<std::string> ids;
  std::set<std::string> hashes;
  const auto add = [&](const Kernel& kernel) {
    if (hashes.insert(kernel.hash()).second) kernels.push_back(kernel);
  };
  for (const Keys& keys : problems) {
    if (operation.definition &&
        std::ranges::any_of(keys.values, [](const auto& entry) { return is_range(entry.second); })) {
      std::ranges::for_each(kernels_for_ranges(operation, keys, target), add);
      continue;
    }
    for (const Call& call : calls_for_sizes(operation, keys, target)) {
      if (call.id.empty()) {
        kernels.push_back(call.record());
      } else if (ids.insert(call.id).second) {
        add(call.record());
      }
    }
  }
  return compile_all(kernels);
}

}  // namespace heddle
