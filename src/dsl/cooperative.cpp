#include "heddle/dsl/cooperative.h"

#include <utility>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/record.h"
#include "heddle/dsl/threads.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;

namespace {

/// By role; -1 is outside roles.
struct GridCounters {
  std::map<int, View> of_role;
};

View grid_counter(SourceLine at) {
  const int role = Recorder::current(at).role.index;
  std::map<int, View>& counters = kernel_state<GridCounters>().of_role;
  if (!counters.contains(role)) counters.emplace(role, scratch("sync_grid", u32, {1}, {.zeroed = true}).unchecked());
  return counters.at(role);
}

}  // namespace

void cooperative_launch(SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  if (std::exchange(recorder.program.plan.cooperative, true)) return;
  recorder.at_finish.emplace_back([line = blame(at)] {
    const CallSite site(line);
    const Value room = max_clusters().to(i64) * cluster_size();
    require(total_blocks() <= room,
            format("the launch is cooperative, by {}, but the grid has more than the {{}} blocks that run at once; "
                   "size it with max_clusters(), and loop over the work",
                   line),
            room);
  });
}

// The arrivals of one round add up to 2^31, so the counter's top bit flips with the last, and it needs no reset.
void sync_grid(SourceLine at) {
  const CallSite site(at);
  cooperative_launch();
  const View counter = grid_counter(at);
  sync_role();
  if_(thread_in_role() == 0, [&] {
    const Value top_bit = constant(u32, 1U << 31);
    const Value others = (grid_size(0) * grid_size(1) * grid_size(2) - 1).to(u32);
    const Value share = select(block_in_grid() == 0, top_bit - others, 1);
    const Value before = counter.atomic(Combine::add, {0}, share, {.order = Order::release});
    while_([&] { return (counter.load({0}, {.order = Order::acquire}) ^ before) < top_bit; }, {});
  });
  sync_role();
}

}  // namespace heddle
