#include "src/python/callee.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "heddle/sim/simulator.h"
#include "runtime/operation_call.h"
#include "runtime/target_table.h"
#include "src/op/key_text.h"
#include "src/python/tensors.h"

namespace heddle::python {

namespace {

/// Empty for the operation's usual one.
std::optional<Target> simulated_target() {
  const std::optional<Arch> arch = detail::arch_from_environment();
  return arch ? std::optional(parse_target(to_string(*arch))) : std::nullopt;
}

class OperationForm final : public Form {
 public:
  OperationForm(Dispatcher dispatcher, const Device* gpu) : dispatcher_(std::move(dispatcher)), gpu_(gpu) {
    plan = dispatcher_.plan();
    inputs = dispatcher_.inputs();
    outputs = dispatcher_.outputs();
    sm_count = dispatcher_.target().sm_count;
  }

  void launch(const LaunchOptions& options, std::span<const Argument> arguments) const override {
    if (gpu_ && tuning_scopes > 0) tune(dispatcher_, *gpu_, arguments);
    if (gpu_) return dispatcher_.launch(*gpu_, options, arguments);
    const Device simulated = Simulator({.target = dispatcher_.target()}).device();
    dispatcher_.launch(simulated, options, arguments);
    simulated.synchronize();
  }

 private:
  Dispatcher dispatcher_;
  const Device* gpu_;
};

class OperationCallee final : public Callee {
 public:
  explicit OperationCallee(const Operation& source) {
    operation = source;
    name = source.name;
    inputs = source.inputs;
    doc = source.summary + "\n\nInputs:";
    for (const std::string& input : inputs) doc += " " + input;
    if (!source.keys.empty()) {
      const Dispatcher usual(source, std::nullopt);
      doc += "\n\nOutputs, of which the keys may leave some out:";
      for (const std::string& output : usual.outputs()) doc += " " + output;
    }
    doc += "\n\nKeys:";
    for (const Operation::Key& key : source.keys) {
      keys.push_back(key.name);
      doc += "\n    " + key.name + "=" + key.fallback + (key.help.empty() ? "" : ": " + key.help);
    }
  }

  std::shared_ptr<const Form> form(const Device* gpu, const Keys& given, const Tensors& tensors,
                                   bool /*loads*/) override {
    const std::optional<Target> target = gpu ? std::optional(gpu->target()) : simulated_target();
    return std::make_shared<OperationForm>(Dispatcher(*operation, target, given, tensors), gpu);
  }
};

class BundleForm final : public Form {
 public:
  BundleForm(const OperationPlan& bundled, std::optional<LoadedBundle> loaded) : loaded_(std::move(loaded)) {
    plan = bundled;
    for (size_t index = 0; index < plan.rules.size(); ++index) {
      const Plan::Parameter& parameter = plan.signature.parameters[index];
      if (!plan.rules[index].has_default) (detail::is_output(parameter) ? outputs : inputs).push_back(parameter.name);
    }
  }

  void launch(const LaunchOptions& options, std::span<const Argument> arguments) const override {
    if (!loaded_)
      throw Error(plan.name +
                  " is compiled ahead of time, and runs on a GPU alone, but its tensors are in host memory");
    loaded_->launch(options, arguments);
  }

 private:
  std::optional<LoadedBundle> loaded_;
};

class BundleCallee final : public Callee {
 public:
  explicit BundleCallee(Bundle bundle) : bundle_(std::move(bundle)) {
    const OperationPlan& plan = bundle_.plan();
    name = plan.name;
    doc = to_string(plan);
    inputs = BundleForm(plan, std::nullopt).inputs;
    for (const auto& [key, value] : plan.keys) keys.push_back(key);
  }

  std::shared_ptr<const Form> form(const Device* gpu, const Keys& given, const Tensors& /*inputs*/,
                                   bool loads) override {
    const auto made =
        std::make_shared<BundleForm>(bundle_.plan(), gpu && loads ? std::optional(loaded_on(*gpu)) : std::nullopt);
    made->sm_count = gpu ? gpu->target().sm_count : Target().sm_count;
    for (const auto& [key, value] : given.values) {
      const auto baked = bundle_.plan().keys.find(key);
      if (baked == bundle_.plan().keys.end()) fail_type(name + " has no argument '" + key + "'; it is " + doc);
      if (!detail::same_value(value, baked->second))
        throw Error(name + ": " + key + "=" + value + " was given, but the bundle was made for " + key + "=" +
                    baked->second);
    }
    return made;
  }

 private:
  LoadedBundle loaded_on(const Device& gpu) {
    const std::scoped_lock lock(mutex_);
    const auto found = loaded_.find(&gpu);
    return found != loaded_.end() ? found->second : loaded_.emplace(&gpu, load(bundle_, gpu)).first->second;
  }

  Bundle bundle_;
  std::mutex mutex_;
  std::map<const Device*, LoadedBundle> loaded_;
};

}  // namespace

std::unique_ptr<Callee> operation_callee(const Operation& operation) {
  return std::make_unique<OperationCallee>(operation);
}
std::unique_ptr<Callee> bundle_callee(const Bundle& bundle) { return std::make_unique<BundleCallee>(bundle); }

}  // namespace heddle::python
