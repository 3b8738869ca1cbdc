#include "tools/heddle/problems/check.h"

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

Verdict measure(const HostTensors& outputs, const Reference& reference, const std::function<double(DType)>& tolerance) {
  Verdict verdict{.error = 0};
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
    verdict.passed &= error <= tolerance(output.type);
    if (std::isnan(error) || error > *verdict.error) verdict.error = error;
  }
  return verdict;
}

/// Whether all bits of an element are those of `poison`.
bool holds(const HostTensor& tensor, int64_t index, uint8_t poison) {
  const int bits = tensor.type.bits();
  const uint8_t* first = &tensor.bytes[index * bits / 8];
  if (bits < 8) return ((*first ^ poison) >> (index * bits % 8) & detail::low_bits(bits)) == 0;
  return std::all_of(first, first + bits / 8, [&](uint8_t byte) { return byte == poison; });
}

/// A kernel may write the poison itself, as -1. So an element is unwritten only if it keeps another poison too.
Verdict find_unwritten(const Problem& problem, const HostTensors& outputs, const Rerun& rerun) {
  constexpr uint8_t kOtherPoison = 0x55;
  Verdict verdict;
  std::optional<HostTensors> again;
  for (const TensorSpec& spec : problem.specs) {
    if (spec.access != Access::out) continue;
    const HostTensor& output = outputs.at(spec.name);
    verdict.checked = verdict.elements += output.size();
    for (int64_t index = 0, size = output.size(); index < size; ++index) {
      verdict.nans += std::isnan(output[index]) ? 1 : 0;
      if (!holds(output, index, kPoison)) continue;
      if (!again) again = rerun(kOtherPoison);
      if (holds(again->at(spec.name), index, kOtherPoison)) ++verdict.unwritten[spec.name];
    }
  }
  verdict.passed = verdict.unwritten.empty();
  return verdict;
}

}  // namespace

Rerun rerun_on(Problem& problem, const Device& device) {
  return [&problem, device](uint8_t poison) {
    const Resident resident = problem.upload(device, poison);
    problem.launch(device, {}, resident.tensors);
    device.synchronize();
    return problem.download(resident);
  };
}

Verdict check(Problem& problem, const HostTensors& outputs, const Rerun& rerun) {
  const OperationOptions& options = problem.operation.options();
  if (!options.reference) return find_unwritten(problem, outputs, rerun);
  return measure(outputs, options.reference(problem.keys, problem.inputs()), [&](DType type) {
    return options.tolerance ? options.tolerance(problem.keys, type) : rounding_error(type);
  });
}

Verdict compare(const HostTensors& outputs, const HostTensors& simulated) {
  // Both sides round, and the GPU's approximate functions and the order of its sums are its own.
  const auto tolerance = [](DType type) { return type.is_float() ? std::max(2 * rounding_error(type), 1e-4) : 0; };
  return measure(outputs, [&](const std::string& name, int64_t index) { return simulated.at(name)[index]; }, tolerance);
}

std::string describe_unwritten(const Verdict& verdict) {
  return detail::join(verdict.unwritten, "; ", [](const auto& entry) {
    return detail::format("{} {} of '{}' {} left unwritten", entry.second, entry.second == 1 ? "element" : "elements",
                          entry.first, entry.second == 1 ? "is" : "are");
  });
}

}  // namespace heddle::tool
