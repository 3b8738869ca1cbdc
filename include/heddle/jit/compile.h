#pragma once

#include <string>

#include "heddle/ir/kernel.h"
#include "heddle/runtime/executable.h"

namespace heddle {

/// Where the time of one `compile` went.
struct CompileStats {
  bool cache_hit = false;
  double llvm_ms = 0, assemble_ms = 0, total_ms = 0;
};

struct CompileOptions {
  /// Lets profilers and sanitizers show the C++ line of each instruction. It does not change the code.
  bool line_table = true;
  /// Throw if the report has warnings: spills, serialised wgmma, an ignored register budget.
  bool warnings_are_errors = false;
  /// Filled in, if given.
  CompileStats* stats = nullptr;
};

/// Compiles for a GPU of the kernel's target, through the cache. It needs no GPU.
Artifact compile(const Kernel& kernel, const CompileOptions& options = {});
/// Compiles for `device`, through the cache, and loads the kernel there.
Executable compile(const Kernel& kernel, const Device& device, const CompileOptions& options = {});

/// The forms that a kernel takes on its way to a GPU.
enum class Stage : uint8_t { ir, llvm, ptx, cubin, artifact };
/// The text or the bytes of a stage.
std::string emit(const Kernel& kernel, Stage stage, const CompileOptions& options = {});

/// The ptxas that `compile` would run, with its version; empty if the driver would assemble.
std::string assembler_description();

/// "cuda", "cuda:N" or "sim". With no name, the device that HEDDLE_DEVICE names; without that, GPU 0 if there is one,
/// and otherwise the simulator.
Device open_device(const std::string& name = {});

}  // namespace heddle
