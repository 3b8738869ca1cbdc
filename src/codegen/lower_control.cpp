// Regions and variables.

#include <algorithm>

#include "src/codegen/lowering.h"

namespace heddle::codegen {

using ir::Id;
using ir::Opcode;

Lowering::Lowering(const ir::Program& program, llvm::Module& module)
    : program_(program),
      module_(module),
      context_(module.getContext()),
      builder_(context_),
      values_(program.ops.size()) {}

void Lowering::lower_body() {
  find_changed_variables();
  for (Id id = 0; id < program_.ops.size(); ++id) {
    before_op(id);
    values_[id] = lower(id);
  }
  builder_.CreateRetVoid();
}

void Lowering::find_changed_variables() {
  std::vector<Id> open;
  for (Id id = 0; id < program_.ops.size(); ++id) {
    const ir::Op& op = program_.ops[id];
    if (ir::opens_region(op.opcode)) open.push_back(id);
    if (op.opcode == Opcode::end) open.pop_back();
    if (op.opcode == Opcode::get) continue;
    for (const ir::RegisterSpan& span : op.registers) {
      for (auto opener = open.rbegin(); opener != open.rend() && *opener > span.array; ++opener) {
        std::vector<Id>& arrays = changed_[*opener];
        if (std::ranges::find(arrays, span.array) != arrays.end()) break;
        arrays.push_back(span.array);
      }
    }
  }
}

std::vector<llvm::Value**> Lowering::changed_in(Id opener) {
  std::vector<llvm::Value**> places;
  for (const Id array : changed_[opener]) {
    for (llvm::Value*& place : variables_[array]) places.push_back(&place);
  }
  return places;
}

Lowering::Snapshot Lowering::snapshot(Id opener) {
  Snapshot values;
  for (llvm::Value** place : changed_in(opener)) values.push_back(*place);
  return values;
}

void Lowering::restore(Id opener, const Snapshot& values) {
  size_t index = 0;
  for (llvm::Value** place : changed_in(opener)) *place = values[index++];
}

llvm::BasicBlock* Lowering::new_block(const char* name) {
  return llvm::BasicBlock::Create(context_, name, builder_.GetInsertBlock()->getParent());
}

void Lowering::continue_in(llvm::BasicBlock* block) {
  block->moveAfter(builder_.GetInsertBlock());
  builder_.SetInsertPoint(block);
}

llvm::Value* Lowering::lower(Id id) {
  const ir::Op& op = program_.ops[id];
  switch (op.opcode) {
    case Opcode::parameter:
    case Opcode::tensor_map:
    case Opcode::shared_base: return leaf(op);
    case Opcode::declare:
    case Opcode::get:
    case Opcode::set: return variable(id);
    case Opcode::instruction: {
      const std::vector<llvm::Value*>& results = results_[id] = instruction(id);
      return results.empty() ? nullptr : results[0];
    }
    case Opcode::result: return results_[op.operands[0]][op.number];
    case Opcode::for_:
    case Opcode::loop: return open_loop(id);
    case Opcode::if_: open_branch(id); break;
    case Opcode::else_: switch_arm(); break;
    case Opcode::while_: leave_unless(values_[op.operands[0]]); break;
    case Opcode::end:
      program_.ops[regions_.back().opener].opcode == Opcode::if_ ? close_branch(regions_.back())
                                                                 : close_loop(regions_.back());
      regions_.pop_back();
      break;
    default: return compute(id);
  }
  return nullptr;
}

llvm::Value* Lowering::variable(Id id) {
  const ir::Op& op = program_.ops[id];
  const ir::RegisterSpan span = op.opcode == Opcode::declare ? ir::RegisterSpan{id} : op.registers[0];
  std::vector<llvm::Value*>& array = variables_[span.array];
  if (op.opcode == Opcode::get) return array[span.first];
  if (op.opcode == Opcode::declare) array.resize(op.operands.size());
  std::ranges::transform(op.operands, array.begin() + span.first, [&](Id operand) { return values_[operand]; });
  return nullptr;
}

void Lowering::open_branch(Id id) {
  llvm::BasicBlock* then = new_block("then");
  llvm::BasicBlock* other = new_block("else");
  builder_.CreateCondBr(values_[program_.ops[id].operands[0]], then, other);
  regions_.push_back({.opener = id, .other = other, .after = new_block("after"), .saved = snapshot(id)});
  continue_in(then);
}

void Lowering::switch_arm() {
  Region& region = regions_.back();
  Snapshot first_arm = snapshot(region.opener);
  restore(region.opener, region.saved);
  region.saved = std::move(first_arm);
  region.saved_from = builder_.GetInsertBlock();
  builder_.CreateBr(region.after);
  continue_in(region.other);
}

void Lowering::close_branch(const Region& region) {
  if (!region.saved_from) switch_arm();
  llvm::BasicBlock* last = builder_.GetInsertBlock();
  builder_.CreateBr(region.after);
  continue_in(region.after);
  size_t index = 0;
  for (llvm::Value** place : changed_in(region.opener)) {
    llvm::Value* first = region.saved[index++];
    if (first == *place) continue;
    llvm::PHINode* merged = builder_.CreatePHI(first->getType(), 2);
    merged->addIncoming(first, region.saved_from);
    merged->addIncoming(*place, last);
    *place = merged;
  }
}

llvm::Value* Lowering::open_loop(Id id) {
  const ir::Op& op = program_.ops[id];
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  llvm::BasicBlock* top = new_block("loop");
  builder_.CreateBr(top);
  continue_in(top);
  const auto carried = [&](llvm::Value* first) {
    llvm::PHINode* phi = builder_.CreatePHI(first->getType(), 2);
    phi->addIncoming(first, before);
    return phi;
  };
  for (llvm::Value** place : changed_in(id)) *place = carried(*place);
  regions_.push_back({.opener = id, .other = top, .after = new_block("after"), .saved = snapshot(id)});
  if (op.opcode == Opcode::loop) return nullptr;
  llvm::Value* counter = carried(values_[op.operands[0]]);
  llvm::Value* end = values_[op.operands[1]];
  leave_unless(op.type.is_signed() ? builder_.CreateICmpSLT(counter, end) : builder_.CreateICmpULT(counter, end));
  return counter;
}

void Lowering::leave_unless(llvm::Value* condition) {
  Region& region = regions_.back();
  llvm::BasicBlock* body = new_block("body");
  builder_.CreateCondBr(condition, body, region.after);
  region.at_exit = snapshot(region.opener);
  continue_in(body);
}

void Lowering::close_loop(const Region& region) {
  const ir::Op& op = program_.ops[region.opener];
  before_repeat(region.opener);
  llvm::BasicBlock* last = builder_.GetInsertBlock();
  if (op.opcode == Opcode::for_) {
    llvm::Value* counter = values_[region.opener];
    llvm::Value* end = values_[op.operands[1]];
    llvm::Value* step = values_[op.operands[2]];
    const auto* fixed = llvm::dyn_cast<llvm::ConstantInt>(step);
    // The last step stops at the end, so that it cannot wrap around.
    if (!fixed || !fixed->isOne())
      step = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, step, builder_.CreateSub(end, counter));
    llvm::cast<llvm::PHINode>(counter)->addIncoming(
        builder_.CreateAdd(counter, step, "", !op.type.is_signed(), op.type.is_signed() && fixed && fixed->isOne()),
        last);
  }
  size_t index = 0;
  for (llvm::Value** place : changed_in(region.opener))
    llvm::cast<llvm::PHINode>(region.saved[index++])->addIncoming(*place, last);

  // The author unrolls with a C++ loop. This mark keeps ptxas from doing so unasked.
  llvm::Metadata* keep = llvm::MDNode::get(context_, llvm::MDString::get(context_, "llvm.loop.unroll.disable"));
  llvm::MDNode* mark = llvm::MDNode::getDistinct(context_, {nullptr, keep});
  mark->replaceOperandWith(0, mark);
  builder_.CreateBr(region.other)->setMetadata(llvm::LLVMContext::MD_loop, mark);
  restore(region.opener, region.at_exit);
  continue_in(region.after);
}

}  // namespace heddle::codegen
