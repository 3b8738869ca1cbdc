#include "src/sim/mbarrier.h"

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

using detail::format;
using Kind = Finding::Kind;

namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

[[noreturn]] void misuse(Engine& engine, const Thread& thread, const std::string& name, const std::string& problem,
                         const char* fix) {
  engine.abort({.kind = Kind::barrier_misuse,
                .object = name,
                .message = format("{} {}", name, problem),
                .parties = {engine.party(thread.deed(), "executes " + thread.site->entry->mnemonic())},
                .fix = fix});
}

/// A wait tells phases apart by their parity alone, so the next phase must not be able to end before it is over.
void check_lapping(Engine& engine, MBarrier& barrier, const Deed& last) {
  for (const auto& [wait, next_step] : std::exchange(barrier.passed, {})) {
    const Stamp step{wait.block, next_step, static_cast<uint16_t>(wait.thread / 32), Track::warp_step};
    const Clock& causes = barrier.causes.clock;
    if (causes.passed(wait.stamp) || causes.reached(step) || causes.reached(wait.stamp.on(Track::progress))) continue;
    engine.report(
        {.kind = Kind::barrier_phase,
         .object = name_of(barrier),
         .message = format("a slow waiter on {} can be lapped: phase {} can end before it has seen the end of phase {}",
                           name_of(barrier), barrier.phases, barrier.phases - 1),
         .parties = {engine.party(wait, "waits, and nothing holds the next phase back for it"),
                     engine.party(last, "lets the next phase end")},
         .fix = "every warp that waits must take part in the release: count each one's arrive, or sync them before one "
                "arrives"});
  }
}

void pass(MBarrier& barrier, Thread& waiter) {
  if (barrier.phases == 0 || !Engine::current().checks) return;
  waiter.acquire(barrier.published);
  barrier.passed.emplace_back(waiter.deed(), waiter.count(Track::warp_step) + 1);
}

void advance(Engine& engine, MBarrier& barrier, const Deed& last) {
  engine.note_progress();
  if (barrier.pending != 0 || barrier.expected_bytes != barrier.landed_bytes) return;
  if (barrier.issued_bytes != barrier.landed_bytes && engine.checks) engine.abort(explain_bytes(engine, barrier));
  check_lapping(engine, barrier, last);
  barrier.released.clock.raise(barrier.phase_end());
  barrier.published = barrier.released.clock;
  ++barrier.phases;
  barrier.pending = barrier.arrivals;
  barrier.issued_bytes -= barrier.landed_bytes;
  barrier.expected_bytes = barrier.landed_bytes = 0;
  barrier.polled = false;
  barrier.earlier_arrivers = std::exchange(barrier.arrivers, {});
  barrier.earlier_had_copies = !std::exchange(barrier.copies, {}).empty();
  for (Thread* waiter : std::exchange(barrier.waiters, {})) {
    pass(barrier, *waiter);
    engine.wake(*waiter);
  }
}

/// Whether `thread` can be sure that the first `phases` phases are over.
bool knows_phases(const Thread& thread, const MBarrier& barrier, uint32_t phases) {
  if (thread.knows({barrier.block->id, phases, barrier.number, Track::barrier})) return true;
  return phases == barrier.phases && !barrier.earlier_had_copies &&
         std::ranges::all_of(barrier.earlier_arrivers, [&](const Deed& arrive) {
           return thread.knows(arrive.stamp) || thread.clock.passed(arrive.stamp);
         });
}

/// An arrive or a copy that may come while the phase before is open would count there.
void check_not_early(Engine& engine, const Thread& thread, const MBarrier& barrier) {
  if (!engine.checks || knows_phases(thread, barrier, barrier.phases)) return;
  engine.report({.kind = Kind::barrier_phase,
                 .object = name_of(barrier),
                 .message = format("this counted in phase {} of {}, but could have come during phase {}",
                                   barrier.phases, name_of(barrier), barrier.phases - 1),
                 .parties = {engine.party(barrier.earlier_arrivers.back(), "ends the arrivals of the earlier phase"),
                             engine.party(thread.deed(), "executes " + thread.site->entry->mnemonic())},
                 .fix = "check the barrier's count of arrivals and its expected bytes, and that a stage is acquired "
                        "before it is filled"});
}

MBarrier& operand_barrier(const Step& step, Space space) {
  MBarrier& barrier = find_barrier(step.engine, step.thread(), space, step.operand(0), step.site.op->buffer);
  if (barrier.block != &step.block()) visit(step.engine, *barrier.block, step.thread().deed());
  return barrier;
}

