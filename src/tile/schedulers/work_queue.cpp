// A grid that fills the device once starts on the first items, and takes the others from a counter in global memory.
// On Blackwell the grid has a cluster for each item, and those that run cancel the others and take theirs.
// One warp of each cluster asks before it starts an item, and afterwards passes the reply round a ring in each block.

#include "heddle/tile/work_queue.h"

#include "heddle/dsl/async_write.h"
#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/record.h"
#include "heddle/dsl/shared.h"
#include "heddle/dsl/threads.h"
#include "heddle/tile/cursor.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

/// Where further items come from. One warp asks, and later takes the answer in its first lane.
class WorkSource {
 public:
  explicit WorkSource(const Value& items)
      : items_(items),
        cancels_(target().has(Feature::launch_control)),
        clusters_(cancels_ ? items : from_host(min(items, max_clusters()))),
        memory_(cancels_ ? shared("work.cancelled", u64, {2}) : scratch("work.counter", u32, {1}, {.zeroed = true})) {
    if (cancels_) answered_.emplace("work.answered", 1, 1);
  }

  /// In the grid.
  Value clusters() const { return clusters_; }

  /// Returns what `answer` needs. `parity` flips with each question.
  Value ask(const Value& in_this_thread, const Value& parity) const {
    if (!cancels_) return memory_.atomic(Combine::add, {0}, 1, {.when = in_this_thread});
    const Barrier answered = (*answered_)[0];
    if_(in_this_thread, [&] {
      answered.arrive_expecting(16);
      instruction("cluster.try_cancel", {}, {memory_.address({0}), answered.address()}, {.buffer = memory_.buffer});
    });
    return parity;
  }

  /// An item, or a number past the last.
  Value answer(const Value& asked) const {
    if (!cancels_) return clusters_.to(u32) + asked;
    (*answered_)[0].wait(asked);
    const Value first_block = instruction("cluster.cancelled", {0}, {memory_.load({0}), memory_.load({1})})[0];
    fence_async_proxy();
    sync_warp();
    return select(first_block < 0, items_, first_block / cluster_shape().x).to(u32);
  }

 private:
  Value items_;
  bool cancels_;
  Value clusters_;
  View memory_;
  std::optional<Barriers> answered_;
};

}  // namespace

struct WorkQueue::State {
  /// Items are u32 here, since the counter runs past the last by one for each cluster.
  Value items;
  WorkSource source;
  View replies;
  /// Only the empty barriers of the cluster's first block are used.
  Barriers full, empty;
  int stages;
  int warps_seen = 0;

  /// The fetching warp calls it.
  void announce(const Value& item, const Cursor& next) const {
    empty[next.index()].wait(next.phase() ^ 1);
    const Value reply = shuffle(item, 0);
    const Barrier landed = full[next.index()];
    if_(lane_index() < cluster_size(), [&] {
      if (cluster_size() == 1) {
        replies.store({next.index()}, reply);
        return landed.arrive();
      }
      landed.in_block(lane_index()).arrive_expecting(reply.type().bytes());
      store_async({reply}, replies, {next.index()}, landed, lane_index());
    });
  }

  /// Every warp calls it.
  Value receive(const Cursor& next) const {
    full[next.index()].wait(next.phase());
    // The shuffle tells the compiler that all lanes agree.
    const Value item = shuffle(replies.load({next.index()}), 0);
    sync_warp();
    const Barrier local = empty[next.index()];
    if_(lane_index() == 0, [&] { (cluster_size() == 1 ? local : local.in_block(0)).arrive(); });
    return item;
  }

  /// The fetching warp calls it, so that its block outlives the others' arrives.
  void drain(Cursor next) const {
    for_(stages, [&](const Value&) {
      empty[next.index()].wait(next.phase() ^ 1);
      ++next;
    });
  }
};

WorkQueue::WorkQueue(const Operand& items, const WorkQueueOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.stages < 1 || options.warps < 0) {
    fail(site.line(), "a work queue of {} stages for {} warps: it needs at least one of each", options.stages,
         options.warps);
  }
  const auto [x, y, z] = options.cluster;
  cluster(x, y, z);
  const int warps = options.warps == 0 ? role_threads() / kWarpThreads : options.warps;
  const Value count = from_host(max(items.as(i32, "the number of items"), 0));
  const WorkSource source(count);
  grid(source.clusters() * x, y, z);
  state_ = std::make_shared<State>(State{
      count.to(u32), source, shared("work.replies", u32, {options.stages}), Barriers("work.full", options.stages, 1),
      Barriers("work.empty", options.stages, warps * cluster_size()), options.stages});
  defer([state = state_, warps, line = site.line()] {
    if (state->warps_seen == warps) return;
    fail(line, "this work queue was made for {} warps, but {} call for_each; set its option `warps`", warps,
         state->warps_seen);
  });
}

void WorkQueue::for_each(const std::function<void(Value)>& body, SourceLine at) const {
  const CallSite site(at);
  check_origin(state_->replies.origin, "a work queue", {}, at);
  if (recording_place().in_loop)
    fail(site.line(),
         "a work queue hands out its items once, so for_each cannot stand in a loop; loop inside its body");
  if (role_threads() % kWarpThreads != 0)
    fail(site.line(), "a work queue needs whole warps, not {} threads", role_threads());
  const bool leads = state_->warps_seen == 0;
  state_->warps_seen += role_threads() / kWarpThreads;
  const Value fetches = (warp_in_role() == 0) & (cluster_rank() == 0);
  const auto next = std::make_shared<Cursor>(state_->stages);
  if (leads && cluster_size() > 1) {
    defer([state = state_, next, fetches, line = site.line()] {
      const CallSite site(line);
      if_(fetches, [&] { state->drain(*next); });
    });
  }

  Var item((block_index() / cluster_shape().x).to(u32));
  Var parity(0);
  while_([&] { return item < state_->items; },
         [&] {
           std::optional<Value> taken;
           if (leads) taken.emplace(state_->source.ask(fetches & (lane_index() == 0), parity.get()));
           parity ^= 1;
           const Value number = item.get().to(i32);
           site.call_back([&] { body(number); });
           if (leads) if_(fetches, [&] { state_->announce(state_->source.answer(*taken), *next); });
           item = state_->receive(*next);
           ++*next;
         });
}

}  // namespace heddle
