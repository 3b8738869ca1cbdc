// A copy is checked when it is issued, and lands at the wait or the arrival that covers it.

#include <algorithm>

#include "runtime/support.h"
#include "src/sim/banks.h"
#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

Stamp end_of_batch(const Thread& thread, uint32_t batch) {
  return {thread.block->id, batch, thread.index, Track::copy};
}

void land(Engine& engine, Thread& thread, uint32_t last_batch) {
  auto copy = thread.cp_async.pending.begin();
  for (; copy != thread.cp_async.pending.end() && copy->batch <= last_batch; ++copy) {
    std::array<uint8_t, 16> padded{};
    std::copy_n(copy->from, copy->source_bytes, padded.begin());
    write(engine, copy->to, padded.data(), copy->bytes);
  }
  thread.cp_async.pending.erase(thread.cp_async.pending.begin(), copy);
}

// {bytes}: shared address, global address, bytes to read
// {bytes, true}: shared address, global address, whether none are read
void copy(Step& step) {
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  const auto bytes = step.attribute<uint8_t>(0);
  const bool is_all_or_none = step.site.entry->operands[2] == boolean;
  const uint64_t source_bytes = is_all_or_none ? (step.operand(2) != 0 ? 0 : bytes) : step.operand(2);
  if (source_bytes > bytes) {
    engine.abort({.kind = Finding::Kind::out_of_bounds,
                  .message = detail::format("a cp.async of {} bytes is told to read {}", int{bytes},
                                            static_cast<int32_t>(source_bytes)),
                  .parties = {engine.party(thread.event(), "issues the copy")},
                  .fix = "clamp the source's size between 0 and the copy's"});
  }
  const Place to = locate(engine, thread, {Space::shared, step.operand(0), bytes, bytes, step.site.op->buffer});
  if (engine.options.count_bank_conflicts)
    note_bank_access(thread, step.site.id, static_cast<uint32_t>(step.operand(0)), bytes);
  const ThreadEvent event = thread.event(end_of_batch(thread, thread.cp_async.batches + 1));
  thread.count(Track::copy_issued) = event.stamp.epoch;
  Place from;
  if (source_bytes != 0) {
    from = locate(engine, thread, {Space::global, step.operand(1), source_bytes, bytes});
    touch(engine, step.threads, {.event = event}, from, source_bytes);
  }
  touch(engine, step.threads, {.event = event, .writes = true}, to, bytes);
  thread.cp_async.pending.push_back({to.data, from.data, event.stamp.epoch, bytes, static_cast<uint8_t>(source_bytes)});
}

// {groups left pending}
void wait(Step& step) {
  Thread& thread = step.thread();
  std::vector<uint32_t>& groups = thread.cp_async.groups;
  const int64_t over = std::ssize(groups) - step.attribute(0);
  if (over <= 0) return;
  land(step.engine, thread, thread.count(Track::copy) = groups[over - 1]);
  groups.erase(groups.begin(), groups.begin() + over);
}

void arrive(Step& step) {
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  MBarrier& barrier = find_barrier(engine, thread, Space::shared, step.operand(0), step.site.op->buffer);
  const ThreadEvent event = promise_arrival(engine, thread, barrier);
  engine.start_transfer({&barrier, [&engine, &thread, &barrier, event, batch = ++thread.cp_async.batches] {
                           land(engine, thread, batch);
                           barrier.released.clock.raise(end_of_batch(thread, batch));
                           keep_promise(engine, barrier, event);
                         }});
}

Models cp_async_models() {
  return {
      {"cp_async", copy},
      {"cp_async.commit",
       [](Step& step) { step.thread().cp_async.groups.push_back(++step.thread().cp_async.batches); }},
      {"cp_async.wait", wait},
      {"cp_async.arrive", arrive},
  };
}

const ModelSet kModels(cp_async_models);

}  // namespace
}  // namespace heddle::sim
