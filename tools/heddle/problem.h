#pragma once

// One case of an operation: its inputs, its kernels and the check of its outputs.

#include <optional>

#include "tools/heddle/catalog.h"

namespace heddle::tool {

/// How long kernels took to become ready.
struct Readiness {
  bool cache_hit = true;
  double record_ms = 0, llvm_ms = 0, assemble_ms = 0, total_ms = 0;

  /// Records a call's kernel, hands it to `compile` with options, and adds the times.
  void time(const Call& call, const std::function<void(const Kernel&, const CompileOptions&)>& compile);
};

/// An operation's tensors on a device.
struct Resident {
  std::map<std::string, Buffer> buffers;
  Tensors tensors;
  int64_t bytes = 0;
};

/// How far the outputs are from the reference.
struct Verdict {
  /// The norm of the difference over the norm of the reference, for the worst output.
  double error = 0;
  bool passed = true;
  int64_t checked = 0, elements = 0;
};

class Problem {
 public:
  /// Without `inputs`, it makes random ones when they are first needed.
  Problem(const Entry& entry, const Keys& given, std::optional<HostTensors> inputs = std::nullopt);

  /// The tensors' types and shapes, with no memory.
  Tensors shapes() const;
  const HostTensors& inputs();
  /// Copies the inputs to a device, beside poisoned outputs.
  Resident upload(const Device& device);
  /// Compiles its kernels, and queues them on the default stream.
  void launch(const Device& device, const Tensors& tensors, Readiness& ready) const;
  HostTensors download(const Resident& resident) const;
  Verdict check(const HostTensors& outputs) const;

  const Entry& entry;
  Keys keys;
  TensorSpecs specs;

 private:
  std::optional<HostTensors> inputs_;
};

}  // namespace heddle::tool
