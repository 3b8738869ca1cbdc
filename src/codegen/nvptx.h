#pragma once

#include <string>

#include "src/ir/program.h"

namespace heddle::codegen {

struct GpuCode {
  /// Empty unless asked for.
  std::string llvm;
  std::string ptx;
};

struct GpuCodeOptions {
  bool line_table = true;
  bool keep_llvm = false;
};

GpuCode generate_ptx(const ir::Program& program, const GpuCodeOptions& options);

}  // namespace heddle::codegen
