#include "heddle/op/dispatcher.h"

#include <algorithm>

#include "runtime/backend.h"
#include "runtime/support.h"
#include "src/op/definition.h"
#include "src/op/key_text.h"
#include "src/op/size_space.h"

namespace heddle {

using namespace detail;

namespace {

using OwnedArguments = decltype(Call::arguments);

OwnedArguments owned(std::span<const Argument> arguments) {
  OwnedArguments copies;
  copies.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::tensor) {
      copies.emplace_back(*argument.tensor);
    } else if (argument.kind == Argument::Kind::real) {
      copies.emplace_back(argument.real);
    } else {
      copies.emplace_back(argument.integer);
    }
  }
  return copies;
}

/// Checks a call, picks its variant and compiles that, for `use`.
template <class Use>
auto with_kernels(Form& form, const Device& device, const LaunchOptions& options, std::span<const Argument> arguments,
                  const Use& use) {
  OperationCall call(form.declared.plan, arguments, usable_sms(device.target(), options));
  const std::shared_ptr<const Leaf> leaf = form.select(call, &device);
  if (!leaf->is_checked.load(std::memory_order_relaxed)) {
    check_launches(*form.source, form.declared.plan, leaf->variant, leaf->kernels);
    leaf->is_checked = true;
  }
  if (!device.is_simulated())
    return use(call, leaf->variant,
               [&](int32_t kernel) -> const Executable& { return leaf->kernels[kernel]->on_gpu(device); });
  // A kept kernel keeps its device, which is right for a GPU's context and wrong for a simulator.
  std::vector<Executable> kernels;
  kernels.reserve(leaf->kernels.size());
  for (const std::shared_ptr<KernelSlot>& slot : leaf->kernels) kernels.push_back(compile(slot->kernel(), device));
  return use(call, leaf->variant, [&](int32_t kernel) -> const Executable& { return kernels[kernel]; });
}

/// Scalars come from `keys`, or else from their defaults.
std::vector<Argument> arrange_for(const OperationPlan& plan, const Tensors& tensors, const Keys& keys,
                                  OperationCall::Outputs outputs) {
  std::vector<Argument> arguments;
  arguments.reserve(plan.rules.size());
  for (size_t index = 0; index < plan.rules.size(); ++index) {
    const Plan::Parameter& parameter = plan.signature.parameters[index];
    if (is_output(parameter) && outputs == OperationCall::Outputs::left_out) continue;
    if (!parameter.is_tensor) {
      const bool defaults = plan.rules[index].has_default && !keys.has(parameter.name);
      arguments.push_back(defaults ? plan.rules[index].default_value
                                   : scalar_value(keys, parameter.name, parameter.type));
      continue;
    }
    const auto found = tensors.find(parameter.name);
    if (found == tensors.end()) {
      fail("{}: the tensor '{}' is missing; it has the dimensions {}", plan.name, parameter.name,
           describe_extents(plan, static_cast<int>(index)));
    }
    arguments.emplace_back(found->second);
  }
  return arguments;
}

/// The options, and the scalars as they were given or by default.
Keys settled_keys(const Declaration& declared) {
  Keys keys{declared.plan.keys};
  for (size_t index = 0; index < declared.plan.rules.size(); ++index) {
    const Plan::Parameter& parameter = declared.plan.signature.parameters[index];
    const ArgumentRule& rule = declared.plan.rules[index];
    if (!parameter.is_tensor)
      keys.values[parameter.name] = rule.has_default ? describe_number(rule.default_value) : kUsualScalar;
  }
  return keys;
}

}  // namespace

Dispatcher::Dispatcher(const Operation& operation, const std::optional<Target>& target, const Keys& keys,
                       const Tensors& inputs)
    : form_(definition_of(operation).form(target, keys, inputs)) {}

const OperationPlan& Dispatcher::plan() const { return form_->declared.plan; }
const Target& Dispatcher::target() const { return form_->target; }
const std::vector<Operation::Key>& Dispatcher::keys() const { return form_->declared.keys; }
const std::vector<std::string>& Dispatcher::inputs() const { return form_->declared.inputs; }
const std::vector<std::string>& Dispatcher::outputs() const { return form_->declared.outputs; }

void Dispatcher::launch(const Device& device, const LaunchOptions& options, std::span<const Argument> arguments) const {
  with_kernels(*form_, device, options, arguments,
               [&](const OperationCall& call, const Variant& variant, const OperationCall::Kernels& kernels) {
                 call.launch(variant, device, options, kernels);
               });
}

int64_t Dispatcher::scratch_bytes(const Device& device, const LaunchOptions& options,
                                  std::span<const Argument> arguments) const {
  return with_kernels(*form_, device, options, arguments,
                      [&](const OperationCall& call, const Variant& variant, const OperationCall::Kernels& kernels) {
                        return call.scratch_bytes(variant, options, kernels);
                      });
}

