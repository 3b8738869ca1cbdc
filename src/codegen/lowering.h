#pragma once

// IR to LLVM IR: the arithmetic and control flow that the GPU and the simulator share.

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <unordered_map>
#include <vector>

#include "src/ir/program.h"

namespace llvm {
class TargetMachine;
}

#pragma GCC visibility push(hidden)
namespace heddle::codegen {

/// Registers LLVM's NVPTX and host targets, once.
void initialize_llvm();
/// Runs the few passes that matter; ptxas does the rest, and gains nothing from more.
void simplify(llvm::Module& module, llvm::TargetMachine& machine);
/// Assembly text or an object file.
std::string generate(llvm::Module& module, llvm::TargetMachine& machine, bool as_text);

/// Floats narrower than f32 become integers, which only instructions look into. Variables become SSA values as they
/// are met: regions are structured, so each knows the phis that it needs.
class Lowering {
 public:
  Lowering(const ir::Program& program, llvm::Module& module);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  virtual ~Lowering() = default;

 protected:
  /// Fills `function` from the builder's position on.
  void lower_body();
  llvm::Type* type_of(DType type);

  /// The value of a `parameter`, `tensor_map` or `shared_base`.
  virtual llvm::Value* leaf(const ir::Op& op) = 0;
  /// Emits an instruction, updates the variables that it writes, and returns its results.
  virtual std::vector<llvm::Value*> instruction(ir::Id id) = 0;
  /// Lowers a `declare`, `get` or `set`.
  virtual llvm::Value* variable(ir::Id id);
  virtual void before_op(ir::Id /*id*/) {}
  virtual void before_division(ir::Id /*id*/, llvm::Value* /*divisor_is_zero*/) {}
  /// Comes before the jump back to the top of the loop that `id` opened.
  virtual void before_repeat(ir::Id /*id*/) {}

  const ir::Program& program_;
  llvm::Module& module_;
  llvm::LLVMContext& context_;
  llvm::IRBuilder<> builder_;
  std::vector<llvm::Value*> values_;
  /// The present value of each variable, by its `declare`.
  std::unordered_map<ir::Id, std::vector<llvm::Value*>> variables_;

 private:
  using Snapshot = std::vector<llvm::Value*>;
  struct Region {
    ir::Id opener;
    /// A branch's other arm, or a loop's top.
    llvm::BasicBlock* other;
    llvm::BasicBlock* after;
    /// A branch: the changed variables as its other arm leaves them. A loop: their phis, and their values at its exit.
    Snapshot saved, at_exit;
    llvm::BasicBlock* saved_from = nullptr;
  };

  void find_changed_variables();
  std::vector<llvm::Value**> changed_in(ir::Id opener);
  Snapshot snapshot(ir::Id opener);
  void restore(ir::Id opener, const Snapshot& values);
  llvm::BasicBlock* new_block(const char* name);
  void continue_in(llvm::BasicBlock* block);
  llvm::Value* lower(ir::Id id);
  void open_branch(ir::Id id);
  void switch_arm();
  void close_branch(const Region& region);
  llvm::Value* open_loop(ir::Id id);
  void leave_unless(llvm::Value* condition);
  void close_loop(const Region& region);

  llvm::Value* compute(ir::Id id);
  llvm::Value* float_arithmetic(const ir::Op& op, llvm::Value* a, llvm::Value* b);
  llvm::Value* integer_arithmetic(ir::Id id, llvm::Value* a, llvm::Value* b);
  llvm::Value* convert(llvm::Value* value, DType from, DType to);

  std::vector<Region> regions_;
  /// For each region, the arrays declared outside it and written inside.
  std::unordered_map<ir::Id, std::vector<ir::Id>> changed_;
  std::unordered_map<ir::Id, std::vector<llvm::Value*>> results_;
};

}  // namespace heddle::codegen
#pragma GCC visibility pop
