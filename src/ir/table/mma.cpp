// The warp's matrix multiply-accumulate.

#include "src/ir/table/table.h"

namespace heddle::ir {

namespace {

// {sum's type, operands' type}: four words of A, two of B, and the sums.
Instruction multiply(const Attributes& a) {
  const DType sum = type_of(a.at(0));
  const DType input = type_of(a.at(1));
  if ((input != f16 && input != bf16) || (sum != f32 && (sum != f16 || input != f16)))
    fail("mma.sync cannot add {} into {}", input, sum);
  const int words = sum == f32 ? 4 : 2;
  Instruction made{.ptx = format("mma.sync.aligned.m16n8k16.row.col.{0}.{1}.{1}.{0} {2}, {3}, {4}, {5};", sum, input,
                                 operand_list(0, words), operand_list(words, 4), operand_list(words + 4, 2),
                                 operand_list(words + 6, words)),
                   .results = std::vector(words, sum == f32 ? f32 : u32),
                   .operands = std::vector(6, u32),
                   .group = Group::warp};
  made.operands.resize(6 + words, made.results[0]);
  return made;
}

std::vector<Family> mma_families() { return {{"mma", multiply}}; }

const TablePart kPart(mma_families);

}  // namespace
}  // namespace heddle::ir
