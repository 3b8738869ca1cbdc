#include "src/tile/broadcasting.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "heddle/dsl/control.h"
#include "runtime/support.h"

namespace heddle::detail {

namespace {

/// Whether dimensions, matched from the right, are equal or 1 in `part`.
bool stretches_to(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                    [](int64_t own, int64_t wanted) { return own == 1 || own == wanted; });
}

}  // namespace

const Fragment& widest_fragment(const std::vector<Elements>& operands) {
  const auto width = [](const Fragment& fragment) {
    return std::tuple(!fragment.layout().is_splat(), fragment.shape().size(), element_count(fragment.shape()));
  };
  const Fragment* widest = nullptr;
  for (const Elements& operand : operands) {
    if (operand.fragment() && (!widest || width(*operand.fragment()) > width(*widest))) widest = operand.fragment();
  }
  if (!widest) fail(CallSite(operands[0].at()).line(), "map needs a fragment among its operands");
  return *widest;
}

std::vector<int> source_slots(const Layout& layout, const Layout& part) {
  std::vector<int> slots;
  if (layout == part) {
    slots.resize(layout.slots());
    std::iota(slots.begin(), slots.end(), 0);
  } else if (part.is_splat() && stretches_to(part.shape(), layout.shape())) {
    slots.resize(layout.slots());
  }
  const bool is_reduced = !part.is_splat() && part.shape().size() < layout.shape().size();
  for (int dim = 0; slots.empty() && is_reduced && dim < std::ssize(layout.shape()); ++dim) {
    const Layout reduced = layout.without(dim);
    const std::vector<int> rest = source_slots(reduced, part);
    for (int slot = 0; !rest.empty() && slot < layout.slots(); ++slot) {
      Shape offset = layout.slot_offset(slot);
      offset.erase(offset.begin() + dim);
      slots.push_back(rest[reduced.slot_at(offset)]);
    }
  }
  return slots;
}

}  // namespace heddle::detail
