#include "heddle/tile/mma.h"

#include "heddle/dsl/control.h"
#include "heddle/dsl/instruction.h"
#include "runtime/support.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle {

using detail::fail;

namespace {

constexpr int kRows = 16, kColumns = 8;
/// One instruction takes this much of K.
constexpr int kDepthBits = 256;

/// Whether each lane holds two neighbours along K of both tf32 operands, as it would of 16-bit ones. The instruction
/// expects positions 4 apart, but the order of K makes no difference to a product, so long as both sides agree.
bool has_paired_depth(const Fragment& a, const Fragment& b) {
  const int64_t depth = a.shape()[1];
  return a.type() == f32 && depth % 16 == 0 && a.layout() == Layout::warp_accumulator(a.shape()[0], depth) &&
         b.layout() == Layout::warp_right_operand(depth, b.shape()[1]);
}

void check_operands(const Fragment& sum, const Fragment& a, const Fragment& b, SourceLine at) {
  const Shape& left = a.shape();
  const Shape& right = b.shape();
  if (left.size() != 2 || right.size() != 2 || left[1] != right[0] || sum.shape() != Shape{left[0], right[1]} ||
      a.type().bits() != b.type().bits()) {
    fail(at, "mma adds a[M, K] times b[K, N], of one width, into [M, N], but got {} times {} into {}", a, b, sum);
  }
  if (a.type().bits() < 8 || a.type().bits() > 32 || sum.type().bits() < 16 || sum.type().bits() > 32)
    fail(at, "mma cannot add {} into {}; its operands have 8, 16 or 32 bits, and its sums 16 or 32", a.type(),
         sum.type());
  const auto check_layout = [&](const Fragment& given, const Layout& wanted, const char* name) {
    if (given.layout() != wanted)
      fail(at, "mma needs its {} in {}, but got {}{}", name, wanted, given,
           detail::conversion_advice(given.layout(), wanted));
  };
  if (&a == &sum) fail(at, "mma cannot take its sum, {}, as its left operand too; pass a copy", sum);
  check_layout(sum, Layout::warp_accumulator(left[0], right[1]), "sum");
  if (has_paired_depth(a, b)) return;
  check_layout(a, Layout::warp_left_operand(a.type(), left[0], left[1]), "left operand");
  check_layout(b, Layout::warp_right_operand(b.type(), right[0], right[1]), "right operand");
}

/// The `slots` slots from `offset` on, as the registers that hold them.
Registers piece(const Fragment& fragment, const Shape& offset, int slots) {
  const int per_word = 32 / fragment.type().bits();
  return fragment.registers().slice(fragment.layout().slot_at(offset) / per_word, slots / per_word);
}

}  // namespace

void mma(Fragment& sum, const Fragment& a, const Fragment& b, SourceLine at) {
  const CallSite site(at);
  check_operands(sum, a, b, site.line());
  const int depth = kDepthBits / a.type().bits();
  std::vector<Attribute> types{sum.type(), a.type()};
  if (b.type() != a.type()) types.emplace_back(b.type());
  const bool is_paired = has_paired_depth(a, b);
  // K goes outermost, so that neighbouring instructions do not wait for each other.
  for (int64_t k = 0; k < a.shape()[1]; k += depth) {
    for (int64_t row = 0; row < sum.shape()[0]; row += kRows) {
      for (int64_t column = 0; column < sum.shape()[1]; column += kColumns) {
        const Registers total = piece(sum, {row, column}, 4);
        std::vector<Operand> operands;
        for (const Registers& words : {piece(a, {row, k}, depth / 2), piece(b, {k, column}, depth / 4)}) {
          for (int word = 0; word < words.size(); ++word) operands.emplace_back(words.get(word).bitcast(u32));
        }
        // An accumulator's registers run along the row first, and an operand's down the column.
        if (is_paired) std::swap(operands[1], operands[2]);
        for (int word = 0; word < total.size(); ++word) operands.emplace_back(total.get(word));
        total.set(0, instruction("mma", types, operands));
      }
    }
  }
}

}  // namespace heddle
