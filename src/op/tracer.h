#pragma once

// Running a definition. One kind of run collects its declarations; the other follows one call down its guards.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/op/operation.h"
#include "runtime/operation_call.h"
#include "src/op/expression.h"
#include "src/op/kernel_table.h"

namespace heddle::detail {

/// What the launcher passes for a scalar that has no default.
inline constexpr const char* kUsualScalar = "1";

/// What `define` was given.
struct Source {
  std::string name;
  /// One of the two is set.
  DefinitionBody body;
  KernelFunction record;
  OperationOptions options;
  SourceLine at;
  KernelTable kernels;
};

/// What a definition declares, for some keys.
struct Declaration {
  OperationPlan plan;
  std::vector<Operation::Key> keys;
  std::vector<std::string> inputs, outputs;
  /// The options that the inputs settled.
  Keys implied;
  /// For an exported kernel: itself, the keys that it was recorded with, and the dims that it read among them.
  std::optional<Kernel> kernel;
  Keys kernel_keys;
  std::vector<int32_t> dims_read;
};

/// A point at which a call's values decided how the definition went on.
struct Guard {
  enum class Kind : uint8_t { value, choice, requirement };
  Kind kind = Kind::value;
  SourceLine at{"", 0};
  /// How many of the path's nodes and launches there were by then.
  size_t node_count = 0, launch_count = 0;
  std::vector<Plan::Ref> tested;
  Shape values;
  /// A choice's config, or a requirement's message.
  std::string text;
  Plan::Ref shown = Plan::kNone;
  /// The values of the last tested expression that go the same way, if that is known of more than its own.
  std::optional<SizeRange> last_sizes;
};

/// One call's way through a definition.
struct Path {
  std::vector<Plan::Node> nodes;
  std::vector<Guard> guards;
  /// Its nodes are those after the last guard. Launch i has kernel i.
  Variant variant;
  std::vector<std::shared_ptr<KernelSlot>> kernels;

  /// The guard as a fork, with no branches yet, on the first of the expressions that it tests.
  Decision decision(size_t guard) const;
};

struct Steering {
  /// Gives the config of the choice that is the last guard of `path`. By default, the chooser's best.
  std::function<std::string(Path& path, const Chooser& chooser)> pick;
  /// The run ends once it has met the guard at this position, even a requirement that fails.
  size_t last_guard = SIZE_MAX;
};

/// `given` may spell keys' names in any letter case; those of `known` count.
Declaration declare(Source& source, const Target& target, const Keys& given, const Tensors& inputs,
                    const Declaration* known);
Path trace(Source& source, const Target& target, const Declaration& declared, OperationCall& call,
           const Steering& steering = {});

/// The state of one run, behind `OperationSignature`.
class Tracer {
 public:
  /// To declare.
  Tracer(Source& source, const Target& target, const Keys& given, const Tensors& inputs, Declaration& result);
  /// To follow a call.
  Tracer(Source& source, const Target& target, const Declaration& declared, OperationCall& call,
         const Steering& steering, Path& result);

  void run();

  const Target& target() const { return target_; }
  /// The key's text. `canonical` checks it, and gives its usual spelling.
  std::string key(const std::string& name, const std::string& fallback, const KeyOptions& options,
                  const std::function<std::string(const Keys&)>& canonical, SourceLine at);
  SizeExpr dim(const std::string& name, const OperationDimOptions& options, SourceLine at);
  std::optional<SizeExpr> optional_dim(const std::string& name, const OperationDimOptions& options,
                                       const std::function<bool(const Tensors&)>& implied, SourceLine at);
  TensorExpr tensor(const std::string& name, DType type, Access access, const std::vector<SizeExpr>& extents,
                    const ArgumentOptions& options, SourceLine at);
  ScalarExpr scalar(const std::string& name, DType type, const ScalarOptions& options, SourceLine at);
  void omit(const std::string& name, Access access);
  TensorExpr temporary(DType type, const std::vector<SizeExpr>& extents, const TemporaryOptions& options,
                       SourceLine at);

  void on_call(const std::function<void()>& body);
  void require(const SizeExpr& condition, const std::string& message, const SizeExpr& shown, SourceLine at);
  int64_t value(const SizeExpr& expression, SourceLine at);
  std::string choose(const std::vector<SizeExpr>& sizes, const Chooser& chooser, SourceLine at);
  void launch(const KernelRecipe& kernel, const std::vector<LaunchOperand>& operands, SourceLine at);
  void call(const Operation& operation, const NamedOperands& operands, const Keys& keys, SourceLine at);

 private:
  /// An operation whose definition is running inside this one's.
  struct Callee {
    const OperationPlan* plan;
    const NamedOperands* operands;
    SourceLine at;
  };
  SizeExpr callee_dim(const std::string& name);
  TensorExpr callee_tensor(const std::string& name, const std::vector<SizeExpr>& extents);
  ScalarExpr callee_scalar(const std::string& name, DType type);

  void declare_name(const std::string& name, std::vector<std::string>& taken, SourceLine at);
  int32_t next_parameter(const std::string& name, SourceLine at);
  void finish_declaration();
  void launch_exported_kernel();

  Guard& add_guard(Guard::Kind kind, const std::vector<SizeExpr>& tested, SourceLine at);
  void stop_if_asked() const;
  Plan::Ref evaluated(const SizeExpr& expression, SourceLine at);
  StoredOperand pass(const TensorExpr& tensor, SourceLine at);
  StoredOperand pass(const ScalarExpr& scalar, SourceLine at);

  Source& source_;
  const Target& target_;
  const uint64_t run_;
  const Declaration& declared_;
  NodeList nodes_;
  int32_t dim_count_ = 0, parameter_count_ = 0, call_depth_ = 0;

  // While declaring.
  Declaration* declaring_ = nullptr;
  const Keys* given_ = nullptr;
  const Tensors* inputs_ = nullptr;
  /// A key may have the name of a tensor, as where it gives that one's type. A scalar is both.
  std::vector<std::string> key_names_, argument_names_;

  // While following a call.
  OperationCall* call_ = nullptr;
  const Steering* steering_ = nullptr;
  Path* path_ = nullptr;
  std::vector<Callee> callees_;
  std::map<std::shared_ptr<const TensorSource>, int32_t> temporaries_;
};

/// Applies a size or a scalar that is among the given keys: as the dim's range, or as the scalar's default.
void apply_given_size(OperationPlan& plan, int32_t dim, const Keys& given);
void apply_scalar_default(OperationPlan& plan, int32_t parameter, const Keys& keys);

/// The declaration of an exported kernel, from its signature.
Declaration declare_kernel(const Source& source, const Target& target, const Keys& given, const Tensors& inputs,
                           const Declaration* known);

}  // namespace heddle::detail
