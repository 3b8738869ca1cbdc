#pragma once

// From a pair of views to the boxes that TMA moves.

#include "heddle/tile/tma.h"

namespace heddle::detail {

struct Box {
  /// Innermost first, as the instructions take them.
  std::vector<Operand> coordinates;
  Value shared_address;
};

struct BoxedCopy {
  Value map;
  std::vector<Box> boxes;
};

/// The descriptor and this block's boxes for a copy. Throws, at the user's line, if TMA cannot do it.
BoxedCopy cut_into_boxes(View global, View shared, const TmaOptions& options, bool stores, SourceLine at);

/// The blocks that differ from this one along `axes` alone: how many, and a bit for the rank of each.
int group_size(ClusterAxes axes);
Value group_mask(ClusterAxes axes);

}  // namespace heddle::detail
