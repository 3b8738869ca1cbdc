#pragma once

// The level beneath the typed wrappers: any entry of the instruction table, and PTX of the user's own.

#include <functional>
#include <string>
#include <vector>

#include "heddle/dsl/variable.h"
#include "heddle/dsl/view.h"

namespace heddle {

/// One of the numbers that pick an instruction from its family.
struct Attribute {
  int64_t number;
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  Attribute(T value) : number(static_cast<int64_t>(value)) {}
  Attribute(DType type) : number(type.code) {}
};

struct InstructionOptions {
  /// Threads where this is false skip it, and get `otherwise` as its results.
  Operand when = true;
  std::vector<Operand> otherwise;
  /// The variables that it names.
  std::vector<Registers> registers;
  /// The `View::buffer` that it means to touch, so that the simulator can tell if it strays.
  int buffer = -1;
};

/// Records an instruction of the table, and returns its results. The entry says who must call it.
std::vector<Value> instruction(const std::string& family, const std::vector<Attribute>& attributes,
                               const std::vector<Operand>& operands, const InstructionOptions& options = {},
                               SourceLine at = {});

struct PtxOptions {
  /// The results depend on the operands alone, so it may be merged, moved or dropped.
  bool pure = false;
  /// What the simulator does in its place, from the operands' bits to the results'. Without one, a simulated run
  /// that reaches it stops with a finding.
  std::function<std::vector<uint64_t>(const std::vector<uint64_t>&)> model;
  /// Ten times the least PTX version that has it.
  int ptx_version = 70;
};

/// Records PTX as it stands. `$0`, `$1`... name the results and then the operands, each in a register of its type:
/// a predicate for a bool, and otherwise 16, 32 or 64 bits.
std::vector<Value> inline_ptx(const std::string& ptx, const std::vector<DType>& results,
                              const std::vector<Operand>& operands, const PtxOptions& options = {}, SourceLine at = {});

/// A TMA descriptor, which each launch fills in on the host. Dimensions run outermost first.
struct TensorMap {
  struct Dimension {
    Operand extent = 1, stride_bytes = 0;
    int box = 1;
    /// Its number in the tensor's declaration, for messages.
    int source = 0;
  };
  std::string name;
  DType type;
  Operand address = 0;
  std::vector<Dimension> dimensions;
  int swizzle = 0;
  /// L2 fetches this many bytes around each access: 0, 64, 128 or 256.
  int l2_promotion = 128;
  bool stores = false;
};

/// The address of a descriptor, for the table's copy instructions. Equal descriptors are one.
Value tensor_map(const TensorMap& map, SourceLine at = {});

}  // namespace heddle
