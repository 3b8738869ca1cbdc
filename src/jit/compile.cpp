// The stages of a compile, in order.

#include "heddle/jit/compile.h"

#include <chrono>
#include <filesystem>
#include <fstream>

#include "runtime/support.h"
#include "src/codegen/assembler.h"
#include "src/codegen/nvptx.h"
#include "src/jit/disk_cache.h"
#include "src/sim/host_code.h"

namespace heddle {

using namespace detail;

namespace {

/// Runs `stage`, and adds its time to `milliseconds`.
template <class Work>
auto timed(double& milliseconds, Work stage) {
  const auto start = std::chrono::steady_clock::now();
  auto result = stage();
  milliseconds += std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return result;
}

/// The cached bytes of `description`, or those that `build` makes. A dump needs the stages run, so it always misses.
template <class Build>
std::string cached(const std::string& description, CompileStats& stats, Build build) {
  const std::string key = jit::cache_key(description);
  std::optional<std::string> bytes = environment("HEDDLE_DUMP_DIR").empty() ? jit::cache_read(key) : std::nullopt;
  stats.cache_hit = bytes.has_value();
  if (bytes) return std::move(*bytes);
  std::string built = build();
  jit::cache_write(key, built);
  return built;
}

/// Writes stages into HEDDLE_DUMP_DIR, if that is set.
class Dump {
 public:
  explicit Dump(const Kernel& kernel) : kernel_(kernel), directory_(environment("HEDDLE_DUMP_DIR")) {
    if (wanted()) (*this)("ir", to_string(kernel));
  }
  bool wanted() const { return !directory_.empty(); }
  void operator()(const char* extension, const std::string& contents) const {
    if (!wanted()) return;
    std::error_code ignored;
    std::filesystem::create_directories(directory_, ignored);
    const std::string path = format("{}/{}-{}.{}", directory_, kernel_.name(), kernel_.hash().substr(0, 8), extension);
    if (!(std::ofstream(path, std::ios::binary) << contents << std::flush))
      fail("cannot write {}; HEDDLE_DUMP_DIR must be a writable folder", path);
  }

 private:
  const Kernel& kernel_;
  std::string directory_;
};

/// setmaxnreg moves registers within what the block started with; asking for more would hang.
void check_register_budgets(const ir::Program& program, const Report& report) {
  int needed = 0;
  for (const ir::Role& role : program.roles) needed += role.registers * role.padded_warps() * 32;
  const int64_t granted = round_up(report.registers, 8) * program.plan.threads;
  if (needed > granted) {
    fail<ResourceError>(program.line,
                        "the roles of '{}' need {} registers, but ptxas starts the block with {} threads x {} = {}",
                        program.name, needed, program.plan.threads, report.registers, granted);
  }
}

Artifact build_artifact(const Kernel& kernel, const std::optional<codegen::Assembler>& assembler,
                        const CompileOptions& options, CompileStats& stats) {
  const Dump dump(kernel);
  Artifact artifact{.name = kernel.name(),
                    .arch = kernel.target().arch,
                    .plan = kernel.plan(),
                    .report = {.shared_bytes = kernel.plan().shared_bytes}};
  const codegen::GpuCode code = timed(
      stats.llvm_ms, [&] { return codegen::generate_ptx(kernel.program(), {options.line_table, dump.wanted()}); });
  dump("ll", code.llvm);
  dump("ptx", code.ptx);
  artifact.is_ptx = !assembler;
  if (!assembler) {
    artifact.code = code.ptx;
    return artifact;
  }
  artifact.code = timed(stats.assemble_ms, [&] {
    return codegen::assemble(*assembler, artifact.name, code.ptx, artifact.arch, options.line_table, artifact.report);
  });
  dump("cubin", artifact.code);
  check_register_budgets(kernel.program(), artifact.report);
  return artifact;
}

Artifact compile_artifact(const Kernel& kernel, const CompileOptions& options, CompileStats& stats) {
  const std::optional<codegen::Assembler> assembler = codegen::find_assembler();
  const std::string description =
      format("gpu {} {} {}", kernel.hash(), options.line_table, assembler ? assembler->identity : "");
  Artifact artifact = Artifact::from_bytes(
      cached(description, stats, [&] { return build_artifact(kernel, assembler, options, stats).to_bytes(); }));
  if (options.warnings_are_errors && !artifact.report.warnings.empty()) {
    fail<ResourceError>(kernel.program().line, "'{}' compiled with warnings, which were asked to be errors:\n{}",
                        artifact.name, join(artifact.report.warnings, "\n"));
  }
  return artifact;
}

Executable compile_simulated(const Kernel& kernel, const Device& device, CompileStats& stats) {
  const std::string object = cached(format("sim {} {}", kernel.hash(), sim::host_identity()), stats, [&] {
    const Dump dump(kernel);
    return timed(stats.llvm_ms, [&] { return sim::generate_host_code(kernel.program()); });
  });
  return sim::load(kernel, object, device);
}

template <class Work>
auto with_stats(const CompileOptions& options, Work work) {
  CompileStats stats;
  auto result = timed(stats.total_ms, [&] { return work(stats); });
  if (options.stats) *options.stats = stats;
  return result;
}

}  // namespace

Artifact compile(const Kernel& kernel, const CompileOptions& options) {
  return with_stats(options, [&](CompileStats& stats) { return compile_artifact(kernel, options, stats); });
}

Executable compile(const Kernel& kernel, const Device& device, const CompileOptions& options) {
  return with_stats(options, [&](CompileStats& stats) {
    return device.is_simulated() ? compile_simulated(kernel, device, stats)
                                 : load(compile_artifact(kernel, options, stats), device);
  });
}

std::string emit(const Kernel& kernel, Stage stage, const CompileOptions& options) {
  if (stage == Stage::ir) return to_string(kernel);
  if (stage == Stage::llvm || stage == Stage::ptx) {
    const codegen::GpuCode code = codegen::generate_ptx(kernel.program(), {options.line_table, stage == Stage::llvm});
    return stage == Stage::llvm ? code.llvm : code.ptx;
  }
  const Artifact artifact = compile(kernel, options);
  if (stage == Stage::artifact) return artifact.to_bytes();
  if (artifact.is_ptx) fail("a cubin needs ptxas, and none was found; install the CUDA toolkit, or set HEDDLE_PTXAS");
  return artifact.code;
}

std::string assembler_description() {
  const std::optional<codegen::Assembler> assembler = codegen::find_assembler();
  return assembler ? format("{} ({})", assembler->path, codegen::assembler_version(*assembler)) : "";
}

}  // namespace heddle
