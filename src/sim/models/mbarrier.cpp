#include "src/sim/models/mbarrier.h"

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
                .parties = {engine.party(thread.event(), "executes " + thread.site->entry->mnemonic())},
                .fix = fix});
}

/// A wait tells phases apart by their parity alone, so the next phase must not be able to end before it is over.
void check_lapping(Engine& engine, MBarrier& barrier, const ThreadEvent& last) {
  for (const MBarrier::PassedWait& passed : std::exchange(barrier.passed, {})) {
    if (!passed.is_over(barrier.causes.clock)) report_lapping(engine, barrier, passed.wait, last);
  }
}

/// A wait for parity 1 on a new barrier is among these: it would not pass once the first phase had ended.
void pass(MBarrier& barrier, Thread& waiter) {
  if (!Engine::current().checks) return;
  if (barrier.phases > 0) waiter.acquire(barrier.published);
  barrier.was_seen = true;
  barrier.passed.push_back({waiter.event(), waiter.count(Track::warp_step) + 1});
  if (barrier.last_waits.empty()) barrier.last_waits.resize(waiter.block->threads.size());
  MBarrier::LastWait& last = barrier.last_waits[waiter.index];
  last = {waiter.site->id, barrier.phases, last.op == waiter.site->id && last.phases == barrier.phases};
}

void advance(Engine& engine, MBarrier& barrier, const ThreadEvent& last) {
  const bool ends = barrier.pending == 0 && barrier.expected_bytes == barrier.landed_bytes;
  engine.note_arrival(barrier, ends);
  if (!ends) return;
  if (barrier.issued_bytes != barrier.landed_bytes && engine.checks) engine.abort(explain_bytes(engine, barrier));
  check_lapping(engine, barrier, last);
  // This is held back until the block ends, since a wait that comes too late makes a better finding.
  if (!std::exchange(barrier.was_seen, false) && engine.checks && !barrier.outran) barrier.outran = last;
  barrier.released.clock.raise(barrier.phase_end());
  barrier.published = barrier.released.clock;
  ++barrier.phases;
  barrier.pending = barrier.arrivals;
  barrier.issued_bytes -= barrier.landed_bytes;
  barrier.expected_bytes = barrier.landed_bytes = 0;
  barrier.polled = false;
  if (barrier.promised == 0) barrier.promisers.clear();
  barrier.earlier_arrivers = std::exchange(barrier.arrivers, {});
  barrier.earlier_had_copies = !std::exchange(barrier.copies, {}).empty();
  for (Thread* waiter : std::exchange(barrier.waiters, {})) {
    pass(barrier, *waiter);
    engine.wake(*waiter);
  }
}

/// An arrive or a copy that may come while the phase before is open would count there.
void check_not_early(Engine& engine, const Thread& thread, const MBarrier& barrier) {
  if (engine.checks && !knows_phases(thread, barrier, barrier.phases))
    report_surplus(engine, barrier, thread.event(), true);
}

/// The open phase must have room for one more arrival, besides those that are on their way.
void check_room(Engine& engine, const MBarrier& barrier, const ThreadEvent& event) {
  if (barrier.pending > (engine.checks ? barrier.promised : 0)) return;
  if (barrier.pending == 0 && barrier.issued_bytes > barrier.expected_bytes)
    engine.abort(explain_bytes(engine, barrier));
  report_surplus(engine, barrier, event, false);
}

/// Counts one arrival, by or for `event`, and ends the phase if that was all it lacked.
void count_arrival(Engine& engine, MBarrier& barrier, const ThreadEvent& event) {
  --barrier.pending;
  barrier.arrivers.push_back(event);
  advance(engine, barrier, event);
}

/// Notes that `issuer` starts asynchronous work that the present phase of `barrier` waits for, and returns its event.
ThreadEvent commit_to_phase(Engine& engine, Thread& issuer, MBarrier& barrier) {
  check_not_early(engine, issuer, barrier);
  const ThreadEvent event = issuer.event(barrier.phase_end());
  if (!engine.checks) return event;
  // A copy publishes nothing that its issuer wrote. But it does prove that what its issuer waited for is over.
  issuer.publish(barrier.causes);
  barrier.causes.clock.raise(issuer.now(Track::thread).on(Track::progress));
  ++issuer.count(Track::thread);
  for (const Track track : {Track::barrier, Track::launch, Track::warp_step, Track::progress})
    barrier.released.clock.join_track(barrier.causes.clock, track, track);
  visit(engine, *barrier.block, event);
  return event;
}

MBarrier& operand_barrier(const Step& step, Space space) {
  MBarrier& barrier = find_barrier(step.engine, step.thread(), space, step.operand(0), step.site.op->buffer);
  if (barrier.block != &step.block()) visit(step.engine, *barrier.block, step.thread().event());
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
  barrier.expecter = step.thread().event();
}

