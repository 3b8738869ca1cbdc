#pragma once

// What a Python function launches: an operation that compiles as it goes, or a bundle.

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/op.h"

namespace heddle::python {

/// A callee with its keys settled, for one device.
class Form {
 public:
  Form() = default;
  Form(const Form&) = delete;
  Form& operator=(const Form&) = delete;
  virtual ~Form() = default;

  /// The caller has let go of the interpreter's lock. On the simulator, it waits for the result.
  virtual void launch(const LaunchOptions& options, std::span<const Argument> arguments) const = 0;

  OperationPlan plan;
  /// Those that other keys would have are among them.
  std::vector<std::string> inputs, outputs;
  int sm_count = 0;
};

class Callee {
 public:
  Callee() = default;
  Callee(const Callee&) = delete;
  Callee& operator=(const Callee&) = delete;
  virtual ~Callee() = default;

  /// `gpu` is null for the simulator. `loads` is false where the form is wanted for its signature alone.
  virtual std::shared_ptr<const Form> form(const Device* gpu, const Keys& keys, const Tensors& inputs, bool loads) = 0;

  std::string name, doc;
  /// For the default keys. Both are empty if those do not do.
  std::vector<std::string> inputs, keys;
  /// Nothing for a bundle.
  std::optional<Operation> operation;
};

/// While it is positive, each call of an operation on a GPU is tuned first, unless its sizes have been.
inline std::atomic<int> tuning_scopes = 0;

std::unique_ptr<Callee> operation_callee(const Operation& operation);
std::unique_ptr<Callee> bundle_callee(const Bundle& bundle);

}  // namespace heddle::python
