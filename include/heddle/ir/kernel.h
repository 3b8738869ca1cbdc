#pragma once

#include <memory>
#include <string>

#include "heddle/runtime/plan.h"
#include "heddle/runtime/target.h"

namespace heddle {

namespace ir {
struct Program;
}

/// A recorded and verified kernel, ready for `compile`. It is immutable, and copies share it.
class Kernel {
 public:
  /// Verifies `program`. Kernels come from `record`.
  explicit Kernel(ir::Program program);

  const std::string& name() const;
  const Target& target() const;
  /// The signature, and all else that a launch works out.
  const Plan& plan() const;
  /// 64 hex digits that depend on the recorded code and its source lines alone.
  std::string hash() const;
  const ir::Program& program() const { return *program_; }

 private:
  std::shared_ptr<const ir::Program> program_;
};

/// The IR as text.
std::string to_string(const Kernel& kernel);

}  // namespace heddle
