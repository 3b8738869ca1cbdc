#pragma once

// How the operands of an elementwise function meet.

#include "heddle/tile/fragment.h"

namespace heddle::detail {

/// The operand of the most dimensions and elements, splats last. Throws if all are scalars.
const Fragment& widest_fragment(const std::vector<Elements>& operands);
/// The layout of the result: the widest operand's, grown by the dimensions that only others have.
Layout common_layout(const std::vector<Elements>& operands);

/// For each slot of `layout`, the slot of `part` that it takes its value from; nothing if `part` does not spread over
/// it.
std::vector<int> source_slots(const Layout& layout, const Layout& part);
/// The end of the error when it does not: how to make it.
std::string broadcasting_advice(const Layout& layout, const Layout& part);

}  // namespace heddle::detail
