#pragma once

#include <string>
#include <vector>

#include "heddle/runtime/artifact.h"
#include "src/ir/program.h"

namespace heddle::codegen {

struct GpuCode {
  /// Empty unless asked for.
  std::string llvm;
  std::string ptx;
  std::vector<detail::Watch> watches;
};

struct GpuCodeOptions {
  bool line_table = true;
  bool keep_llvm = false;
  /// 0 for no watchdog.
  int watchdog_ms = 0;
};

GpuCode generate_ptx(const ir::Program& program, const GpuCodeOptions& options);

}  // namespace heddle::codegen
