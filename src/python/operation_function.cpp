// An operation as a function. Choosing kernels takes far longer than launching them, so each choice is remembered
// under all that it may depend on: the keys, and the tensors' types, shapes, strides, alignment and device.

#include <algorithm>
#include <unordered_map>

#include "heddle/runtime/error.h"
#include "heddle/sim/simulator.h"
#include "src/python/function.h"

namespace heddle::python {

namespace {

constexpr size_t kMostRemembered = 4096;
constexpr uintptr_t kLargestAlignment = 256;
/// An operation chooses for made-up addresses, which hold the tensor's position in these bits and above. They show
/// which tensor each argument of a kernel was cut from, even where the real tensors overlap.
constexpr int kPositionShift = 48;

uintptr_t address(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

uintptr_t made_up_address(size_t position, const Tensor& tensor) {
  const uintptr_t middle = uintptr_t{1} << (kPositionShift - 1);
  return ((position + 1) << kPositionShift) + middle + address(tensor) % kLargestAlignment;
}

/// One call's tensors: a place for each input, then the outputs.
using Places = std::vector<std::optional<Tensor>>;

struct Step {
  std::vector<std::variant<Tensor, int64_t, double>> arguments;
  /// The first on a GPU; the second for the simulator, which is new for each call.
  std::optional<Executable> loaded;
  std::optional<Kernel> kernel;

  void launch(const Executable& executable, const LaunchOptions& options, const Places& places) const {
    std::vector<Tensor> moved;
    std::vector<Argument> list;
    moved.reserve(arguments.size());
    list.reserve(arguments.size());
    for (const auto& argument : arguments) {
      const Tensor* chosen = std::get_if<Tensor>(&argument);
      const size_t number = chosen ? address(*chosen) >> kPositionShift : 0;
      if (number == 0) {
        list.push_back(std::visit([](const auto& value) { return Argument(value); }, argument));
        continue;
      }
      const Tensor& real = *places.at(number - 1);
      Tensor& tensor = moved.emplace_back(*chosen);
      tensor.data = reinterpret_cast<void*>(address(real) + address(*chosen) - made_up_address(number - 1, real));
      list.emplace_back(tensor);
    }
    executable.launch(options, list);
  }
};

std::string signature_of(const Places& places, const Keys& keys) {
  std::string bytes;
  bytes.reserve(256);
  const auto add = [&](const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); };
  for (const std::optional<Tensor>& tensor : places) {
    bytes += tensor ? static_cast<char>('0' + tensor->rank) : '-';
    if (!tensor) continue;
    const std::array<int, 3> traits{tensor->type.code, tensor->device,
                                    static_cast<int>(address(*tensor) % kLargestAlignment)};
    add(traits.data(), sizeof traits);
    add(tensor->extents.data(), tensor->rank * sizeof(int64_t));
    add(tensor->strides.data(), tensor->rank * sizeof(int64_t));
  }
  for (const auto& [key, value] : keys.values) bytes.append(" ").append(key).append("=").append(value);
  return bytes;
}

/// `make` may let other threads in, so the result is shared rather than borrowed.
template <class T, class Make>
std::shared_ptr<const T> remembered(std::unordered_map<std::string, std::shared_ptr<const T>>& memo,
                                    const std::string& signature, const Make& make) {
  if (const auto found = memo.find(signature); found != memo.end()) return found->second;
  auto made = std::make_shared<const T>(make());
  if (memo.size() >= kMostRemembered) memo.clear();
  return memo[signature] = made;
}

class OperationFunction final : public Function {
 public:
  explicit OperationFunction(const Operation& operation) : operation_(operation) {
    name = operation.name;
    inputs = operation.inputs;
    doc = operation.summary + "\n\nInputs:";
    for (const std::string& input : inputs) doc += " " + input;
    doc += "\n\nKeys:";
    for (const Operation::Key& key : operation.keys) doc += "\n    " + key.name + "=" + key.fallback + ": " + key.help;
    for (const TensorSpec& spec : operation.tensors(operation.resolve({}))) {
      if (spec.access == Access::in_out) updated.push_back(spec.name);
    }
  }