void initialise(Step& step) {
  Thread& thread = step.thread();
  const Place place = locate(step.engine, thread, {Space::shared, step.operand(0), 8, 8, step.site.op->buffer});
  const auto arrivals = static_cast<int32_t>(step.operand(1));
  if (arrivals < 1 || arrivals > kMaxCount) {
    misuse(step.engine, thread, name_of(step.run(), place),
           format("is initialised for {} arrivals, and counts from 1 to {}", arrivals, kMaxCount), "mend the count");
  }
  touch(step.engine, step.threads, {.event = thread.event(), .writes = true}, place, 8);
  if (step.engine.checks) step.block().history[place.offset() / kCellBytes].add_barrier();
  step.block().mbarriers[place.offset()] = {.block = place.block,
                                            .offset = place.offset(),
                                            .number = step.block().mbarriers_made++,
                                            .initialised = thread.event(),
                                            .arrivals = arrivals,
                                            .pending = arrivals};
}

// It counts as a write, which is what checks that the barrier is idle, and ends its life.
void invalidate(Step& step) {
  const MBarrier& barrier = operand_barrier(step, Space::shared);
  touch(step.engine, step.threads, {.event = step.thread().event(), .writes = true},
        {&barrier.block->shared[barrier.offset], barrier.block}, 8);
}

/// Counts all but the last of the arrivals that one arrive stands for.
void count_all_but_one(const Step& step, MBarrier& barrier) {
  const auto count = static_cast<int32_t>(step.operand(1));
  const int64_t room = barrier.pending - (step.engine.checks ? barrier.promised : 0);
  if (count < 1 || count > room) {
    misuse(step.engine, step.thread(), name_of(barrier),
           format("gets an arrive that counts for {}, but phase {} lacks {} of its {} arrivals", count, barrier.phases,
                  room, barrier.arrivals),
           "count for at least 1, and make the counts of a phase add up to the barrier's");
  }
  barrier.pending -= count - 1;
}

enum class Arrival : uint8_t { plain, expecting, many };

void arrive(Step& step, Arrival kind) {
  Thread& thread = step.thread();
  MBarrier& barrier = operand_barrier(step, step.attribute<Space>(0));
  check_not_early(step.engine, thread, barrier);
  check_room(step.engine, barrier, thread.event());
  if (kind == Arrival::expecting) expect_bytes(step, barrier);
  if (kind == Arrival::many) count_all_but_one(step, barrier);
  const ThreadEvent event = thread.event();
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
  count_arrival(step.engine, barrier, event);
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
  if (step.engine.checks && !knows_phases(thread, barrier, before)) report_lapped(step.engine, thread, barrier, before);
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
  if (barrier && !barrier->overwritten) {
    if (!engine.checks || barrier->last_user == thread.clock) return *barrier;
    const Stamp& made = barrier->initialised.stamp;
    if (thread.clock.reached(made) || thread.clock.reached(made.on(Track::fenced_init))) {
      barrier->last_user = thread.clock;
      return *barrier;
    }
    if (thread.knows(made)) return *barrier;
  }
  refuse_unready(engine, thread, *place.block, name_of(*thread.block->run, place, buffer), barrier);
}

bool knows_phases(const Thread& thread, const MBarrier& barrier, uint32_t phases) {
  if (thread.knows({barrier.block->id, phases, barrier.number, Track::barrier})) return true;
  return phases == barrier.phases && !barrier.earlier_had_copies &&
         std::ranges::all_of(barrier.earlier_arrivers, [&](const ThreadEvent& arrive) {
           return thread.knows(arrive.stamp) || thread.clock.passed(arrive.stamp);
         });
}

ThreadEvent promise_arrival(Engine& engine, Thread& issuer, MBarrier& barrier) {
  const ThreadEvent event = commit_to_phase(engine, issuer, barrier);
  if (engine.checks) check_room(engine, barrier, event);
  ++barrier.promised;
  barrier.promisers.push_back(event);
  return event;
}

void keep_promise(Engine& engine, MBarrier& barrier, const ThreadEvent& event) {
  barrier.promised = std::max<int64_t>(0, barrier.promised - 1);
  check_room(engine, barrier, event);
  count_arrival(engine, barrier, event);
}

ThreadEvent start_copy(Engine& engine, Thread& issuer, MBarrier& barrier, int64_t bytes, std::function<void()> move) {
  const ThreadEvent event = commit_to_phase(engine, issuer, barrier);
  barrier.issued_bytes += bytes;
  barrier.copies.push_back({event, bytes});
  barrier.block->copy_ops.emplace(barrier.offset, event.op);
  if (barrier.pending == 0 && barrier.issued_bytes == barrier.expected_bytes) check_lapping(engine, barrier, event);
  engine.start_transfer({&barrier, [&engine, &barrier, bytes, event, move = std::move(move)] {
                           move();
                           barrier.landed_bytes += bytes;
                           advance(engine, barrier, event);
                         }});
  return event;
}

namespace {

Models mbarrier_models() {
  return {
      {"mbarrier.init", initialise},
      {"mbarrier.invalidate", invalidate},
      {"mbarrier.arrive", [](Step& step) { arrive(step, Arrival::plain); }},
      {"mbarrier.arrive_many", [](Step& step) { arrive(step, Arrival::many); }},
      {"mbarrier.arrive_expect", [](Step& step) { arrive(step, Arrival::expecting); }},
      {"mbarrier.expect",
       [](Step& step) {
         MBarrier& barrier = operand_barrier(step, step.attribute<Space>(0));
         check_not_early(step.engine, step.thread(), barrier);
         expect_bytes(step, barrier);
         advance(step.engine, barrier, step.thread().event());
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
