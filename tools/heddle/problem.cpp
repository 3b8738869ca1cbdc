#include "tools/heddle/problem.h"

#include <chrono>
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/support.h"

namespace heddle::tool {

namespace {

/// Outputs up to this size are checked whole. Larger ones are sampled in runs, which references can share work over.
constexpr int64_t kWholeCheck = 1 << 17, kSampleRuns = 512, kRunLength = 16;

/// Half a unit in the last place.
double rounding_error(DType type) {
  if (!type.is_float()) return 0;
  if (type.bits() >= 32) return 1e-5;
  return type == bf16 ? 0x1p-8 : (type == f16 ? 0x1p-11 : 0x1p-3);
}

std::vector<int64_t> positions_to_check(const HostTensor& output) {
  const int64_t size = output.size();
  std::vector<int64_t> positions;
  const auto add = [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) positions.push_back(index);
  };
  if (size <= kWholeCheck) {
    add(0, size);
    return positions;
  }
  std::mt19937_64 random(size);
  add(0, kRunLength);
  add(size - kRunLength, kRunLength);
  for (int64_t run = 0; run < kSampleRuns; ++run) add(static_cast<int64_t>(random() % (size - kRunLength)), kRunLength);
  // Anything left unwritten still holds its poison, and a sample could miss that.
  const int width = output.type.bytes();
  const uint64_t poison = ~uint64_t{0};
  if (!output.type.is_float() || output.type.bits() < 8) return positions;
  const uint8_t* bytes = output.bytes.data();
  for (int64_t index = 0; index < size && std::ssize(positions) < kWholeCheck / 8; ++index) {
    const void* found = std::memchr(bytes + index * width, 0xff, (size - index) * width);
    if (!found) break;
    index = (static_cast<const uint8_t*>(found) - bytes) / width;
    if (std::memcmp(bytes + index * width, &poison, width) == 0) add(index, 1);
  }
  return positions;
}

}  // namespace

void Readiness::time(const Call& call, const std::function<void(const Kernel&, const CompileOptions&)>& compile) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  const Kernel kernel = call.record();
  record_ms += elapsed();
  CompileStats stats;
  compile(kernel, {.stats = &stats});
  total_ms += elapsed();
  cache_hit &= stats.cache_hit;
  llvm_ms += stats.llvm_ms;
  assemble_ms += stats.assemble_ms;
}

Problem::Problem(const Entry& entry, const Keys& given, std::optional<HostTensors> inputs)
    : entry(entry), inputs_(std::move(inputs)) {
  Tensors views;
  if (inputs_) {
    if (inputs_->empty())
      detail::fail("the file holds no tensors; {} needs '{}'", entry.operation.name, entry.operation.inputs.at(0));
    for (auto& [name, tensor] : *inputs_) views.emplace(name, Tensor(tensor.bytes.data(), tensor.type, tensor.shape));
  }
  keys = entry.operation.resolve(given, views);
  specs = entry.operation.tensors(keys);
}

Tensors Problem::shapes() const {
  Tensors tensors;
  for (const TensorSpec& spec : specs) tensors.emplace(spec.name, Tensor(nullptr, spec.type, spec.shape));
  return tensors;
}

const HostTensors& Problem::inputs() {
  if (!inputs_) {
    HostTensors& made = inputs_.emplace();
    for (const TensorSpec& spec : specs) {
      if (spec.access != Access::out)
        made.emplace(spec.name, HostTensor(spec.type, spec.shape))
            .first->second.fill_random(made.size(), spec.type.is_float() ? 1 : 20);
    }
    if (entry.shape_inputs) entry.shape_inputs(keys, made);
  }
  return *inputs_;
}

Resident Problem::upload(const Device& device) {
  Resident resident;
  for (const TensorSpec& spec : specs) {
    const Buffer& buffer = resident.buffers[spec.name] = device.allocate(spec.type, spec.shape);
    resident.tensors[spec.name] = buffer;
    resident.bytes += buffer.span_bytes();
  }
  for (const TensorSpec& spec : specs) {
    const Buffer& buffer = resident.buffers[spec.name];
    spec.access == Access::out ? buffer.fill_bytes(0xff) : buffer.write_bytes(inputs().at(spec.name).bytes);
  }
  return resident;
}

void Problem::launch(const Device& device, const Tensors& tensors, Readiness& ready) const {
  for (const Call& call : entry.operation.calls(keys, tensors, device.target())) {
    std::optional<Executable> kernel;
    ready.time(call,
               [&](const Kernel& recorded, const CompileOptions& how) { kernel = compile(recorded, device, how); });
    if (kernel) kernel->launch({}, call.launch_arguments());
  }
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

Verdict Problem::check(const HostTensors& outputs) const {
  detail::ensure(inputs_.has_value(), "outputs are checked before there are inputs");
  const Reference reference = entry.reference(keys, *inputs_);
  Verdict verdict;
  for (const auto& [name, output] : outputs) {
    double difference = 0;
    double norm = 0;
    for (const int64_t index : positions_to_check(output)) {
      const double exact = reference(name, index);
      const double found = output[index];
      ++verdict.checked;
      // What overflows or underflows the type is right if it rounds as the exact value does.
      const double rounded = decode(output.type, encode(output.type, exact));
      if ((std::isnan(exact) && std::isnan(found)) || (found == rounded && std::isinf(found))) continue;
      const bool is_tiny = output.type == f16 && std::fabs(exact) < 0x1p-14 && std::fabs(found - exact) <= 0x1p-24;
      if (!is_tiny) difference += (found - exact) * (found - exact);
      norm += exact * exact;
    }
    const double error = difference == 0 ? 0 : std::sqrt(difference / norm);
    verdict.elements += output.size();
    verdict.passed &= error <= (entry.tolerance ? entry.tolerance(keys, output.type) : rounding_error(output.type));
    if (std::isnan(error) || error > verdict.error) verdict.error = error;
  }
  return verdict;
}

}  // namespace heddle::tool
