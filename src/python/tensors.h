#pragma once

// Python's objects as Heddle's tensors, types and devices.

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <vector>

#include "heddle/runtime/device.h"

namespace heddle::python {

namespace nb = nanobind;

/// "bfloat16", as PyTorch and NumPy name it; Heddle's own name where they have none.
std::string framework_name(DType type);
/// The type with either kind of name, which may begin with "torch.".
std::optional<DType> type_named(std::string_view name);

[[noreturn]] inline void fail_type(const std::string& message) { throw nb::type_error(message.c_str()); }

/// Views the tensors of one call, keeps them valid, and finds the stream that the call belongs on.
class TensorReader {
 public:
  /// `stream` is a handle, or None for the current stream of the first tensor's framework.
  explicit TensorReader(nb::handle stream);

  Tensor read(nb::handle object, const std::string& name, bool written);
  /// That of the first tensor.
  int location() const { return location_.value_or(Tensor::kHost); }
  Stream stream() const;

 private:
  Tensor read_exported(nb::handle object, const std::string& name, bool written);

  std::optional<int> location_;
  std::optional<uintptr_t> stream_;
  std::vector<nb::object> capsules_;
};

/// The GPU with this ordinal, opened once.
const Device& gpu(int ordinal);

}  // namespace heddle::python
