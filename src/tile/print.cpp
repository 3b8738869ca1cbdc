#include "heddle/tile/print.h"

#include "heddle/dsl/threads.h"
#include "runtime/support.h"

namespace heddle {

void print(const Pattern& pattern, const Fragment& fragment) {
  const CallSite site(pattern.at);
  const Layout& layout = fragment.layout();
  // Of the threads that hold copies of an element, the first prints it.
  Operand is_first = true;
  for (int weight = 1; const Layout::Digit& digit : layout.thread_digits()) {
    if (digit.dim == Layout::Digit::kCopies) is_first = is_first & (thread_in_role() / weight % digit.extent == 0);
    weight *= digit.extent;
  }
  const std::string text = "[" + detail::join(layout.shape(), ", ", [](int64_t) { return "{}"; }) + "] " + pattern.text;
  const Index origin = layout.thread_offset(thread_in_role());
  const std::vector<Value> values = fragment.values();
  if_(is_first, [&] {
    for (int slot = 0; slot < layout.slots(); ++slot) {
      const Shape offset = layout.slot_offset(slot);
      std::vector<Operand> shown;
      for (size_t dim = 0; dim < origin.size(); ++dim) shown.emplace_back(origin[dim] + offset[dim]);
      shown.emplace_back(values[slot]);
      print(text, shown);
    }
  });
}

}  // namespace heddle
