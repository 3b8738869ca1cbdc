#pragma once

#include "heddle/tile/tma.h"

namespace heddle::detail {

/// The issuer of a multicast load calls it with the whole views, before they are shared out. It adds nothing to the
/// PTX, and lets the simulator check that all the blocks make the same call.
void note_multicast_source(const View& from, const View& to, const Value& map, const Barrier& barrier,
                           ClusterAxes axes);

}  // namespace heddle::detail
