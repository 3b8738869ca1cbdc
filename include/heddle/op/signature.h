#pragma once

// The language in which an operation is defined. A definition is a function that first declares its keys, dims and
// arguments, and then says what to launch. Heddle runs it once for the signature, and again for each kind of call that
// it has not met, so it must depend on nothing but its `OperationSignature`.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "heddle/ir/kernel.h"
#include "heddle/op/expression.h"
#include "heddle/op/keys.h"

namespace heddle {

struct Operation;

namespace detail {

/// How a kernel is recorded. Equal recipes record the same kernel for the same target.
class Recipe {
 public:
  Recipe() = default;
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;
  virtual ~Recipe() = default;
  virtual Kernel record(const Target& target) const = 0;
  virtual bool equals(const Recipe& other) const = 0;
};

template <class... Parameters>
class RecipeOf final : public Recipe {
 public:
  using Function = Kernel (*)(const Target&, Parameters...);
  using Values = std::tuple<std::decay_t<Parameters>...>;
  RecipeOf(Function function, Values values) : function_(function), values_(std::move(values)) {}

  Kernel record(const Target& target) const override {
    return std::apply([&](const auto&... values) { return function_(target, values...); }, values_);
  }
  bool equals(const Recipe& other) const override {
    const auto* same = dynamic_cast<const RecipeOf*>(&other);
    return same && same->function_ == function_ && same->values_ == values_;
  }

 private:
  Function function_;
  Values values_;
};

}  // namespace detail

/// A kernel to launch: one that is recorded already, or `{function, arguments...}`, which stands for
/// `function(target, arguments...)`. The second form is recorded only when it is first launched, and only once for
/// arguments that compare equal.
class KernelRecipe {
 public:
  KernelRecipe(Kernel kernel) : kernel_(std::move(kernel)) {}
  template <class... Parameters>
    requires(std::equality_comparable<std::decay_t<Parameters>> && ...)
  KernelRecipe(Kernel (*function)(const Target&, Parameters...), std::decay_t<Parameters>... arguments)
      : recipe_(std::make_shared<detail::RecipeOf<Parameters...>>(function, std::tuple(std::move(arguments)...))) {}

 private:
  friend class detail::Tracer;

  std::optional<Kernel> kernel_;
  std::shared_ptr<const detail::Recipe> recipe_;
};

/// One argument of a launch.
class LaunchOperand {
 public:
  LaunchOperand(TensorExpr tensor) : value_(std::move(tensor)) {}
  LaunchOperand(ScalarExpr scalar) : value_(scalar) {}
  LaunchOperand(SizeExpr integer) : value_(std::move(integer)) {}
  template <std::integral T>
  LaunchOperand(T integer) : value_(SizeExpr(integer)) {}
  LaunchOperand(double real) : value_(std::in_place_type<double>, real) {}

 private:
  friend class detail::Tracer;
  std::variant<TensorExpr, ScalarExpr, SizeExpr, double> value_;
};

/// The arguments of an operation, outputs included, by their names.
using NamedOperands = std::map<std::string, LaunchOperand>;

struct KeyOptions {
  std::string help;
  /// The input whose type gives the key its value, where a call has that input.
  std::string type_of;
  /// Any other way for the inputs to give it a value; empty text for none. It may look at their types and ranks alone.
  std::function<std::string(const Tensors& inputs)> infer;
  /// If not empty, the only values that a `text_key` may have.
  std::vector<std::string> choices;
};

struct OperationDimOptions {
  /// The size that the launcher uses when it is given none: a number, or the name of an earlier dim.
  std::string fallback = "256";
  std::string help;
  int64_t multiple_of = 1;
  /// It stands for any number of leading dimensions, which fold into one, as they do in `torch.nn.functional`. It must
  /// come first in each tensor that has it, and an operation has at most one.
  bool leading = false;
};

struct ArgumentOptions {
  /// Ends the message about a tensor that does not fit. "{}" stands for the number of elements that it should have.
  std::string hint;
  /// A tensor that is written may overlap no other argument, but it may be exactly one of the earlier ones named here.
  std::vector<std::string> in_place_of;
  /// Each device of a team has a copy.
  bool symmetric = false;
};

struct ScalarOptions {
  /// Its default, as text. Python takes a scalar that has one by name alone, and any other by position too.
  std::string fallback;
  std::string help;
  std::optional<double> least;
};

struct TemporaryOptions {
  /// Each call sets it to zeros first. Otherwise it has no defined contents.
  bool zeroed = false;
};

/// Picks a config for each size, as a cost model does. A config is any text of one line.
struct Chooser {
  std::function<std::string(const Shape& sizes)> best;
  /// A config's time, in any unit, or infinity if it cannot serve these sizes. One that serves two sets of sizes must
  /// serve all between them. With it, a bundle covers a range with few kernels, and a frozen cache ranks those it has.
  std::function<double(const std::string& config, const Shape& sizes)> cost;
  /// Optional: the configs that `tune` times.
  std::function<std::vector<std::string>(const Shape& sizes)> candidates;
  /// If not 0, the last size changes from call to call, as a server's count of tokens does. From 1 up to this, calls
  /// then share at most 15 configs, as a bundle's do, and a size that is new costs the host no more than one that is
  /// not.
  int64_t last_varies_up_to = 0;
  /// Optional: all that the times depend on, besides the sizes. Calls of one kind share their tunings. By default, it
  /// is the keys and the guards so far.
  std::string kind;
};

/// A chooser with no model: it takes the first config, until `tune` finds another faster. Each must serve all sizes.
Chooser one_of(const std::vector<std::string>& configs, SourceLine at = {});

/// What a definition works through. A call passes the tensors and scalars in the order of their declaration.
class OperationSignature {
 public:
  explicit OperationSignature(detail::Tracer& tracer) : tracer_(tracer) {}

