#pragma once

// An operation, such as gemm, picks kernels to suit its arguments and the target. The launcher, Python and warm-up
// all reach operations through this one description.

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "heddle/jit/compile.h"

namespace heddle {

/// One launch that an operation has chosen.
struct Call {
  /// Calls with equal ids record the same kernel. Empty where that cannot be promised, as with a caller's lambda.
  std::string id;
  std::function<Kernel()> record;
  std::vector<std::variant<Tensor, int64_t, double>> arguments;

  /// The arguments as a launch takes them. They refer to this call.
  std::vector<Argument> launch_arguments() const;
};

/// The kernel of a call on a device, compiled on first use and kept.
Executable compile(const Call& call, const Device& device);
/// Queues calls, in order.
void run(const Device& device, const LaunchOptions& launch, const std::vector<Call>& calls);

/// An operation's sizes and options, as text. Each getter throws `Error` for a value that it cannot read.
class Keys {
 public:
  std::map<std::string, std::string> values;

  const std::string& text(const std::string& key) const;
  /// A whole number, 0 or more.
  int64_t count(const std::string& key) const;
  double real(const std::string& key) const;
  /// 0 or 1.
  bool flag(const std::string& key) const;
  DType type(const std::string& key) const;
};

/// Tensors by name.
using Tensors = std::map<std::string, Tensor>;

/// An input or an output of an operation.
struct TensorSpec {
  std::string name;
  Access access = Access::in;
  DType type;
  Shape shape;
};
/// Those of one operation, in its order.
using TensorSpecs = std::vector<TensorSpec>;

/// What the launcher, Python and `warm_up` know of an operation.
struct Operation {
  /// A size or an option; `fallback` is its default.
  struct Key {
    std::string name, fallback, help;
  };

  std::string name, summary;
  std::vector<Key> keys;
  /// The names of all the inputs that it can take, those that it always needs first.
  std::vector<std::string> inputs;
  /// The keys that the types and shapes of inputs imply.
  std::function<Keys(const Tensors& inputs)> infer;
  /// The inputs and outputs for these keys.
  std::function<TensorSpecs(const Keys& keys)> tensors;
  /// The launches for these tensors, whose addresses may be null.
  std::function<std::vector<Call>(const Keys& keys, const Tensors& tensors, const Target& target)> calls;

  /// Every key: from `given`, from the inputs if there are any, or by default. Throws `Error` for an unknown key, a
  /// missing input, or an input that does not fit the keys.
  Keys resolve(const Keys& given, const Tensors& inputs = {}) const;
};

/// The library's operations, in order of name.
const std::vector<Operation>& operations();
/// The one with this name; throws `Error` if there is none.
const Operation& operation_named(const std::string& name);

/// Puts in the cache, in parallel, the kernels that `operation` launches for dense, aligned tensors with each of these
/// sets of keys, and returns them. It needs no tensors and no GPU.
std::vector<Artifact> warm_up(const Operation& operation, const std::vector<Keys>& problems, const Target& target);

}  // namespace heddle
