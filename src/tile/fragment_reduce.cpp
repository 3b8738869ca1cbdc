#include <bit>
#include <utility>

#include "heddle/dsl/threads.h"
#include "heddle/tile/fragment.h"
#include "runtime/support.h"

namespace heddle {

Fragment reduce(const Fragment& fragment, int dim, const std::function<Value(const Operand&, const Operand&)>& function,
                SourceLine at) {
  const CallSite site(at);
  const Layout& layout = fragment.layout();
  const Layout reduced = layout.without(dim);
  std::vector<std::optional<Operand>> partial(reduced.slots());
  const auto fold = [&](std::optional<Operand>& total, const Value& next) {
    site.call_back([&] { total = Operand(total ? function(*total, {next, site.line()}) : next, site.line()); });
  };
  const std::vector<Value> values = fragment.values();
  for (int slot = 0; slot < layout.slots(); ++slot) {
    Shape offset = layout.slot_offset(slot);
    offset.erase(offset.begin() + dim);
    fold(partial[reduced.slot_at(offset)], values[slot]);
  }
  int weight = 1;
  for (const Layout::Digit& digit : layout.thread_digits()) {
    const int first = std::exchange(weight, weight * digit.extent);
    if (digit.dim != dim) continue;
    if (weight > kWarpThreads || !std::has_single_bit(static_cast<unsigned>(weight))) {
      detail::fail(site.line(), "dimension {} of {} spans more than one warp", dim, fragment);
    }
    for (int mask = first; mask < weight; mask *= 2) {
      for (std::optional<Operand>& total : partial) fold(total, shuffle(total.value_or(0), mask, Shuffle::butterfly));
    }
  }
  std::vector<Value> results;
  results.reserve(partial.size());
  for (const std::optional<Operand>& total : partial) results.push_back(total.value_or(0).value());
  return {reduced, results};
}

}  // namespace heddle
