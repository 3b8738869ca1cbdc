// `define`, and the fields of `Operation` as views of a definition.

#include "heddle/op/operation.h"

#include <algorithm>
#include <mutex>

#include "runtime/support.h"
#include "src/op/definition.h"

namespace heddle {

using namespace detail;

namespace {

Keys inferred(const Operation& operation, const Tensors& inputs) {
  const Dispatcher dispatcher(operation, std::nullopt, {}, inputs);
  Keys keys = Form::of(dispatcher).declared.implied;
  const Keys all = dispatcher.resolve(inputs);
  for (const Plan::Dim& dim : dispatcher.plan().signature.dims) keys.values[dim.name] = all.text(dim.name);
  return keys;
}

/// The tensors have the last word on all that they imply, so one set of keys serves tensors of any size.
std::vector<Call> calls_for(const Operation& operation, Keys keys, const Tensors& tensors, const Target& target) {
  if (operation.definition->usual()) {
    const Dispatcher bare(operation, target, {}, tensors);
    for (const auto& [name, value] : Form::of(bare).declared.implied.values) keys.values.erase(name);
    for (const Plan::Dim& dim : bare.plan().signature.dims) keys.values.erase(dim.name);
  }
  for (const auto& [name, value] : operation.options().single_launch.values) keys.values[name] = value;
  const Dispatcher dispatcher(operation, target, keys, tensors);
  return dispatcher.calls(dispatcher.arrange(tensors));
}

Operation operation_of(const std::string& name, DefinitionBody body, KernelFunction record, OperationOptions options,
                       SourceLine at) {
  const std::string summary = options.summary;
  const auto source = std::make_shared<Source>(name, std::move(body), std::move(record), std::move(options), at);
  const Operation bare{.name = name, .summary = summary, .definition = std::make_shared<Definition>(source)};
  Operation operation = bare;
  if (const Declaration* usual = bare.definition->usual()) {
    operation.keys = usual->keys;
    operation.inputs = usual->inputs;
    if (summary.empty()) operation.summary = to_string(usual->plan);
  }
  operation.infer = [bare](const Tensors& inputs) { return inferred(bare, inputs); };
  operation.tensors = [bare](const Keys& keys) { return Dispatcher(bare, std::nullopt, keys).tensors(); };
  operation.calls = [bare](const Keys& keys, const Tensors& tensors, const Target& target) {
    return calls_for(bare, keys, tensors, target);
  };
  return operation;
}

Keys resolve_by_fields(const Operation& operation, const Keys& given, const Tensors& inputs) {
  Keys result = given;
  for (const auto& [key, value] : given.values) {
    if (std::ranges::count(operation.keys, key, &Operation::Key::name) == 0) {
      fail("{} has no key '{}'; its keys are {}", operation.name, key,
           join(operation.keys, ", ", [](const Operation::Key& each) { return each.name; }));
    }
  }
  for (const auto& [key, value] : (inputs.empty() ? Keys() : operation.infer(inputs)).values) {
    const std::string& chosen = result.values.emplace(key, value).first->second;
    if (chosen != value) fail("{}={} was given, but the inputs have {}={}", key, chosen, key, value);
  }
  for (const Operation::Key& key : operation.keys) result.values.emplace(key.name, key.fallback);
  for (const TensorSpec& spec : operation.tensors(result)) {
    if (inputs.empty() || spec.access == Access::out) continue;
    const auto found = inputs.find(spec.name);
    if (found == inputs.end()) fail("{} needs the tensor '{}', which is missing", operation.name, spec.name);
    const Tensor& tensor = found->second;
    if (tensor.type != spec.type || tensor.shape() != spec.shape) {
      fail("{}: the tensor '{}' is {}{}, but to fit the others it must be {}{}", operation.name, spec.name, tensor.type,
           tensor.shape(), spec.type, spec.shape);
    }
  }
  return result;
}

}  // namespace

Operation detail::define_operation(const std::string& name, DefinitionBody body, OperationOptions options,
                                   SourceLine at) {
  return operation_of(name, std::move(body), nullptr, std::move(options), at);
}

Operation detail::define_kernel(const std::string& name, KernelFunction record, OperationOptions options,
                                SourceLine at) {
  return operation_of(name, nullptr, std::move(record), std::move(options), at);
}

Keys Operation::resolve(const Keys& given, const Tensors& given_inputs) const {
  if (!definition) return resolve_by_fields(*this, given, given_inputs);
  return Dispatcher(*this, std::nullopt, given, given_inputs).resolve(given_inputs);
}

const OperationOptions& Operation::options() const { return definition_of(*this).options(); }

std::vector<Argument> Call::launch_arguments() const {
  std::vector<Argument> list;
  list.reserve(arguments.size());
  for (const auto& argument : arguments)
    list.push_back(std::visit([](const auto& value) { return Argument(value); }, argument));
  return list;
}

Executable compile(const Call& call, const Device& device) {
  // A kept kernel keeps its device, which is right for a GPU's context and wrong for a simulator.
  if (call.id.empty() || device.is_simulated()) return compile(call.record(), device);
  static std::mutex mutex;
  static auto* kept = new std::map<const void*, std::map<std::string, Executable>>;
  {
    const std::scoped_lock lock(mutex);
    const std::map<std::string, Executable>& kernels = (*kept)[device.backend().get()];
    if (const auto found = kernels.find(call.id); found != kernels.end()) return found->second;
  }
  const Executable compiled = compile(call.record(), device);
  const std::scoped_lock lock(mutex);
  return (*kept)[device.backend().get()].emplace(call.id, compiled).first->second;
}

void run(const Device& device, const LaunchOptions& launch, const std::vector<Call>& calls) {
  for (const Call& call : calls) compile(call, device).launch(launch, call.launch_arguments());
}

}  // namespace heddle
