#pragma once

// How the operands of an elementwise function meet.

#include "heddle/tile/fragment.h"

namespace heddle::detail {

/// The operand whose layout the result takes. Throws if all are scalars.
const Fragment& widest_fragment(const std::vector<Elements>& operands);

/// For each slot of `layout`, the slot of `part` that it takes its value from; nothing if `part` does not spread over
/// it.
std::vector<int> source_slots(const Layout& layout, const Layout& part);

}  // namespace heddle::detail
