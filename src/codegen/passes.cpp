#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>

#include <mutex>

#include "runtime/support.h"
#include "src/codegen/lowering.h"

namespace heddle::codegen {

namespace {

/// Two of NVPTX's passes over integer arithmetic take more than quadratic time on long chains of it.
struct SkipSlowPasses final : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*unit*/) const override {
    return pass != "slsr" && pass != "nary-reassociate";
  }
};

}  // namespace

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
}

void simplify(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder registry(&machine);
  registry.registerModuleAnalyses(modules);
  registry.registerFunctionAnalyses(functions);
  registry.crossRegisterProxies(loops, functions, call_graph, modules);

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::SimplifyCFGPass());
  llvm::ModulePassManager all;
  all.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(passes)));
  all.run(module, modules);
}

std::string generate(llvm::Module& module, llvm::TargetMachine& machine, bool as_text) {
  // Without a handler of our own, LLVM would end the process on an error.
  std::string errors;
  module.getContext().setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo* report, void* text) {
        if (report->getSeverity() != llvm::DS_Error) return;
        llvm::raw_string_ostream out(*static_cast<std::string*>(text));
        llvm::DiagnosticPrinterRawOStream printer(out);
        report->print(printer);
      },
      &errors);
  static auto* const gate = new SkipSlowPasses;
  module.getContext().setOptPassGate(*gate);
  llvm::SmallString<0> code;
  {
    llvm::raw_svector_ostream out(code);
    llvm::legacy::PassManager passes;
    const auto kind = as_text ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
    detail::ensure(!machine.addPassesToEmitFile(passes, out, nullptr, kind),
                   "LLVM cannot generate code for this target");
    passes.run(module);
  }
  module.getContext().setDiagnosticHandlerCallBack(nullptr);
  if (!errors.empty()) throw InternalError("LLVM refused the kernel: " + errors);
  return std::string(code);
}

}  // namespace heddle::codegen
