#pragma once

// The inside of a `Plan`. It is no part of the API, and may change in any release.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "heddle/runtime/dtype.h"

namespace heddle::detail {

/// What the host works out for a launch. The expressions are `nodes`, in which operands come before their users.
struct PlanCode {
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
    // These work on nodes a, b and c.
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
    // These ask about the peers of argument a.
    device_id,
    device_count,
    peer_offset,  // the bytes from this device's copy to that of the device in node b
    multicast_offset,
    count
  };

  struct Node {
    Op op = Op::constant;
    DType type = i64;
    int32_t a = kNone, b = kNone, c = kNone;
    int64_t value = 0;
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
  std::vector<Requirement> requirements;
  /// The kernel receives the tensor maps, then these values.
  std::vector<TensorMap> tensor_maps;
  std::vector<Ref> kernel_parameters;
  /// In blocks.
  std::array<Ref, 3> grid{kNone, kNone, kNone};
  Ref scratch_bytes = kNone, zeroed_scratch_bytes = kNone;
};

}  // namespace heddle::detail