  Outputs outputs(const nb::tuple& positional, const nb::dict& named) override {
    TensorReader reader{nb::none()};
    Keys keys;
    const Places places = read_inputs(reader, positional, named, keys, 0);
    return *remembered(outputs_, signature_of(places, keys), [&] {
      Outputs described;
      for (const TensorSpec& spec : output_specs(operation_.resolve(keys, named_inputs(places))))
        described.emplace_back(framework_name(spec.type), spec.shape);
      return described;
    });
  }

  void launch(const nb::tuple& positional, const nb::dict& named, const nb::tuple& out, nb::handle stream) override {
    static const std::string kOut = "out";
    TensorReader reader(stream);
    Keys keys;
    Places places = read_inputs(reader, positional, named, keys, out.size());
    for (const nb::handle object : out) places.emplace_back(reader.read(object, kOut, true));
    const Device* const device = reader.location() == Tensor::kHost ? nullptr : &gpu(reader.location());
    const auto steps = remembered(steps_, signature_of(places, keys), [&] { return choose(places, keys, device); });

    const nb::gil_scoped_release unlocked;
    if (device) {
      for (const Step& step : *steps) step.launch(*step.loaded, {.stream = reader.stream()}, places);
      return;
    }
    const Device simulated = Simulator().device();
    for (const Step& step : *steps) step.launch(compile(*step.kernel, simulated), {}, places);
    simulated.synchronize();
  }

 private:
  Places read_inputs(TensorReader& reader, const nb::tuple& positional, const nb::dict& named, Keys& keys,
                     size_t outputs) const {
    const std::vector<nb::handle> objects = gather(positional, named, &keys);
    if (objects.empty() || !objects[0]) fail_type(name + " needs its first tensor, '" + inputs.at(0) + "'");
    Places places;
    places.reserve(objects.size() + outputs);
    for (size_t index = 0; index < objects.size(); ++index) {
      std::optional<Tensor>& place = places.emplace_back();
      if (objects[index])
        place = reader.read(objects[index], inputs[index], std::ranges::count(updated, inputs[index]) > 0);
    }
    return places;
  }

  static Tensor made_up(const Places& places, size_t position) {
    Tensor tensor = *places[position];
    tensor.data = reinterpret_cast<void*>(made_up_address(position, tensor));
    return tensor;
  }

  Tensors named_inputs(const Places& places) const {
    Tensors tensors;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (places[index]) tensors.emplace(inputs[index], made_up(places, index));
    }
    return tensors;
  }

  TensorSpecs output_specs(const Keys& keys) const {
    TensorSpecs specs = operation_.tensors(keys);
    std::erase_if(specs, [](const TensorSpec& spec) { return spec.access != Access::out; });
    return specs;
  }

  std::vector<Step> choose(const Places& places, const Keys& given, const Device* device) const {
    Tensors tensors = named_inputs(places);
    const Keys keys = operation_.resolve(given, tensors);
    const TensorSpecs specs = output_specs(keys);
    check_output_count(places.size() - inputs.size(), specs.size());
    size_t position = inputs.size();
    for (const TensorSpec& spec : specs) {
      const Tensor tensor = made_up(places, position++);
      if (tensor.type != spec.type || tensor.shape() != spec.shape) {
        throw Error(name + ": the output '" + spec.name + "' is " + to_string(tensor.type) + to_string(tensor.shape()) +
                    ", but to fit the inputs it must be " + to_string(spec.type) + to_string(spec.shape));
      }
      tensors.emplace(spec.name, tensor);
    }

    const nb::gil_scoped_release unlocked;
    std::vector<Step> steps;
    for (const Call& call : operation_.calls(keys, tensors, device ? device->target() : SimulatorOptions().target)) {
      steps.push_back(device ? Step{call.arguments, compile(call, *device)} : Step{call.arguments, {}, call.record()});
    }
    return steps;
  }

  const Operation& operation_;
  std::unordered_map<std::string, std::shared_ptr<const Outputs>> outputs_;
  std::unordered_map<std::string, std::shared_ptr<const std::vector<Step>>> steps_;
};

}  // namespace

std::unique_ptr<Function> operation_function(const Operation& operation) {
  return std::make_unique<OperationFunction>(operation);
}

}  // namespace heddle::python
