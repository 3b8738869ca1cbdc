// What must be over when a thread or a block ends.

#include "runtime/support.h"
#include "src/sim/banks.h"
#include "src/sim/memory.h"
#include "src/sim/models/checks.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/multicast.h"
#include "src/sim/models/tensor_memory.h"
#include "src/sim/outline.h"

namespace heddle::sim {

using detail::format;

namespace {

void report_early_exit(Engine& engine, const Block& block, const ThreadEvent& visitor) {
  const std::string opcode = block.run->program().instruction(block.run->program().ops[visitor.op]).mnemonic();
  Finding finding{.kind = Finding::Kind::early_exit,
                  .parties = {engine.party(visitor, format("issues {}", opcode)),
                              engine.party(block.last_exit.value_or(visitor), "exits without waiting for it")}};
  if (visitor.stamp.track == Track::bulk_read) {
    finding.message = "a block may exit before a TMA store has read its shared memory";
    finding.fix = block.threads[visitor.thread].bulk.groups < visitor.stamp.epoch
                      ? "the issuing thread calls commit_stores, and then wait_stores_read(0), before it ends"
                      : "the issuing thread calls wait_stores_read(0) before it ends";
  } else if (visitor.stamp.track == Track::barrier) {
    finding.message = opcode.starts_with("tcgen05") || opcode.starts_with("cp.async.mbarrier")
                          ? "a block may exit while an arrival is still on its way to one of its barriers"
                          : "a block may exit while a copy is still writing its shared memory";
    const auto barrier =
        std::ranges::find(block.mbarriers, visitor.stamp.index, [](const auto& each) { return each.second.number; });
    if (barrier == block.mbarriers.end()) return;  // It was idle when it was initialised again.
    finding.object = name_of(barrier->second);
    finding.message += format(", in phase {} of {}", visitor.stamp.epoch - 1, finding.object);
    const Multicast* multicast = find_unmatched(*block.cluster, &barrier->second);
    finding.fix = multicast && visitor.block != block.id && barrier->second.pending > 0
                      ? unmatched_fix(engine, *multicast)
                      : format("wait on {} before the block ends", finding.object);
  } else if (visitor.stamp.track == Track::mma) {
    finding.message = "a block may exit while an MMA still uses its memory";
    finding.fix = "commit the MMA to a barrier of each block that it uses, and wait on that";
  } else {
    finding.message =
        format("the block of rank {} may have exited by the time that another reaches its shared memory", block.rank);
    const int barriers = Outline(*block.run).barriers_of(visitor.op);
    finding.fix = "end the kernel with sync_cluster";
    if (barriers >= 0) {
      finding.object = block.run->program().buffers[barriers].name;
      finding.message += format(", to arrive on {}", finding.object);
      finding.fix = format(
          "let the block wait on {} for every remote arrive, as a slot's drain does, and give the blocks the same "
          "number of steps; or {}",
          finding.object, finding.fix);
    }
  }
  engine.report(std::move(finding));
}

}  // namespace

void visit(Engine& engine, Block& target, const ThreadEvent& event) {
  if (!engine.checks) return;
  if (target.live_threads == 0) return report_early_exit(engine, target, event);
  const auto same = std::find_if(target.visitors.rbegin(), target.visitors.rend(),
                                 [&](const ThreadEvent& other) { return other.stamp.same_place(event.stamp); });
  (same == target.visitors.rend() ? target.visitors.emplace_back() : *same) = event;
}

void retire_thread(Engine& engine, Thread& thread) {
  Block& block = *thread.block;
  thread.site = nullptr;
  block.last_exit = thread.event();
  // Only others' accesses and asynchronous ones need what the threads knew at their end.
  if (!block.visitors.empty()) thread.release(block.exited);
  if (thread.listened && !engine.concurrent_runs().empty()) block.run->learnt.join(thread.clock);
  const Wgmmas& wgmmas = block.warpgroups[thread.index / 128].wgmmas;
  if (!engine.checks || wgmmas.pending.empty()) return;
  const Wgmmas::Use& last = wgmmas.held.back();
  engine.report(
      {.kind = Finding::Kind::early_exit,
       .message = "a thread exits while a wgmma is in flight",
       .parties = {engine.party({.op = last.op, .block = block.id, .thread = thread.index}, "issues the wgmma"),
                   engine.party(thread.event(), "exits without waiting for it")},
       .fix = last.group > wgmmas.committed ? "call wgmma_commit, and then wgmma_wait(0), before the end"
                                            : "call wgmma_wait(0) before the end"});
}

void retire_block(Engine& engine, Block& block) {
  if (const std::optional<Finding> unmet = find_unmet_obligation(engine, block)) engine.report(*unmet);
  for (const ThreadEvent& visitor : block.visitors) {
    if (!block.exited.clock.passed(visitor.stamp)) report_early_exit(engine, block, visitor);
  }
  for (const auto& [offset, barrier] : block.mbarriers) {
    if (barrier.outran) report_unseen_phase(engine, barrier);
  }
  if (engine.checks && block.tensor_memory && block.tensor_memory->allocated) {
    engine.report({.kind = Finding::Kind::early_exit,
                   .message = "a block exits with tensor memory allocated",
                   .parties = {engine.party(*block.tensor_memory->allocated, "allocates it")},
                   .fix = "free all of it before the end"});
  }
  for (Thread& thread : block.threads) {
    for (BulkStores::Store& store : thread.bulk.pending) (store.write ? store.write : store.read())();
    thread.bulk.pending.clear();
    if (thread.lane() == 0) settle_bank_accesses(engine, thread);
  }
}

}  // namespace heddle::sim