  const Target& target() const;
  /// The device's SMs, or the launch's cap on them.
  SizeExpr sm_count() const;

  /// An option. It is a plain value, so each choice of it runs the definition again.
  DType type_key(const std::string& name, DType fallback, const KeyOptions& options = {}, SourceLine at = {});
  int64_t count_key(const std::string& name, int64_t fallback, const KeyOptions& options = {}, SourceLine at = {});
  bool flag_key(const std::string& name, bool fallback, const KeyOptions& options = {}, SourceLine at = {});
  std::string text_key(const std::string& name, const std::string& fallback, const KeyOptions& options = {},
                       SourceLine at = {});

  /// An extent that each call reads from its tensors. To the launcher and to bundles it is a key too.
  SizeExpr dim(const std::string& name, const OperationDimOptions& options = {}, SourceLine at = {});
  /// A dim that is there only if its key is set to other than "none", or if `implied` says so of a call's inputs.
  std::optional<SizeExpr> optional_dim(const std::string& name, const OperationDimOptions& options,
                                       const std::function<bool(const Tensors& inputs)>& implied, SourceLine at = {});

  TensorExpr input(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                   const ArgumentOptions& options = {}, SourceLine at = {});
  TensorExpr output(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                    const ArgumentOptions& options = {}, SourceLine at = {});
  TensorExpr in_out(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                    const ArgumentOptions& options = {}, SourceLine at = {});
  ScalarExpr scalar(const std::string& name, DType type, const ScalarOptions& options = {}, SourceLine at = {});
  /// Declares, in its place, an input or an output that these keys leave out and others would not.
  void omit(const std::string& name, Access access = Access::in);

  /// Dense device memory that lasts for one call, and that its launches share. It is stream-ordered, or part of
  /// `LaunchOptions::scratch`, so a graph can capture the call.
  TensorExpr temporary(DType type, const std::vector<SizeExpr>& extents, const TemporaryOptions& options = {},
                       SourceLine at = {});

  /// Refuses any call for which the condition is false. "{}" in the message stands for `shown`.
  void require(const SizeExpr& condition, const std::string& message, const SizeExpr& shown = 0, SourceLine at = {});
  /// Runs one of two bodies, by a guard on the call's arguments.
  void when(const SizeExpr& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {},
            SourceLine at = {});
  /// Runs `body` only when there is a call to plan, and not for the signature. It may use `value` and `choose`, as may
  /// the bodies of `when`.
  void on_call(const std::function<void()>& body);
  /// The call's value, under a guard. Each value makes a variant, so a bundle's ranges may give at most 256 of them.
  int64_t value(const SizeExpr& expression, SourceLine at = {});
  /// The config for the call's sizes, under a guard.
  std::string choose(const std::vector<SizeExpr>& sizes, const Chooser& chooser, SourceLine at = {});

  /// Adds a launch, with its arguments in the order of the kernel's signature.
  void launch(const KernelRecipe& kernel, const std::vector<LaunchOperand>& arguments, SourceLine at = {});
  template <class... Args>
    requires(std::convertible_to<Args, LaunchOperand> && ...)
  void launch(const KernelRecipe& kernel, const Args&... arguments) {
    launch(kernel, std::vector<LaunchOperand>{LaunchOperand(arguments)...}, {"", 0});
  }
  /// Adds the launches of another definition, such as the library's `gemm`, with its guards and temporaries. Leading
  /// dimensions do not fold here, and nothing checks that the operands do not overlap.
  void call(const Operation& operation, const NamedOperands& operands, const Keys& keys = {}, SourceLine at = {});

 private:
  detail::Tracer& tracer_;
};

}  // namespace heddle
