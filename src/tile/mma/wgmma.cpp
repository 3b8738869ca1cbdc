#include "heddle/tile/wgmma.h"

#include <bit>

#include "heddle/dsl/control.h"
#include "heddle/dsl/instruction.h"
#include "runtime/support.h"
#include "src/tile/layouts/layout_names.h"
#include "src/tile/mma/matrix_operand.h"

namespace heddle {

using namespace detail;

namespace {

Value descriptor(const MatrixOperand& operand, int64_t row, int64_t k) {
  // The swizzles of 128, 64 and 32 bytes are numbered 1, 2 and 3.
  const uint32_t mode =
      operand.view.swizzle == 0 ? 0 : 8 - std::countr_zero(static_cast<uint32_t>(operand.view.swizzle));
  const Value low = operand.start(row, k) + (operand.leading / 16 << 16);
  return pack({low.bitcast(u32), constant(u32, static_cast<uint32_t>(operand.stride / 16) | mode << 30)});
}

std::vector<Registers> registers_of(FragmentList fragments) {
  std::vector<Registers> registers;
  for (const Fragment& fragment : fragments) registers.push_back(fragment.registers());
  return registers;
}

/// `a` is a view or a fragment.
template <class A>
void multiply(Fragment& sum, const A& a, DType a_type, const View& b, const WgmmaOptions& options, SourceLine at) {
  constexpr bool kInRegisters = std::is_same_v<A, Fragment>;
  const Shape& left = a.shape();
  const Shape right = b.shape();
  const int64_t step = 256 / b.type.bits();
  if (left.size() != 2 || right.size() != 2 || left[1] != right[0] || sum.shape() != Shape{left[0], right[1]} ||
      left[1] % step != 0 || left[1] == 0) {
    fail(at, "wgmma adds a[M, K] times b[K, N] into [M, N], with K a multiple of {}, but got {} times {} into {}", step,
         a, b, sum);
  }
  const int64_t rows = left[0];
  const int64_t depth = left[1];
  if (rows % 64 != 0 || right[1] % 8 != 0)
    fail(at, "wgmma needs its sum in the accumulator layout, of a multiple of [64, 8], but got {}", sum);
  if (const Layout wanted = Layout::accumulator(rows, right[1]); sum.layout() != wanted)
    fail(at, "wgmma needs its sum in the accumulator layout, but got {}{}", sum,
         conversion_advice(sum.layout(), wanted));
  const MatrixOperand shared_b(b.transposed(), at);
  std::optional<MatrixOperand> shared_a;
  std::vector<Registers> named{sum.registers()};
  if constexpr (kInRegisters) {
    if (const Layout wanted = Layout::operand(a_type, rows, depth); a.layout() != wanted)
      fail(at, "wgmma needs its left operand in {}, but got {}{}", wanted, a, conversion_advice(a.layout(), wanted));
    named.push_back(a.registers());
  } else {
    shared_a.emplace(a, at);
  }

  // Other work between the fence and the commit could make ptxas serialise them, so descriptors come first.
  struct Issue {
    std::vector<Operand> operands;
    std::vector<Registers> registers;
  };
  std::vector<Issue> issues;
  const auto per_block = static_cast<int>(sum.registers().size() / (rows / 64));
  for (int64_t k = 0; k < depth; k += step) {
    for (int block = 0; block < rows / 64; ++block) {
      Issue& issue =
          issues.emplace_back(Issue{{descriptor(shared_b, 0, k), k == 0 ? options.accumulate : Operand(true)},
                                    {sum.registers().slice(block * per_block, per_block)}});
      if (shared_a) issue.operands.emplace_back(descriptor(*shared_a, int64_t{block} * 64, k));
      if (kInRegisters) issue.registers.push_back(named[1].slice(static_cast<int>((block * depth + k) / step * 4), 4));
    }
  }
  if (options.fence) instruction("wgmma.fence", {}, {}, {.registers = named});
  for (const Issue& issue : issues) {
    instruction("wgmma",
                {right[1], sum.type(), a_type, b.type, kInRegisters, shared_a && shared_a->mn_major, shared_b.mn_major},
                issue.operands, {.registers = issue.registers});
  }
  if (options.commit) wgmma_commit();
}

}  // namespace

void wgmma(Fragment& sum, const View& a, const View& b, const WgmmaOptions& options, SourceLine at) {
  const CallSite site(at);
  multiply(sum, a, a.type, b, options, site.line());
}

void wgmma(Fragment& sum, const Fragment& a, const View& b, const WgmmaOptions& options, SourceLine at) {
  const CallSite site(at);
  multiply(sum, a, a.type(), b, options, site.line());
}

void wgmma_wait(int pending, FragmentList sums, SourceLine at) {
  instruction("wgmma.wait", {pending}, {}, {.registers = registers_of(sums)}, at);
}
void wgmma_fence(FragmentList fragments, SourceLine at) {
  instruction("wgmma.fence", {}, {}, {.registers = registers_of(fragments)}, at);
}
void wgmma_commit(SourceLine at) { instruction("wgmma.commit", {}, {}, {}, at); }

}  // namespace heddle
