#pragma once

// The guarded variants of an operation: a decision tree over its arguments, whose leaves are lists of launches.
// Expressions are the nodes of a launch plan, all in i64. Each decision adds its own to those of the decisions above
// it, so a `Ref` is a position along the path from the root, and a branch that is not taken costs nothing.

#include <string>
#include <vector>

#include "heddle/runtime/operation_plan.h"

namespace heddle::detail {

/// A call works on the stack, hence these limits: on the arguments, and on the tensors that are folded or viewed.
inline constexpr int kMaxArguments = Plan::kMaxKernelParameters, kMaxViews = 32;
inline constexpr int64_t kTemporaryAlignment = 256;

/// One argument of a launch.
struct StoredOperand {
  /// Bundles store these numbers: add new ones at the end.
  enum class Kind : uint8_t {
    argument,        // the operation's argument `index`, as it is
    argument_view,   // a view of that
    temporary_view,  // a view of the temporary `index`
    integer,         // the expression `index`
    real,
    count
  };
  Kind kind = Kind::argument;
  int32_t index = 0;
  double real = 0;
  /// For a view.
  DType type;
  Plan::Ref offset_bytes = Plan::kNone;
  std::vector<Plan::Ref> extents, strides;
};

struct Launch {
  /// A position in the list of kernels that goes with the variant.
  int32_t kernel = 0;
  std::vector<StoredOperand> arguments;
};

/// Dense memory that lasts for one call.
struct Temporary {
  std::string name;
  DType type;
  std::vector<Plan::Ref> extents;
  bool zeroed = false;
};

/// What a call does once its guards have held.
struct Variant {
  std::vector<Plan::Node> nodes;
  std::vector<Temporary> temporaries;
  std::vector<Launch> launches;
};

/// A fork in the tree, or a leaf.
struct Decision {
  struct Branch {
    SizeRange values;
    /// A later decision.
    int32_t next = 0;
  };

  std::vector<Plan::Node> nodes;
  /// `Plan::kNone` in a leaf, which has a `variant` instead.
  Plan::Ref tested = Plan::kNone;
  int32_t variant = 0;
  /// In ascending order, and apart.
  std::vector<Branch> branches;
  /// If not empty, a value that takes no branch is the caller's mistake. "{}" stands for the value of `shown`.
  std::string refusal;
  Plan::Ref shown = Plan::kNone;
};

/// The root comes first.
using Decisions = std::vector<Decision>;

/// All that a bundle has for one architecture.
struct BundleCode {
  Arch arch = Arch::sm_90a;
  Decisions decisions;
  std::vector<Variant> variants;
  std::vector<Artifact> kernels;
};

struct BundleContents {
  OperationPlan plan;
  std::vector<BundleCode> codes;
};

/// The signature of one kernel as that of an operation.
OperationPlan plan_of_kernel(const std::string& name, const Plan& kernel);
/// Sets which tensor each dim is read from: an input if one has it, since a caller may leave the outputs to be made.
void choose_dim_sources(Plan& signature);

/// Throws unless every reference, count and code is in range, so that calls need not check them.
void validate(const BundleContents& bundle);

}  // namespace heddle::detail
