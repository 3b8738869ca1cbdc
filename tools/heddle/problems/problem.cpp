#include "tools/heddle/problems/problem.h"

#include "runtime/support.h"

namespace heddle::tool {

using namespace detail;

namespace {

constexpr const char* kSignals = "signals";

/// With no memory. `on_each_device` drops the first dimension.
Tensors shapes_of(const HostTensors& tensors, bool on_each_device = false) {
  Tensors shapes;
  for (const auto& [name, tensor] : tensors) {
    if (on_each_device && tensor.shape.empty()) fail("the tensor '{}' needs a first dimension, for the devices", name);
    shapes.emplace(name,
                   Tensor(nullptr, tensor.type, {tensor.shape.begin() + (on_each_device ? 1 : 0), tensor.shape.end()}));
  }
  return shapes;
}

/// The file's tensors that are among `wanted`, under those names: a file may have them in another letter case.
HostTensors take_inputs(SafetensorsFile file, const std::string& operation, const std::vector<std::string>& wanted) {
  HostTensors taken;
  std::vector<std::string> unused;
  const auto use_of = [&](const std::string& name) {
    const auto found = find_by_name(wanted, name, std::identity());
    const bool is_used = found != wanted.end() && (*found == name || !file.tensors.contains(*found));
    if (!is_used) unused.push_back("'" + name + "'");
    return is_used ? std::optional(*found) : std::nullopt;
  };
  for (auto& [name, tensor] : file.tensors) {
    const std::optional<std::string> use = use_of(name);
    if (use && !taken.emplace(*use, std::move(tensor)).second)
      fail("the file has two tensors that could be '{}'", *use);
  }
  for (const auto& [name, type] : file.foreign) {
    if (use_of(name)) fail("the tensor '{}' has the unknown dtype '{}'", name, type);
  }
  if (!unused.empty())
    std::fputs(format("heddle: {} takes {}, so it does not use the file's {}\n", operation, join(wanted), join(unused))
                   .c_str(),
               stderr);
  if (taken.empty() && !wanted.empty())
    fail("the file holds no tensors that {} takes; it needs '{}'", operation, wanted[0]);
  return taken;
}

Dispatcher first_dispatcher(const Subject& subject, const std::optional<Target>& target,
                            const std::optional<SafetensorsFile>& file) {
  // The names of its inputs come first. Only a kernel whose keys have no defaults needs the tensors' types to tell
  // them.
  if (!file) return {subject.operation, target, subject.keys};
  if (subject.operation.keys.empty()) return {subject.operation, target, subject.keys, shapes_of(file->tensors)};
  try {
    return {subject.operation, target, subject.keys};
  } catch (const Error&) {
    return {subject.operation, target};  // The keys may do only with the file's types.
  }
}

}  // namespace

bool spans_devices(const Dispatcher& dispatcher) {
  return std::ranges::any_of(dispatcher.plan().rules, &ArgumentRule::symmetric);
}

Problem::Problem(const Subject& subject, const std::optional<Target>& target, std::optional<SafetensorsFile> file)
    : operation(subject.operation), dispatcher(first_dispatcher(subject, target, file)) {
  const bool spans = spans_devices(dispatcher);
  const auto has_key = [&](const char* name) {
    return std::ranges::count(dispatcher.keys(), name, &Operation::Key::name) > 0;
  };
  Keys given = subject.keys;
  if (spans && has_key("blocks")) given.values.emplace("blocks", std::to_string(dispatcher.target().sm_count));
  Tensors shapes;
  if (file) {
    std::vector<std::string> wanted = dispatcher.inputs();
    std::erase_if(wanted, [&](const std::string& name) { return spans && name == kSignals; });
    inputs_ = take_inputs(std::move(*file), operation.name, wanted);
    shapes = shapes_of(*inputs_, spans);
  }
  if (spans && !shapes.empty()) {
    devices = static_cast<int>(std::min<int64_t>(inputs_->begin()->second.shape[0], INT32_MAX));
    if (has_key("devices")) given.values.emplace("devices", std::to_string(devices));
    for (const TensorSpec& spec : Dispatcher(operation, target, given, shapes).tensors()) {
      if (spec.name == kSignals) shapes.emplace(kSignals, Tensor(nullptr, spec.type, spec.shape));
    }
  }
  dispatcher = Dispatcher(operation, target, given, shapes);
  keys = dispatcher.resolve(shapes);
  specs = dispatcher.tensors(shapes);
  if (!spans) return;
  devices = static_cast<int>(keys.count("devices", std::max(devices, 2)));
  std::erase_if(specs, [](const TensorSpec& spec) { return spec.name == kSignals; });
  for (TensorSpec& spec : specs) {
    spec.shape.insert(spec.shape.begin(), devices);
    if (inputs_ && spec.access != Access::out && inputs_->at(spec.name).shape != spec.shape)
      fail("the tensor '{}' has the shape {}, but for devices={} it must be {}", spec.name,
           inputs_->at(spec.name).shape, devices, spec.shape);
  }
}

const HostTensors& Problem::inputs() {
  if (!inputs_) {
    HostTensors& made = inputs_.emplace();
    for (const TensorSpec& spec : specs) {
      if (spec.access != Access::out)
        made.emplace(spec.name, HostTensor(spec.type, spec.shape))
            .first->second.fill_random(made.size(), spec.type.is_float() ? 1 : 20);
    }
    if (operation.options().shape_inputs) operation.options().shape_inputs(keys, made);
  }
  return *inputs_;
}

Resident Problem::upload(const Device& device, uint8_t poison) {
  calls();  // Sizes that the operation refuses must not reach the code that makes its inputs.
  Resident resident;
  for (const TensorSpec& spec : specs) {
    const Buffer& buffer = resident.buffers[spec.name] = device.allocate(spec.type, spec.shape);
    resident.tensors[spec.name] = buffer;
    resident.bytes += buffer.span_bytes();
  }
  for (const TensorSpec& spec : specs) {
    const Buffer& buffer = resident.buffers[spec.name];
    spec.access == Access::out ? buffer.fill_bytes(poison) : buffer.write_bytes(inputs().at(spec.name).bytes);
  }
  return resident;
}

std::vector<Call> Problem::calls(const Tensors& tensors, const Dispatcher::Allocate& allocate) const {
  if (!tensors.empty()) return dispatcher.calls(dispatcher.arrange(tensors, keys), allocate);
  Tensors shapes;
  for (const TensorSpec& spec : devices > 0 ? dispatcher.tensors() : specs)
    shapes.emplace(spec.name, Tensor(nullptr, spec.type, spec.shape));
  return dispatcher.calls(dispatcher.arrange(shapes, keys));
}

void Problem::prepare(const Device& device, const Tensors& tensors, Readiness& ready) const {
  for (const Call& call : calls(tensors))
    ready.time(call,
               [&](const Kernel& recorded, const CompileOptions& options) { compile(recorded, device, options); });
}

void Problem::launch(const Device& device, const LaunchOptions& options, const Tensors& tensors) const {
  dispatcher.launch(device, options, dispatcher.arrange(tensors, keys));
}

HostTensors Problem::download(const Resident& resident) const {
  HostTensors outputs;
  for (const TensorSpec& spec : specs) {
    if (spec.access == Access::in) continue;
    HostTensor& output = outputs[spec.name];
    output.type = spec.type;
    output.shape = spec.shape;
    output.bytes = resident.buffers.at(spec.name).read_bytes();
  }
  return outputs;
}

}  // namespace heddle::tool
