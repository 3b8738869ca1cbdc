// The hardware's reply is opaque. Ours is the first block's position, or three times -1.

#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

constexpr uint32_t kNone = ~uint32_t{0};

void try_cancel(Step& step) {
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  if (const std::optional<ThreadEvent>& refusal = step.block().saw_refusal; refusal && engine.checks) {
    engine.report({.kind = Finding::Kind::barrier_misuse,
                   .message = "a block asks to cancel a cluster after it has seen a refusal",
                   .parties = {engine.party(*refusal, "sees the refusal"), engine.party(thread.event(), "asks again")},
                   .fix = "stop at the first refusal"});
  }
  const Place place = locate(engine, thread, {Space::shared, step.operand(0), 16, 16, step.site.op->buffer});
  MBarrier& barrier = find_barrier(engine, thread, Space::shared, step.operand(1));
  const ThreadEvent event = start_copy(engine, thread, barrier, 16, [&engine, &run = step.run(), place] {
    std::array<uint32_t, 3> first{kNone, kNone, kNone};
    if (run.started < run.clusters) {
      first = run.position(run.first_block + run.started++ * run.program().plan.cluster_size());
      ++run.finished;
    }
    write(engine, place.data, first.data(), sizeof first);
  });
  touch(engine, step.threads, {.event = event, .writes = true, .async_proxy = true}, place, 16);
}

// {axis}
void cancelled(Step& step) {
  const auto axis = step.attribute<size_t>(0);
  const auto position = static_cast<uint32_t>(step.operand(axis / 2) >> axis % 2 * 32);
  step.thread().out[0] = position;
  if (position == kNone) step.block().saw_refusal = step.thread().event();
}

Models launch_control_models() { return {{"cluster.try_cancel", try_cancel}, {"cluster.cancelled", cancelled}}; }

const ModelSet kModels(launch_control_models);

}  // namespace
}  // namespace heddle::sim