std::vector<Call> Dispatcher::calls(std::span<const Argument> arguments, const Allocate& allocate) const {
  OperationCall call(plan(), arguments, target().sm_count);
  const std::shared_ptr<const Leaf> leaf = form_->select(call, nullptr);
  std::vector<char*> temporaries;
  for (const Temporary& temporary : leaf->variant.temporaries) {
    Shape shape;
    for (const Plan::Ref extent : temporary.extents) shape.push_back(call[extent]);
    temporaries.push_back(allocate ? static_cast<char*>(allocate(temporary.type, shape, temporary.zeroed)) : nullptr);
  }
  std::vector<Call> made;
  for (const Launch& launch : leaf->variant.launches) {
    const std::shared_ptr<KernelSlot>& slot = leaf->kernels[launch.kernel];
    Call& next = made.emplace_back(
        Call{.id = slot->id,
             .arguments = owned(OperationCall::LaunchArguments(call, launch, temporaries, Tensor::kUnknown).list())});
    // The profiler needs the kernel recorded afresh. One with no recipe comes from running the definition again.
    if (slot->recipe) {
      next.record = [slot] { return slot->recipe->record(slot->target); };
      continue;
    }
    next.record = [form = form_, whole = Call{.arguments = owned(arguments)}, index = launch.kernel] {
      const std::vector<Argument> list = whole.launch_arguments();
      OperationCall again(form->declared.plan, list, form->target.sm_count);
      return form->follow(again).kernels.at(index)->kernel();
    };
  }
  return made;
}

std::vector<Argument> Dispatcher::arrange(const Tensors& tensors, const Keys& keys) const {
  return arrange_for(plan(), tensors, keys, OperationCall::Outputs::given);
}

Keys Dispatcher::resolve(const Tensors& inputs) const {
  Keys keys = settled_keys(form_->declared);
  const std::vector<Plan::Dim>& dims = plan().signature.dims;
  const SizeSpace::Box usual = SizeSpace(form_->declared, target()).usual_point(inputs.empty());
  if (inputs.empty()) {
    for (size_t index = 0; index < dims.size(); ++index)
      keys.values[dims[index].name] = std::to_string(usual[index].low);
    return keys;
  }
  const std::vector<Argument> arguments = arrange_for(plan(), inputs, keys, OperationCall::Outputs::left_out);
  const OperationCall call(plan(), arguments, target().sm_count, OperationCall::Outputs::left_out);
  for (int index = 0; index < std::ssize(dims); ++index) {
    const bool is_read = !is_output(plan().signature.parameters[dims[index].argument]);
    keys.values[dims[index].name] = std::to_string(is_read ? call.dim(index) : usual[index].low);
  }
  return keys;
}

TensorSpecs Dispatcher::tensors(const Tensors& inputs) const {
  const std::vector<Plan::Parameter>& parameters = plan().signature.parameters;
  TensorSpecs specs;
  if (inputs.empty()) {
    const SizeSpace space(form_->declared, target());
    const std::vector<Tensor> dense = space.tensors_at(space.usual_point(true));
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Plan::Parameter& parameter = parameters[index];
      if (std::ranges::count(parameter.extents, Plan::kNone) > 0)
        fail("{}: the shape of '{}' does not follow from the keys, so the caller must make it", plan().name,
             parameter.name);
      if (parameter.is_tensor)
        specs.push_back({parameter.name, parameter.access, parameter.type, dense[index].shape()});
    }
    return specs;
  }
  const std::vector<Argument> arguments =
      arrange_for(plan(), inputs, settled_keys(form_->declared), OperationCall::Outputs::left_out);
  const OperationCall call(plan(), arguments, target().sm_count, OperationCall::Outputs::left_out);
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const Plan::Parameter& parameter = parameters[index];
    if (!parameter.is_tensor) continue;
    specs.push_back({parameter.name, parameter.access, parameter.type,
                     (is_output(parameter) ? call.output(index) : inputs.at(parameter.name)).shape()});
  }
  return specs;
}

void run(const Operation& operation, const Device& device, const LaunchOptions& launch, const Tensors& tensors,
         const Keys& keys) {
  const Dispatcher dispatcher(operation, device.target(), keys, tensors);
  const std::vector<Plan::Parameter>& parameters = dispatcher.plan().signature.parameters;
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(parameters, name, &Plan::Parameter::name) == 0)
      fail("{} has no tensor '{}' with these keys; it is {}", operation.name, name, dispatcher.plan());
  }
  dispatcher.launch(device, launch, dispatcher.arrange(tensors));
}

}  // namespace heddle
