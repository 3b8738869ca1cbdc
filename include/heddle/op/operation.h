#pragma once

// An operation, such as gemm, picks kernels to suit its arguments and the target. C++ calls, the launcher, Python,
// warm-up and bundles all reach it through its one definition.

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "heddle/jit/compile.h"
#include "heddle/op/host_tensor.h"
#include "heddle/op/signature.h"

namespace heddle {

namespace detail {
class Definition;
}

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

/// An input or an output of an operation.
struct TensorSpec {
  std::string name;
  Access access = Access::in;
  DType type;
  Shape shape;
};
/// Those of one operation, in its order.
using TensorSpecs = std::vector<TensorSpec>;

/// The exact value of an output's element, by row-major position, from plain host code.
using Reference = std::function<double(const std::string& output, int64_t index)>;

/// What `torch.autocast` does to an operation's float inputs.
enum class Autocast : uint8_t {
  none,
  /// Casts them to its 16-bit type, as for a matrix product.
  lower_precision,
  /// Casts them to f32 on a GPU, as for a softmax.
  full_precision,
};

struct OperationOptions;

/// An operation, from `define`. The functions in it are views of its definition.
struct Operation {
  /// A size or an option; `fallback` is its default.
  struct Key {
    std::string name, fallback, help;
  };

  std::string name, summary;
  /// This and `inputs` are empty for an exported kernel that cannot be recorded until it is given keys.
  std::vector<Key> keys;
  /// The names of all the inputs that it can take, those that it always needs first.
  std::vector<std::string> inputs;
  /// The keys that the types and shapes of inputs imply.
  std::function<Keys(const Tensors& inputs)> infer;
  /// The inputs and outputs for these keys.
  std::function<TensorSpecs(const Keys& keys)> tensors;
  /// The launches for these tensors, whose addresses may be null. Those of temporaries are.
  std::function<std::vector<Call>(const Keys& keys, const Tensors& tensors, const Target& target)> calls;
  /// Null in an operation whose fields were filled in by hand, which only `resolve` and `warm_up` take.
  std::shared_ptr<detail::Definition> definition = nullptr;

  /// Every key: from `given`, from the inputs if there are any, or by default. Throws `Error` for an unknown key, a
  /// missing input, or an input that does not fit the keys.
  Keys resolve(const Keys& given, const Tensors& inputs = {}) const;
  /// Those that it was defined with.
  const OperationOptions& options() const;
};

/// All that an operation may carry besides its definition.
struct OperationOptions {
  std::string summary;
  /// For an exported kernel: defaults and help for its dims, its scalars and the keys that it reads.
  std::vector<Operation::Key> keys;
  /// Lets the launcher check results. The inputs outlive what it returns.
  std::function<Reference(const Keys& keys, const HostTensors& inputs)> reference;
  /// Replaces those of the launcher's inputs for which normal random numbers will not do.
  std::function<void(const Keys& keys, HostTensors& inputs)> shape_inputs;
  /// The error allowed, for an output of this type; by default, a little more than rounding to it makes.
  std::function<double(const Keys& keys, DType output)> tolerance;
  /// The arithmetic operations of one call. Without it, a benchmark counts bytes.
  std::function<double(const Keys& keys)> flops;
  /// The bytes that one call must move; by default, those of its tensors.
  std::function<double(const Keys& keys)> bytes;
  /// What `heddle bench` runs when given no sizes, each as "key=value key=value".
  std::vector<std::string> bench_cases;
  /// It computes c = a * b^T, so `heddle bench` races it against cuBLAS where that takes the same tensors.
  bool races_cublas = false;
  /// The name of the operation that is its gradient. That one takes, by name, any of this one's arguments, and "dy" for
  /// an output "y"; it gives "dx" for an input "x".
  std::string gradient;
  /// Names that the gradient knows by others. A norm that adds x and a residual has {{"sum", "x"}, {"dresidual",
  /// "dx"}}: its gradient takes the output "sum" as its "x", and the "dx" that it gives is the residual's gradient too.
  std::map<std::string, std::string> gradient_aliases;
  Autocast autocast = Autocast::none;
  /// Keys under which every call is one launch with no temporary. `Operation::calls` sets them, and so does the
  /// launcher for a file that holds one kernel.
  Keys single_launch;
};

namespace detail {

using DefinitionBody = std::function<void(OperationSignature&)>;
using KernelFunction = std::function<Kernel(const Target&, const Keys&)>;

Operation define_operation(const std::string& name, DefinitionBody body, OperationOptions options, SourceLine at);
Operation define_kernel(const std::string& name, KernelFunction record, OperationOptions options, SourceLine at);

}  // namespace detail

/// Makes an operation of `function`, which is one of:
///
///     Kernel function(const Target&)                 one kernel, whose signature says it all
///     Kernel function(const Target&, const Keys&)    the same, with options; the two may come in either order
///     void function(OperationSignature&)             a definition of any number of kernels
///
/// A mistake in it is thrown when the operation is used, so `define` is safe at namespace scope.
template <class Function>
Operation define(const std::string& name, Function function, OperationOptions options = {}, SourceLine at = {}) {
  if constexpr (std::is_invocable_v<Function&, OperationSignature&>) {
    return detail::define_operation(name, std::move(function), std::move(options), at);
  } else {
    const auto record = [function](const Target& target, const Keys& keys) mutable -> Kernel {
      if constexpr (std::is_invocable_v<Function&, const Target&, const Keys&>) {
        return function(target, keys);
      } else if constexpr (std::is_invocable_v<Function&, const Keys&, const Target&>) {
        return function(keys, target);
      } else {
        static_assert(std::is_invocable_v<Function&, const Target&>,
                      "an operation's function takes (const Target&), (const Target&, const Keys&) or "
                      "(OperationSignature&); wrap any other in a lambda");
        return function(target);
      }
    };
    return detail::define_kernel(name, record, std::move(options), at);
  }
}

}  // namespace heddle
