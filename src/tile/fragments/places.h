#pragma once

// Where a fragment's slots lie in a view, and which threads access them.

#include "src/tile/layouts/digits.h"

namespace heddle::detail {

/// Whether each quad of lanes holds runs of `run` elements side by side, and the eight quads of a warp eight rows, with
/// no padding.
bool has_quads(const Layout& layout, int run);

/// Where this thread's slots lie in a view, for ordinary accesses of `run` slots each.
class Places {
 public:
  Places(const View& view, const Layout& layout);

  /// Half a warp moves 32 bytes of each of four rows at once, and the swizzle puts two of those rows in the same banks.
  /// So the lanes of one of the two take the halves of each swizzled line in the other order.
  void avoid_bank_conflicts(const View& view);

  /// The index that this thread accesses when the turn of `slot` comes.
  Index index(int slot) const;
  /// The options for that access, which leave padding alone.
  AccessOptions options(int slot, const AccessOptions& given) const;
  /// From the order of slots to the order of turns, or back.
  Values reordered(const Values& values) const;

  int run = 1;

 private:
  const Layout& layout_;
  Shape shape_;
  Index origin_;
  std::vector<Operand> holds_;
  int64_t half_line_ = 0;
  Operand flips_ = false, shift_ = 0;
};

void check_shape(const View& view, const Layout& layout, SourceLine at);
AccessOptions only_where(const Operand& condition, AccessOptions options);
/// The options of a write, for the threads that hold no copy. The simulator reports one that only the others make.
AccessOptions by_first_holder(const Layout& layout, const View& to, const AccessOptions& options, SourceLine at);
/// The same, after checking the view's shape and type.
AccessOptions store_options(const Fragment& from, const View& to, const AccessOptions& options, SourceLine at);

}  // namespace heddle::detail
