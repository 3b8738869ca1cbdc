#pragma once

// One case of an operation: its inputs, and its launch on a device.

#include <optional>

#include "tools/heddle/files/safetensors.h"
#include "tools/heddle/problems/subject.h"

namespace heddle::tool {

/// Outputs start with this in every byte, which makes floats NaN.
inline constexpr uint8_t kPoison = 0xff;

/// Queues one run on the given tensors.
using Runner = std::function<void(const Stream& stream, const Tensors& tensors)>;

/// An operation's tensors on a device.
struct Resident {
  std::map<std::string, Buffer> buffers;
  Tensors tensors;
  int64_t bytes = 0;
};

class Problem {
 public:
  /// With no target, it takes the operation's usual one. Without a file, it makes random inputs when they are first
  /// needed; of a file's tensors, it names on standard error those that it has no use for.
  Problem(const Subject& subject, const std::optional<Target>& target,
          std::optional<SafetensorsFile> file = std::nullopt);

  const HostTensors& inputs();
  /// Copies the inputs to a device, beside poisoned outputs.
  Resident upload(const Device& device, uint8_t poison = kPoison);
  /// The launches for these tensors, or with none, for tensors with no memory.
  std::vector<Call> calls(const Tensors& tensors = {}, const Dispatcher::Allocate& allocate = {}) const;
  /// Compiles its kernels, and adds the time that takes.
  void prepare(const Device& device, const Tensors& tensors, Readiness& ready) const;
  void launch(const Device& device, const LaunchOptions& options, const Tensors& tensors) const;
  HostTensors download(const Resident& resident) const;

  const Operation operation;
  Dispatcher dispatcher;
  /// Every key's value.
  Keys keys;
  /// 0 unless it has symmetric tensors. Then the first dimension of each of `specs` is the device, and the tensor
  /// "signals" is not among them: see team.h.
  int devices = 0;
  TensorSpecs specs;

 private:
  std::optional<HostTensors> inputs_;
};

/// Whether an operation has symmetric tensors.
bool spans_devices(const Dispatcher& dispatcher);

}  // namespace heddle::tool
