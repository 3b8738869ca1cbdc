#pragma once

// What the operations on fragments read from a layout's digits.

#include <string>
#include <vector>

#include "heddle/tile/fragment.h"

namespace heddle::detail {

using Digit = Layout::Digit;
using Values = std::vector<Value>;

Values values_of(const std::vector<Operand>& operands);

/// A digit of the thread's number, and what one step of it adds to that number.
struct ThreadDigit : Digit {
  int weight = 1;
  /// It is some bits of the lane, so shuffles reach along it.
  bool in_warp = false;

  /// Records this thread's digit.
  Value own() const { return thread_in_role() / weight % extent; }
};

/// Whether the threads that run code on this layout come in whole warps, as shuffles need.
bool has_whole_warps(const Layout& layout);
/// The thread digits, fastest first, each cut where it leaves the lane.
std::vector<ThreadDigit> weighted_digits(const Layout& layout);

/// The extents that the digits reach, padding included.
Shape reach(const Layout& layout);
/// The fewest positions along `dim` that are whole slots of every thread.
int64_t thread_span(const Layout& layout, int dim);
/// The sum of two offsets.
Shape added(Shape offset, const Shape& other);
Index added(Index origin, const Shape& offset);
/// Whether coordinates lie within the shape.
bool is_inside(const Shape& coordinates, const Shape& shape);

/// Whether this thread is the first of those that hold the same elements.
Operand holds_original(const Layout& layout);
/// For each slot, whether this thread has an element there and not padding; or only as far as the dimensions from
/// `first` up to `end` tell. It is a constant wherever all threads agree.
std::vector<Operand> holds_elements(const Layout& layout);
std::vector<Operand> holds_elements(const Layout& layout, int first, int end);

/// The elements of `from`, in a layout in which each thread has only elements that it has in `from`, at the same
/// offsets from its origin. Any other slot is padding.
Fragment with_slots_of(const Layout& layout, const Fragment& from);

void check_dimension(const Layout& layout, int dim, SourceLine at);
/// Refuses a splat that stands for several elements, and a layout of more threads than there are. `verb` is the call.
void check_spread(const Fragment& fragment, const char* verb, SourceLine at);

}  // namespace heddle::detail
