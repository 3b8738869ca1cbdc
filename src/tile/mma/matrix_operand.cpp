#include "src/tile/mma/matrix_operand.h"

#include "heddle/dsl/library.h"
#include "runtime/support.h"

namespace heddle::detail {

MatrixOperand::MatrixOperand(const View& view, SourceLine at)
    : view(view), mn_major(view.axis(1).stride.constant() != 1) {
  const Axis& inner = view.axis(mn_major ? 0 : 1);
  const Axis& outer = view.axis(mn_major ? 1 : 0);
  const int64_t line_bytes = std::max(view.swizzle, 16);
  line_ = line_bytes * 8 / view.type.bits();
  if (view.space != Space::shared || inner.stride.constant() != 1 || outer.stride.constant() != line_) {
    fail(at,
         "a matrix unit cannot read {}: it must be the last two dimensions of a shared buffer of this block, declared "
         "with a swizzle",
         view);
  }
  // A window may start inside a line only if it also ends in it.
  const int64_t size = inner.size.constant().value_or(0);
  const int64_t multiple = known_multiple(inner.start);
  const int64_t unit = mn_major ? 128 / view.type.bits() : std::min<int64_t>(line_, 256 / view.type.bits());
  const std::optional<int64_t> start = inner.start.constant();
  const bool in_one_line =
      inner.panel == 0 || (start ? *start % line_ + size <= line_ : line_ % size == 0 && multiple % size == 0);
  if (known_multiple(outer.start) % 8 != 0 || (multiple % line_ != 0 && (multiple % unit != 0 || !in_one_line))) {
    fail(at,
         "a matrix unit cannot read {}: it must start at a multiple of 8 rows, and of {} elements along a row unless "
         "it lies within such a run",
         view, line_);
  }
  const int64_t panel_bytes = inner.panel == 0 ? 16 : inner.panel_stride * view.type.bits() / 8;
  const bool swapped = mn_major && view.swizzle == 0;
  leading = swapped ? 8 * line_bytes : (mn_major || view.swizzle == 0 ? panel_bytes : 16);
  stride = swapped ? panel_bytes : 8 * line_bytes;
  settle_stages(view, StageLayout::dense_if_spanned, at);
  check_bounds(view, true, at);
  View unswizzled = view;
  unswizzled.swizzle = 0;
  origin_ = (unswizzled.address({0, 0}) >> 4) & 0x3fff;
}

int64_t MatrixOperand::offset(int64_t row, int64_t k) const {
  const int64_t along = mn_major ? row : k;
  const int64_t across = mn_major ? k : row;
  return (along / line_ * view.axis(mn_major ? 0 : 1).panel_stride + along % line_ + across * line_) *
         view.type.bits() / 8;
}

Value MatrixOperand::start(int64_t row, int64_t k) const { return origin_ + offset(row, k) / 16; }

}  // namespace heddle::detail