void expect_bytes(const Step& step, MBarrier& barrier) {
  const auto bytes = static_cast<int32_t>(step.operand(1));
  if (bytes < 0 || barrier.expected_bytes + bytes > kMaxCount) {
    misuse(step.engine, step.thread(), name_of(barrier),
           format("is told to expect {} bytes, and counts from 0 to {}", barrier.expected_bytes + bytes, kMaxCount),
           "spread the bytes over more phases");
  }
  barrier.expected_bytes += bytes;
  barrier.expecter = step.thread().deed();
}

void initialise(Step& step) {
  Thread& thread = step.thread();
  const Place place = locate(step.engine, thread, {Space::shared, step.operand(0), 8, 8, step.site.op->buffer});
  const auto arrivals = static_cast<int32_t>(step.operand(1));
  if (arrivals < 1 || arrivals > kMaxCount) {
    misuse(step.engine, thread, name_of(step.run(), place),
           format("is initialised for {} arrivals, and counts from 1 to {}", arrivals, kMaxCount), "mend the count");
  }
  touch(step.engine, step.threads, {.deed = thread.deed(), .writes = true}, place, 8);
  step.block().mbarriers[place.offset()] = {.block = place.block,
                                            .offset = place.offset(),
                                            .number = step.block().mbarriers_made++,
                                            .initialised = thread.deed(),
                                            .arrivals = arrivals,
                                            .pending = arrivals};
}

void arrive(Step& step, bool expects) {
  Thread& thread = step.thread();
  MBarrier& barrier = operand_barrier(step, step.attribute<Space>(0));
  check_not_early(step.engine, thread, barrier);
  if (expects) expect_bytes(step, barrier);
  const Deed deed = thread.deed();
  thread.publish(barrier.causes);
  if (barrier.block == thread.block || step.attribute<Scope>(1) >= Scope::cluster) {
    thread.release(barrier.released);
  } else {
    // Its scope leaves the waiters out. Its reads are over all the same, which is all that freeing a stage needs.
    Released known;
    thread.release(known);
    barrier.released.clock.join_without_writes(known.clock);
    if (thread.fenced_scope >= Scope::cluster) barrier.released.clock.join(thread.fenced);
  }
  count_arrival(step.engine, barrier, deed);
}

/// Whether the phase that the thread asks about has ended; if so, it acquires that phase.
bool test(Step& step, MBarrier& barrier) {
  Thread& thread = step.thread();
  if (step.operand(1) > 1) {
    misuse(step.engine, thread, name_of(barrier),
           format("is waited on with a parity of {}", static_cast<int32_t>(step.operand(1))),
           "pass the phase's number modulo 2");
  }
  const bool ended = barrier.phases % 2 != step.operand(1);
  const uint32_t before = barrier.phases - (ended && barrier.phases > 0 ? 1 : 0);
  if (step.engine.checks && !knows_phases(thread, barrier, before)) {
    step.engine.report(
        {.kind = Kind::barrier_phase,
         .object = name_of(barrier),
         .message = format("a waiter on {} is lapped, or waits with the wrong parity: it meets phase {} without having "
                           "seen the end of phase {}",
                           name_of(barrier), before, before - 1),
         .parties = {step.engine.party(thread.deed(), format("waits with parity {}", step.operand(1))),
                     step.engine.party(barrier.earlier_arrivers.back(), "has moved the barrier on")},
         .fix = "flip the parity after each wait, and let every warp that waits take part in the release"});
  }
  if (ended) pass(barrier, thread);
  return ended;
}

}  // namespace

MBarrier& find_barrier(Engine& engine, const Thread& thread, Space space, uint64_t address, int buffer) {
  const Place place = locate(engine, thread, {space, address, 8, 8, buffer});
  MBarrier*& barrier = place.block->last_mbarrier;
  if (!barrier || barrier->offset != place.offset()) {
    const auto found = place.block->mbarriers.find(place.offset());
    barrier = found == place.block->mbarriers.end() ? nullptr : &found->second;
  }
  const bool exists = barrier != nullptr;
  if (exists) {
    if (!engine.checks || barrier->last_user == thread.clock) return *barrier;
    const Stamp& made = barrier->initialised.stamp;
    if (thread.clock.reached(made) || thread.clock.reached(made.on(Track::fenced_init))) {
      barrier->last_user = thread.clock;
      return *barrier;
    }
    if (thread.knows(made)) return *barrier;
  }
  const std::string name = name_of(*thread.block->run, place, buffer);
  const Deed made = exists ? barrier->initialised : Deed{.op = kKernelEnd, .block = place.block->id};
  engine.abort(
      {.kind = Kind::barrier_misuse,
       .object = name,
       .message = format("{} of the block of rank {} may be used before it is initialised", name, place.block->rank),
       .parties = {engine.party(made, exists ? "initialises it" : "has not initialised it"),
                   engine.party(thread.deed(), "executes " + thread.site->entry->mnemonic())},
       .fix = "after the initialisation, call sync_block; in a cluster, fence_barrier_init and then a cluster arrive "
              "and wait"});
}

