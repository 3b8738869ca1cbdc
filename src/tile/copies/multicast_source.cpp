#include "src/tile/copies/multicast_source.h"

#include "heddle/dsl/instruction.h"
#include "src/tile/copies/boxes.h"

namespace heddle::detail {

void note_multicast_source(const View& from, const View& to, const Value& map, const Barrier& barrier,
                           ClusterAxes axes) {
  std::vector<Operand> operands{map, to.address(Index(to.rank(), 0)), barrier.address(), group_mask(axes)};
  for (const Axis& axis : from.axes) operands.emplace_back(axis.start.value().to(i64));
  instruction("tma.multicast_source", {from.axes.size()}, operands, {.buffer = to.buffer});
}

}  // namespace heddle::detail
