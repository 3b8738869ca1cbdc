#include "src/op/definition.h"

#include <algorithm>
#include <cmath>

#include "runtime/support.h"
#include "src/jit/cached.h"

namespace heddle::detail {

namespace {

/// A server whose sizes never repeat must not grow without end. Beyond these, what is remembered starts afresh.
constexpr size_t kMostForms = 1024, kMostDecisions = 16384;

bool is_cached(KernelSlot& slot, const Device* device) {
  try {
    if (!device) {
      compile(slot.kernel());
    } else if (device->is_simulated()) {
      compile(slot.kernel(), *device);
    } else {
      slot.on_gpu(*device);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// The usual config, and then the noted configs that can serve these sizes, the cheapest first.
std::vector<std::string> ranked_configs(const Chooser& chooser, const Shape& sizes, const std::string& usual,
                                        const std::string& site) {
  std::vector<std::string> ranked{usual};
  std::multimap<double, std::string> by_cost;
  for (const std::string& config : jit::notes(site)) {
    if (can_serve(chooser, config, sizes)) by_cost.emplace(chooser.cost(config, sizes), config);
  }
  for (const auto& [cost, config] : by_cost) ranked.push_back(config);
  return ranked;
}

}  // namespace

void check_launches(const Source& source, const OperationPlan& plan, const Variant& variant,
                    const std::vector<std::shared_ptr<KernelSlot>>& kernels) {
  for (const Launch& launch : variant.launches) {
    const Kernel kernel = kernels[launch.kernel]->kernel();
    const std::vector<Plan::Parameter>& wanted = kernel.plan().parameters;
    if (launch.arguments.size() != wanted.size()) {
      fail(source.at, "{} launches '{}' with {} arguments, but that takes {}: {}", plan.name, kernel.name(),
           launch.arguments.size(), wanted.size(), to_string(kernel.plan()));
    }
    for (size_t index = 0; index < wanted.size(); ++index) {
      const StoredOperand& passed = launch.arguments[index];
      if (passed.kind != StoredOperand::Kind::argument && passed.kind != StoredOperand::Kind::argument_view) continue;
      const Plan::Parameter& given = plan.signature.parameters[passed.index];
      if (!given.is_tensor || given.access != Access::in || wanted[index].access == Access::in) continue;
      fail(source.at, "{} passes its input '{}' to '{}' as '{}', which that writes; declare it with in_out", plan.name,
           given.name, kernel.name(), wanted[index].name);
    }
  }
}

std::string config_site(const Source& source, const Target& target, const Guard& choice) {
  return format("configs {} {} {}", source.name, target.arch, choice.at.line);
}

void Form::Tree::insert(const Path& path, std::shared_ptr<const Leaf> leaf) {
  if (decisions.size() > kMostDecisions) *this = {.era = era};
  size_t at = 0;
  // Adds `made` where the path leaves the tree, and follows the branch for `value` or adds one for `alike`.
  const auto descend = [&](Decision made, int64_t value, SizeRange alike) {
    if (at == decisions.size()) decisions.push_back(std::move(made));
    std::vector<Decision::Branch>& branches = decisions[at].branches;
    auto branch = std::ranges::lower_bound(branches, value, {}, [](const auto& each) { return each.values.high; });
    if (branch == branches.end() || !branch->values.contains(value)) {
      if (branch != branches.begin()) alike.low = std::max(alike.low, branch[-1].values.high + 1);
      if (branch != branches.end()) alike.high = std::min(alike.high, branch->values.low - 1);
      branch = branches.insert(branch, {alike, static_cast<int32_t>(decisions.size())});
    }
    at = branch->next;
  };
  for (size_t index = 0; index < path.guards.size(); ++index) {
    const Guard& guard = path.guards[index];
    for (size_t next = 0; next < guard.tested.size(); ++next) {
      const SizeRange own{guard.values[next], guard.values[next]};
      descend(next == 0 ? path.decision(index) : Decision{.tested = guard.tested[next]}, own.low,
              next + 1 == guard.tested.size() ? guard.last_sizes.value_or(own) : own);
    }
  }
  if (at < decisions.size()) return;  // Another thread got here first.
  decisions.push_back({.variant = static_cast<int32_t>(leaves.size())});
  leaves.push_back(std::move(leaf));
}

Path Form::follow(OperationCall& call) {
  return trace(*source, target, declared, call, {.pick = std::bind_front(&Choices::pick, &choices)});
}

Path Form::trace_within_cache(OperationCall& call, const Device* device) {
  /// By the position of its guard: a choice's configs that are yet to fail.
  std::map<size_t, std::vector<std::string>> untried;
  const Steering steering{.pick = [&](Path& path, const Chooser& chooser) {
    Guard& choice = path.guards.back();
    const std::string usual = choices.pick(path, chooser);
    const auto [entry, is_new] = untried.try_emplace(path.guards.size() - 1);
    if (is_new) entry->second = ranked_configs(chooser, choice.values, usual, config_site(*source, target, choice));
    if (entry->second.front() != usual) choice.last_sizes.reset();
    return entry->second.front();
  }};
  while (true) {
    Path path = trace(*source, target, declared, call, steering);
    const auto missing =
        std::ranges::find_if(path.kernels, [&](const auto& slot) { return !is_cached(*slot, device); });
    if (missing == path.kernels.end()) return path;
    // The last choice before a launch is the one that picked its kernel.
    std::erase_if(untried, [&](const auto& entry) {
      return static_cast<ptrdiff_t>(path.guards[entry.first].launch_count) > missing - path.kernels.begin();
    });
    if (untried.empty() || untried.rbegin()->second.size() == 1) return follow(call);
    untried.rbegin()->second.erase(untried.rbegin()->second.begin());
  }
}

std::shared_ptr<const Leaf> Form::select(OperationCall& call, const Device* device) {
  const uint64_t freeze = jit::current_freeze();
  const std::pair era(freeze, tuning_count());
  Tree& tree = trees_[freeze == 0 ? 0 : (!device ? 1 : (device->is_simulated() ? 3 : 2))];
  {
    const std::shared_lock lock(mutex_);
    if (const int32_t chosen = tree.era == era ? call.choose(tree.decisions) : -1; chosen >= 0) {
      call.evaluate(tree.leaves[chosen]->variant.nodes);
      return tree.leaves[chosen];
    }
  }
  const Path path = freeze == 0 ? follow(call) : trace_within_cache(call, device);
  for (const Guard& guard : path.guards) {
    if (guard.kind == Guard::Kind::choice && freeze == 0)
      jit::add_note(config_site(*source, target, guard), guard.text);
  }
  const auto leaf = std::make_shared<Leaf>();
  leaf->variant = path.variant;
  leaf->kernels = path.kernels;
  const std::scoped_lock lock(mutex_);
  if (tree.era != era) tree = {.era = era};
  tree.insert(path, leaf);
  return leaf;
}

Definition::Definition(std::shared_ptr<Source> source) : source_(std::move(source)) {
  try {
    usual_ = make_form(std::nullopt, {}, {});
  } catch (const std::exception&) {
    return;  // It may need keys. If not, the first use meets the same error.
  }
}

std::shared_ptr<Form> Definition::make_form(const std::optional<Target>& target, const Keys& given,
                                            const Tensors& inputs) {
  if (target) return std::make_shared<Form>(source_, *target, declare(*source_, *target, given, inputs, usual()));
  try {
    return make_form(Target(), given, inputs);
  } catch (const Error&) {
    // Blackwell's is the one target whose instructions Hopper's do not cover.
    const std::exception_ptr first = std::current_exception();
    try {
      return make_form(parse_target("sm_100a"), given, inputs);
    } catch (const Error&) {
      std::rethrow_exception(first);
    }
  }
}

std::shared_ptr<Form> Definition::form(const std::optional<Target>& target, const Keys& given, const Tensors& inputs) {
  if (usual_ && given.values.empty() && inputs.empty() && target.value_or(usual_->target) == usual_->target)
    return usual_;
  std::string request;
  request.reserve(128);
  if (target) {
    const std::array numbers{static_cast<int>(target->arch), target->shared_bytes, target->sm_count,
                             target->memory_gb_per_second};
    request.append(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
    request.append(reinterpret_cast<const char*>(target->resident_clusters.data()), sizeof target->resident_clusters);
  }
  for (const auto& [name, value] : given.values) request.append(name).append(1, '\0').append(value).append(1, '\0');
  for (const auto& [name, tensor] : inputs)
    request.append(name).append({'\1', static_cast<char>(tensor.type.code), static_cast<char>(tensor.rank)});
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = forms_.find(request); found != forms_.end()) return found->second;
  }
  const std::shared_ptr<Form> made = make_form(target, given, inputs);
  const std::scoped_lock lock(mutex_);
  if (forms_.size() >= kMostForms) forms_.clear();
  return forms_.emplace(request, made).first->second;
}

Definition& definition_of(const Operation& operation) {
  if (!operation.definition) fail("the operation '{}' has no definition; make it with heddle::define", operation.name);
  return *operation.definition;
}

}  // namespace heddle::detail
