#include "heddle/kernels/operation.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>
#include <set>

#include "runtime/support.h"
#include "src/kernels/registry.h"

namespace heddle {

using namespace detail;

namespace {

template <class T>
bool parse(const std::string& text, T& number) {
  const auto [stop, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  return problem == std::errc() && stop == text.data() + text.size();
}

std::vector<Operation (*)()>& registered() {
  static std::vector<Operation (*)()> makers;
  return makers;
}

}  // namespace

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

const std::string& Keys::text(const std::string& key) const {
  const auto found = values.find(key);
  if (found == values.end()) fail("the key '{}' is not set", key);
  return found->second;
}

int64_t Keys::count(const std::string& key) const {
  int64_t number = 0;
  if (!parse(text(key), number) || number < 0) fail("{}={} is not a whole number of 0 or more", key, text(key));
  return number;
}

double Keys::real(const std::string& key) const {
  double number = 0;
  if (!parse(text(key), number) || !std::isfinite(number)) fail("{}={} is not a finite number", key, text(key));
  return number;
}

bool Keys::flag(const std::string& key) const {
  if (text(key) != "0" && text(key) != "1") fail("{}={} is neither 0 nor 1", key, text(key));
  return text(key) == "1";
}

DType Keys::type(const std::string& key) const { return parse_dtype(text(key)); }

Keys Operation::resolve(const Keys& given, const Tensors& given_inputs) const {
  Keys result = given;
  for (const auto& [key, value] : given.values) {
    if (std::ranges::count(keys, key, &Key::name) == 0) {
      fail("{} has no key '{}'; its keys are {}", name, key,
           join(keys, ", ", [](const Key& each) { return each.name; }));
    }
  }
  for (const auto& [key, value] : (given_inputs.empty() ? Keys() : infer(given_inputs)).values) {
    const std::string& chosen = result.values.emplace(key, value).first->second;
    if (chosen != value) fail("{}={} was given, but the inputs have {}={}", key, chosen, key, value);
  }
  for (const Key& key : keys) result.values.emplace(key.name, key.fallback);
  for (const TensorSpec& spec : tensors(result)) {
    if (given_inputs.empty() || spec.access == Access::out) continue;
    const auto found = given_inputs.find(spec.name);
    if (found == given_inputs.end()) fail("{} needs the tensor '{}', which is missing", name, spec.name);
    const Tensor& tensor = found->second;
    if (tensor.type != spec.type || tensor.shape() != spec.shape) {
      fail("{}: the tensor '{}' is {}{}, but to fit the others it must be {}{}", name, spec.name, tensor.type,
           tensor.shape(), spec.type, spec.shape);
    }
  }
  return result;
}

std::function<Keys(const Tensors&)> keys_from_shapes(
    std::vector<std::pair<std::string, std::vector<std::string>>> dimensions) {
  return [dimensions = std::move(dimensions)](const Tensors& inputs) {
    Keys keys;
    for (const auto& [name, dims] : dimensions) {
      const auto found = inputs.find(name);
      if (found == inputs.end()) fail("the tensor '{}' is missing; it has the dimensions [{}]", name, join(dims));
      const Tensor& tensor = found->second;
      if (tensor.rank != std::ssize(dims))
        fail("the tensor '{}' has the shape {}, but needs the dimensions [{}]", name, tensor.shape(), join(dims));
      keys.values.emplace("dtype", to_string(tensor.type));
      for (int dim = 0; dim < tensor.rank; ++dim) keys.values.emplace(dims[dim], std::to_string(tensor.extents[dim]));
    }
    return keys;
  };
}

OperationRegistration::OperationRegistration(Operation (*make)()) noexcept { registered().push_back(make); }

const std::vector<Operation>& operations() {
  static const std::vector<Operation> all = [] {
    std::vector<Operation> made;
    for (const auto make : registered()) made.push_back(make());
    std::ranges::sort(made, {}, &Operation::name);
    return made;
  }();
  return all;
}

const Operation& operation_named(const std::string& name) {
  const auto found = std::ranges::find(operations(), name, &Operation::name);
  if (found == operations().end()) {
    fail("there is no operation '{}'; the operations are {}", name,
         join(operations(), ", ", [](const Operation& each) { return each.name; }));
  }
  return *found;
}

std::vector<Artifact> warm_up(const Operation& operation, const std::vector<Keys>& problems, const Target& target) {
  std::vector<Kernel> kernels;
  std::set<std::string> ids;
  for (const Keys& given : problems) {
    const Keys keys = operation.resolve(given);
    Tensors tensors;
    for (const TensorSpec& spec : operation.tensors(keys))
      tensors.emplace(spec.name, Tensor(nullptr, spec.type, spec.shape));
    for (const Call& call : operation.calls(keys, tensors, target)) {
      if (call.id.empty() || ids.insert(call.id).second) kernels.push_back(call.record());
    }
  }
  return compile_all(kernels);
}

}  // namespace heddle
