#include "heddle/tile/print.h"

#include "heddle/dsl/threads.h"
#include "runtime/support.h"
#include "src/tile/layouts/digits.h"

namespace heddle {

void print(const Pattern& pattern, const Fragment& fragment) {
  const CallSite site(pattern.at);
  const Layout& layout = fragment.layout();
  const std::string text = "[" + detail::join(layout.shape(), ", ", [](int64_t) { return "{}"; }) + "] " + pattern.text;
  const Index origin = layout.thread_offset(thread_in_role());
  const std::vector<Value> values = fragment.values();
  const std::vector<Operand> holds = detail::holds_elements(layout);
  if_(detail::holds_original(layout), [&] {
    for (int slot = 0; slot < layout.slots(); ++slot) {
      std::vector<Operand> shown = detail::added(origin, layout.slot_offset(slot));
      shown.emplace_back(values[slot]);
      if (holds[slot].constant() == 1) {
        print(text, shown);
      } else {
        if_(holds[slot], [&] { print(text, shown); });
      }
    }
  });
}

}  // namespace heddle