void count_arrival(Engine& engine, MBarrier& barrier, const Deed& deed) {
  if (barrier.pending == 0) {
    if (barrier.issued_bytes != barrier.expected_bytes && barrier.issued_bytes != 0)
      engine.abort(explain_bytes(engine, barrier));
    engine.abort({.kind = Kind::barrier_misuse,
                  .object = name_of(barrier),
                  .message = format("{} gets more than its {} arrivals in phase {}, which still waits for bytes",
                                    name_of(barrier), barrier.arrivals, barrier.phases),
                  .parties = {engine.party(barrier.arrivers.back(), "makes the last arrival"),
                              engine.party(deed, "arrives too")},
                  .fix = "arrive from one thread alone, and wait for a stage to be released before filling it again"});
  }
  --barrier.pending;
  barrier.arrivers.push_back(deed);
  advance(engine, barrier, deed);
}

Deed commit_to_phase(Engine& engine, Thread& issuer, MBarrier& barrier) {
  check_not_early(engine, issuer, barrier);
  const Deed deed = issuer.deed(barrier.phase_end());
  if (!engine.checks) return deed;
  // A copy publishes nothing that its issuer wrote. But it does prove that what its issuer waited for is over.
  issuer.publish(barrier.causes);
  barrier.causes.clock.raise(issuer.now(Track::thread).on(Track::progress));
  ++issuer.count(Track::thread);
  for (const Track track : {Track::barrier, Track::launch, Track::warp_step, Track::progress})
    barrier.released.clock.join_track(barrier.causes.clock, track, track);
  visit(engine, *barrier.block, deed);
  return deed;
}

Deed start_copy(Engine& engine, Thread& issuer, MBarrier& barrier, int64_t bytes, std::function<void()> move) {
  const Deed deed = commit_to_phase(engine, issuer, barrier);
  barrier.issued_bytes += bytes;
  barrier.copies.push_back(deed);
  if (barrier.pending == 0 && barrier.issued_bytes == barrier.expected_bytes) check_lapping(engine, barrier, deed);
  engine.start_transfer({&barrier, [&engine, &barrier, bytes, deed, move = std::move(move)] {
                           move();
                           barrier.landed_bytes += bytes;
                           advance(engine, barrier, deed);
                         }});
  return deed;
}

Finding explain_bytes(const Engine& engine, const MBarrier& barrier) {
  Finding finding{
      .kind = Kind::barrier_bytes,
      .object = name_of(barrier),
      .message =
          format("in phase {}, {} of the block of rank {} expects {} bytes, but its copies deliver {}", barrier.phases,
                 name_of(barrier), barrier.block->rank, barrier.expected_bytes, barrier.issued_bytes),
      .fix = "expect the bytes of every whole box, clipped or not, including those that other blocks multicast"};
  if (barrier.expecter) finding.parties.push_back(engine.party(*barrier.expecter, "posts the bytes to expect"));
  std::set<uint32_t> ops;
  for (const Deed& copy : barrier.copies) {
    if (ops.insert(copy.op).second && ops.size() <= 4) finding.parties.push_back(engine.party(copy, "issues a copy"));
  }
  return finding;
}

namespace {

Models mbarrier_models() {
  return {
      {"mbarrier.init", initialise},
      {"mbarrier.arrive", [](Step& step) { arrive(step, false); }},
      {"mbarrier.arrive_expect", [](Step& step) { arrive(step, true); }},
      {"mbarrier.expect",
       [](Step& step) {
         MBarrier& barrier = operand_barrier(step, step.attribute<Space>(0));
         check_not_early(step.engine, step.thread(), barrier);
         expect_bytes(step, barrier);
         advance(step.engine, barrier, step.thread().deed());
       }},
      {"mbarrier.wait",
       [](Step& step) {
         MBarrier& barrier = operand_barrier(step, Space::shared);
         if (test(step, barrier)) return;
         barrier.waiters.push_back(&step.thread());
         step.wait();
       }},
      {"mbarrier.try_wait",
       [](Step& step) {
         MBarrier& barrier = operand_barrier(step, Space::shared);
         const bool ended = test(step, barrier);
         step.thread().out[0] = ended;
         step.thread().polled = true;
         barrier.polled |= !ended;
       }},
  };
}

const ModelSet kModels(mbarrier_models);

}  // namespace
}  // namespace heddle::sim
