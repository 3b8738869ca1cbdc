#include "tests/support/testing.h"

#include <filesystem>

#include "runtime/backend.h"
#include "runtime/target_table.h"

namespace heddle::testing {

const Device& device() {
  static const Device* const opened = new Device(open_device());
  return *opened;
}

Kernel kernel(const Recording& body, SourceLine at) { return record("test", device().target(), body, at); }

Device device_as(const Target& target) {
  const bool runs =
      !device().is_simulated() && detail::runs_on(target.arch, detail::CodeForm::ptx, device().backend()->capability);
  return runs ? open_gpu(device().backend()->location, target.arch) : Simulator({.target = target}).device();
}

void launch(const Kernel& kernel, const std::vector<Argument>& arguments, const LaunchOptions& options) {
  launch_on(device(), kernel, arguments, options);
}

void launch_on(const Device& on, const Kernel& kernel, const std::vector<Argument>& arguments,
               const LaunchOptions& options) {
  if (on.is_simulated()) compile(kernel);
  const Executable run = compile(kernel, on);
  run.launch(options, arguments);
  on.synchronize();
}

Buffer poisoned(DType type, const Shape& shape) {
  Buffer buffer = device().allocate(type, shape);
  buffer.fill_bytes(0xff);
  return buffer;
}

void check_not_recorded(const Recording& body, const std::vector<std::string>& parts, SourceLine at) {
  std::vector<std::string> all = parts;
  all.emplace_back(at.file);
  check_refused(
      [&] {
        record("test", {}, [&](Signature& sig) {
          block(128);
          body(sig);
        });
      },
      all, at);
}

bool skipped_without_gpu() { return skipped_if(device().is_simulated(), "it needs a GPU"); }

bool skipped_without(Feature feature) {
  return skipped_if(!device().target().has(feature), "it needs " + detail::targets_with(feature));
}

bool skipped_without_cubins() {
  return skipped_without_gpu() ||
         skipped_if(!detail::runs_on(device().target().arch, detail::CodeForm::cubin, device().backend()->capability),
                    "this GPU runs the target's code as PTX alone");
}

std::string program_path(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

std::vector<Finding> findings_during(const std::function<void()>& work) {
  try {
    work();
  } catch (const FindingsError& error) {
    return error.findings();
  }
  return {};
}

std::vector<Finding> findings(const Recording& body, const SimulatorOptions& options) {
  return findings(record("test", options.target, body), options);
}

std::vector<Finding> findings(const Kernel& recorded, const SimulatorOptions& options) {
  const Device simulated = Simulator(options).device();
  const Plan& plan = recorded.plan();
  std::vector<Buffer> buffers;
  for (const Plan::Parameter& parameter : plan.parameters) {
    Shape shape;
    for (const Plan::Ref extent : parameter.extents) shape.push_back(plan.nodes[extent].value);
    buffers.emplace_back(simulated.allocate(parameter.type, shape)).fill_bytes(0);
  }
  return findings_during([&] {
    compile(recorded, simulated).launch({}, std::vector<Argument>(buffers.begin(), buffers.end()));
    simulated.synchronize();
  });
}

}  // namespace heddle::testing
