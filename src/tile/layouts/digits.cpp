#include "src/tile/layouts/digits.h"

#include <algorithm>
#include <numeric>

#include "heddle/dsl/library.h"
#include "runtime/support.h"

namespace heddle::detail {

Values values_of(const std::vector<Operand>& operands) {
  Values values;
  for (const Operand& operand : operands) values.push_back(operand.value());
  return values;
}

bool has_whole_warps(const Layout& layout) {
  return layout.threads() % kWarpThreads == 0 || !recording_place().knows_threads || role_threads() % kWarpThreads == 0;
}

std::vector<ThreadDigit> weighted_digits(const Layout& layout) {
  const bool can_shuffle = has_whole_warps(layout);
  std::vector<ThreadDigit> digits;
  int weight = 1;
  for (const Digit& digit : layout.thread_digits()) {
    const int lanes = can_shuffle && kWarpThreads % weight == 0 ? std::gcd(digit.extent, kWarpThreads / weight) : 1;
    if (lanes > 1) digits.push_back({{lanes, digit.dim, digit.stride}, weight, true});
    if (lanes < digit.extent)
      digits.push_back({{digit.extent / lanes, digit.dim, digit.stride * lanes}, weight * lanes, false});
    weight *= digit.extent;
  }
  return digits;
}

Shape reach(const Layout& layout) {
  if (layout.is_splat()) return layout.shape();
  Shape reached(layout.shape().size(), 1);
  for (const std::vector<Digit>* digits : {&layout.thread_digits(), &layout.slot_digits()}) {
    for (const Digit& digit : *digits) {
      if (digit.dim != Digit::kCopies) reached[digit.dim] *= digit.extent;
    }
  }
  return reached;
}

int64_t thread_span(const Layout& layout, int dim) {
  int64_t span = 1;
  for (const Digit& digit : layout.thread_digits()) {
    if (digit.dim == dim) span = std::max(span, digit.stride * digit.extent);
  }
  return span;
}

Shape added(Shape offset, const Shape& other) {
  for (size_t dim = 0; dim < offset.size(); ++dim) offset[dim] += other[dim];
  return offset;
}

Index added(Index origin, const Shape& offset) {
  for (size_t dim = 0; dim < origin.size(); ++dim) origin[dim] = origin[dim] + offset[dim];
  return origin;
}

bool is_inside(const Shape& coordinates, const Shape& shape) {
  return std::ranges::equal(coordinates, shape, std::less());
}

Operand holds_original(const Layout& layout) {
  Operand original = true;
  int weight = 1;
  for (const Digit& digit : layout.thread_digits()) {
    if (digit.dim == Digit::kCopies) original = original & (thread_in_role() / weight % digit.extent == 0);
    weight *= digit.extent;
  }
  return original;
}

std::vector<Operand> holds_elements(const Layout& layout) {
  return holds_elements(layout, 0, static_cast<int>(layout.shape().size()));
}

std::vector<Operand> holds_elements(const Layout& layout, int first, int end) {
  std::vector<Operand> holds(layout.slots(), true);
  if (!layout.is_ragged()) return holds;
  const Index origin = layout.thread_offset(thread_in_role());
  const Shape farthest = layout.thread_offset(layout.threads() - 1);
  for (int slot = 0; slot < layout.slots(); ++slot) {
    const Shape offset = layout.slot_offset(slot);
    for (int dim = first; dim < end; ++dim) {
      const int64_t room = layout.shape()[dim] - offset[dim];
      if (room <= 0) {
        holds[slot] = false;
      } else if (room <= farthest[dim]) {
        holds[slot] = holds[slot] & (origin[dim] < room);
      }
    }
  }
  return holds;
}

Fragment with_slots_of(const Layout& layout, const Fragment& from) {
  const Values given = from.values();
  Values values;
  for (int slot = 0; slot < layout.slots(); ++slot)
    values.push_back(given[std::max(0, from.layout().slot_at(layout.slot_offset(slot)))]);
  return {layout, values};
}

void check_dimension(const Layout& layout, int dim, SourceLine at) {
  if (!within(dim, layout.shape().size())) fail(CallSite(at).line(), "{} has no dimension {}", layout, dim);
}

void check_spread(const Fragment& fragment, const char* verb, SourceLine at) {
  const Layout& layout = fragment.layout();
  if (layout.is_splat() && element_count(layout.shape()) != 1)
    fail(at, "cannot {} {}; broadcast it to a layout first", verb, fragment);
  if (recording_place(at).knows_threads && role_threads() < layout.threads()) {
    fail(at, "cannot {} {}: it is spread over {} threads, but there are only {} here", verb, fragment, layout.threads(),
         role_threads());
  }
}

}  // namespace heddle::detail
