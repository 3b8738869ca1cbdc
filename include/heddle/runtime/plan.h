#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "heddle/runtime/dtype.h"

namespace heddle {

/// What a kernel does with a tensor.
enum class Access : uint8_t { in, out, in_out };

/// Everything that the host works out for a launch: argument checks, grid, scratch, tensor maps and the kernel's
/// own parameters. Its expressions are `nodes`, in which operands come before their users.
struct Plan {
  /// The position of an expression in `nodes`.
  using Ref = int32_t;
  static constexpr Ref kNone = -1;
  /// Launches evaluate a plan on the stack, hence these limits.
  static constexpr int kMaxNodes = 1024, kMaxTensorMaps = 16, kMaxKernelParameters = 224;

  /// Artifacts store these numbers: add new ones at the end.
  enum class Op : uint8_t {
    constant,  // `value`
    dim,       // dims[a]
    data,      // the address of argument a
    stride,    // of argument a, dimension b
    scalar,    // the bits of argument a
    sm_count,
    max_clusters,
    scratch,
    zeroed_scratch,
    // The rest work on nodes a, b and c.
    add,
    sub,
    mul,
    div,
    rem,
    min,
    max,
    shl,
    shr,
    bit_and,
    bit_or,
    bit_xor,
    eq,
    ne,
    lt,
    le,
    select,
    convert,
    count
  };

  struct Node {
    Op op = Op::constant;
    DType type = i64;
    int32_t a = kNone, b = kNone, c = kNone;
    int64_t value = 0;
  };

  /// A named extent, read from the first tensor dimension that is declared with it.
  struct Dim {
    std::string name;
    DType type = i32;
    int64_t multiple_of = 1;
    int32_t argument = kNone, axis = 0;
  };

  /// One argument of a launch.
  struct Parameter {
    std::string name;
    DType type;
    bool is_tensor = false;
    Access access = Access::in;
    std::vector<Ref> extents;
    /// `kNone` where any stride will do.
    std::vector<Ref> strides;
    /// The address and every free stride are multiples of this many bytes.
    int32_t alignment = 1;
  };

  /// A condition on the arguments. "{}" in the message stands for the value of `shown`.
  struct Requirement {
    Ref holds = kNone, shown = kNone;
    std::string message;
  };

  /// A TMA descriptor. Dimensions run innermost first, as the driver takes them.
  struct TensorMap {
    struct Axis {
      Ref extent = kNone, stride_bytes = kNone;
      int32_t box = 1;
      /// The argument's dimension that this comes from, for messages.
      int32_t source = 0;
      bool operator==(const Axis&) const = default;
    };
    /// The tensor's name, for messages.
    std::string name;
    DType type;
    Ref address = kNone;
    std::vector<Axis> axes;
    int32_t swizzle = 0, l2_promotion = 128;
    bool stores = false;
    bool operator==(const TensorMap&) const = default;
  };

  std::vector<Node> nodes;
  std::vector<Dim> dims;
  std::vector<Parameter> parameters;
  std::vector<Requirement> requirements;
  /// The kernel receives the tensor maps, then these values.
  std::vector<TensorMap> tensor_maps;
  std::vector<Ref> kernel_parameters;

  /// In blocks.
  std::array<Ref, 3> grid{kNone, kNone, kNone};
  std::array<int32_t, 3> cluster{1, 1, 1};
  int32_t threads = 0, shared_bytes = 0;
  Ref scratch_bytes = kNone, zeroed_scratch_bytes = kNone;
  /// The kernel may start before the one ahead of it in the stream has finished.
  bool dependent_launch = false;

  int cluster_size() const { return cluster[0] * cluster[1] * cluster[2]; }
};

/// An expression of the plan as text, such as "(m * 2)".
std::string to_string(const Plan& plan, Plan::Ref ref);
/// The parameters as text, such as "(in a: bf16[m, k], scale: f32)".
std::string signature(const Plan& plan);

}  // namespace heddle
