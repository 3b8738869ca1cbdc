// What is said of an mbarrier that is misused. The models decide when.

#include "runtime/support.h"
#include "src/sim/advice.h"
#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/multicast.h"

namespace heddle::sim {

using detail::format;
using Kind = Finding::Kind;

namespace {

Finding::Party executes(const Engine& engine, const ThreadEvent& event) {
  const ir::Program& program = engine.run_of(event.block).program();
  return engine.party(event, "executes " + program.instruction(program.ops[event.op]).mnemonic());
}

/// A use of the barrier that `thread` cannot be sure is over.
std::optional<Finding::Party> open_use(const Engine& engine, const Thread& thread, const MBarrier& barrier) {
  if (!barrier.waiters.empty()) return engine.party(barrier.waiters[0]->event(), "waits on it");
  if (!barrier.copies.empty()) return engine.party(barrier.copies[0].event, "has a copy on its way to it");
  if (barrier.promised > 0) return engine.party(barrier.promisers.back(), "has an arrival on its way to it");
  for (const MBarrier::PassedWait& passed : barrier.passed) {
    const Stamp step{passed.wait.block, passed.next_step, static_cast<uint16_t>(passed.wait.thread / 32),
                     Track::warp_step};
    if (!thread.knows(passed.wait.stamp) && !thread.knows(step) && !passed.is_over(thread.clock))
      return engine.party(passed.wait, "waits on it");
  }
  for (const ThreadEvent& arrive : barrier.arrivers) {
    if (!thread.knows(arrive.stamp) && !thread.clock.passed(arrive.stamp)) return engine.party(arrive, "arrives on it");
  }
  if (!knows_phases(thread, barrier, barrier.phases))
    return engine.party(barrier.earlier_arrivers.back(), "arrives on it");
  return std::nullopt;
}

const std::string& family_of(const Engine& engine, const ThreadEvent& event) {
  const ir::Program& program = engine.run_of(event.block).program();
  return program.instruction(program.ops[event.op]).family;
}

/// How an event ends a barrier's life, and the start of the advice if that comes too soon.
std::pair<const char*, const char*> ending_of(const Engine& engine, const ThreadEvent& event) {
  const std::string& family = family_of(engine, event);
  if (family == "mbarrier.init")
    return {"initialised again", "initialise it once, and flip the parity for each use; or "};
  if (family == "mbarrier.invalidate") return {"invalidated", ""};
  return {"written over", "keep other data off the barrier; or "};
}

}  // namespace

void overwrite_barriers(Engine& engine, const Thread& writer, Block& block, uint32_t cell, uint16_t mask) {
  for (uint32_t half = 0; half < kCellBytes; half += 8) {
    const auto found = block.mbarriers.find(cell + half);
    if ((mask >> half & 0xff) == 0 || found == block.mbarriers.end() || found->second.overwritten) continue;
    MBarrier& barrier = found->second;
    barrier.overwritten = writer.event();
    const std::optional<Finding::Party> user = open_use(engine, writer, barrier);
    if (!user) continue;
    const auto [ending, fix] = ending_of(engine, writer.event());
    engine.abort({.kind = Kind::barrier_misuse,
                  .object = name_of(barrier),
                  .message = format("{} is {} while it may be in use", name_of(barrier), ending),
                  .parties = {*user, executes(engine, writer.event())},
                  .fix = format("{}first wait for its last phase, and sync with all that use it", fix)});
  }
}

void refuse_unready(Engine& engine, const Thread& thread, const Block& owner, const std::string& name,
                    const MBarrier* barrier) {
  Finding finding{.kind = Kind::barrier_misuse, .object = name};
  if (barrier && barrier->overwritten) {
    const bool is_invalid = family_of(engine, *barrier->overwritten) == "mbarrier.invalidate";
    finding.message = format("{} is used after it was {}", name, is_invalid ? "invalidated" : "written over");
    finding.parties = {executes(engine, *barrier->overwritten)};
    finding.fix = is_invalid ? "invalidate it after its last use, or call init on it and sync before the next"
                             : "keep other data off the barrier while it is in use";
  } else {
    finding.message = format("{} of the block of rank {} may be used before it is initialised", name, owner.rank);
    finding.parties = {barrier ? engine.party(barrier->initialised, "initialises it")
                               : engine.party({.op = kKernelEnd, .block = owner.id}, "has not initialised it")};
    finding.fix = owner.cluster->blocks.size() == 1
                      ? "after the initialisation, call sync_block"
                      : "after the initialisation, call fence_barrier_init, and then cluster_arrive and cluster_wait";
  }
  finding.parties.push_back(executes(engine, thread.event()));
  engine.abort(std::move(finding));
}

void report_lapping(Engine& engine, const MBarrier& barrier, const ThreadEvent& wait, const ThreadEvent& ender) {
  const std::string name = name_of(barrier);
  Finding finding{
      .kind = Kind::barrier_phase,
      .object = name,
      .message =
          barrier.phases == 0
              ? format("a slow waiter on {} can be lapped, or waits with the wrong parity: a wait for parity 1 "
                       "passes only until phase 0 ends",
                       name)
              : format("a slow waiter on {} can be lapped: phase {} can end before it has seen the end of phase {}",
                       name, barrier.phases, barrier.phases - 1),
      .parties = {engine.party(wait, "waits, and nothing holds the next phase back for it"),
                  engine.party(ender, "lets the next phase end")}};
  if (!engine.has_reported(finding)) finding.fix = lapping_fix(engine, barrier, wait, ender);
  engine.report(std::move(finding));
}

void report_lapped(Engine& engine, const Thread& waiter, const MBarrier& barrier, uint32_t met) {
  const ThreadEvent& ender = barrier.earlier_arrivers.back();
  Finding finding{.kind = Kind::barrier_phase,
                  .object = name_of(barrier),
                  .message = format(
                      "a waiter on {} is lapped, or waits with the wrong parity: it meets phase {} without having seen "
                      "the end of phase {}",
                      name_of(barrier), met, met - 1),
                  .parties = {engine.party(waiter.event(), format("waits with parity {}", waiter.in[1])),
                              engine.party(ender, "has moved the barrier on")}};
  if (!engine.has_reported(finding)) finding.fix = lapping_fix(engine, barrier, waiter.event(), ender);
  engine.report(std::move(finding));
}

void report_unseen_phase(Engine& engine, const MBarrier& barrier) {
  const std::string name = name_of(barrier);
  engine.report({.kind = Kind::barrier_phase,
                 .object = name,
                 .message = format("a phase of {} ends though no thread has waited for the one before", name),
                 .parties = {engine.party(*barrier.outran, "ends the later phase")},
                 .fix = unseen_phase_fix(barrier)});
}

void report_surplus(Engine& engine, const MBarrier& barrier, const ThreadEvent& next, bool phase_has_ended) {
  const std::string name = name_of(barrier);
  const ThreadEvent& last =
      (phase_has_ended ? barrier.earlier_arrivers : (barrier.promised > 0 ? barrier.promisers : barrier.arrivers))
          .back();
  Finding finding{
      .kind = phase_has_ended ? Kind::barrier_phase : Kind::barrier_misuse,
      .object = name,
      .message = phase_has_ended
                     ? format("this counted in phase {} of {}, but could have come during phase {}", barrier.phases,
                              name, barrier.phases - 1)
                     : format("{} gets more than its {} arrivals in phase {}, which still waits for {}", name,
                              barrier.arrivals, barrier.phases, barrier.promised > 0 ? "work in flight" : "bytes"),
      .parties = {engine.party(last, "makes the phase's last arrival"), executes(engine, next)}};
  if (!engine.has_reported(finding)) finding.fix = surplus_fix(barrier, last, next);
  phase_has_ended ? engine.report(std::move(finding)) : engine.abort(std::move(finding));
}

Finding explain_bytes(const Engine& engine, const MBarrier& barrier) {
  Finding finding{
      .kind = Kind::barrier_bytes,
      .object = name_of(barrier),
      .message =
          format("in phase {}, {} of the block of rank {} expects {} bytes, but its copies deliver {}", barrier.phases,
                 name_of(barrier), barrier.block->rank, barrier.expected_bytes, barrier.issued_bytes),
      .fix =
          "expect the bytes of all the phase's copies: every whole box, clipped or not, and those that other blocks "
          "multicast"};
  if (const Multicast* multicast = find_unmatched(*barrier.block->cluster, &barrier)) {
    finding.fix = unmatched_fix(engine, *multicast);
  } else if (const std::string buffers = unloaded_buffers(barrier); !buffers.empty()) {
    finding.fix = format(
        "no copy of this phase fills {}, which would make up the difference: load it, or do not expect its bytes",
        buffers);
  }
  if (barrier.expecter) finding.parties.push_back(engine.party(*barrier.expecter, "posts the bytes to expect"));
  std::set<uint32_t> ops;
  for (const MBarrier::Copy& copy : barrier.copies) {
    if (ops.insert(copy.event.op).second && ops.size() <= 4)
      finding.parties.push_back(engine.party(copy.event, "issues a copy"));
  }
  return finding;
}

}  // namespace heddle::sim
