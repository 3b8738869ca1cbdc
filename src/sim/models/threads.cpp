#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

using detail::format;

namespace {

void shuffle(Step& step) {
  for (Thread& thread : step.threads) {
    const int lane = thread.lane();
    const auto given = static_cast<int>(thread.in[1] % 32);
    int source = std::array{given, lane - given, lane + given, lane ^ given}[step.attribute(0)];
    if (source < 0 || source > 31) source = lane;
    thread.out[0] = source < std::ssize(step.threads) ? step.threads[source].in[0] : ~uint32_t{0};
  }
}

/// Ends a round of `barrier` if all have come.
void settle(Engine& engine, CountingBarrier& barrier) {
  if (barrier.arrived < barrier.expected) return;
  barrier.published = std::exchange(barrier.released, {}).clock;
  barrier.arrived = 0;
  barrier.warps = 0;
  barrier.waited = std::exchange(barrier.waiting, 0);
  barrier.earlier_arrivals.swap(barrier.arrivals);
  barrier.arrivals.clear();
  ++barrier.rounds;
  for (Thread* waiter : std::exchange(barrier.waiters, {})) {
    waiter->acquire(barrier.published);
    engine.wake(*waiter);
  }
}

void wait_at(const Step& step, CountingBarrier& barrier) {
  for (Thread& thread : step.threads) barrier.waiters.push_back(&thread);
  step.wait();
}

[[noreturn]] void misuse(const Step& step, const std::string& name, const std::string& problem,
                         const std::optional<ThreadEvent>& other, const std::string& fix) {
  Finding finding{.kind = Finding::Kind::barrier_misuse, .object = name, .message = problem, .fix = fix};
  if (other) finding.parties.push_back(step.engine.party(*other, "came first"));
  finding.parties.push_back(step.engine.party(step.thread().event(), "executes " + step.site.entry->mnemonic()));
  step.engine.abort(std::move(finding));
}

/// An arrival counts in whichever round is open, so a warp must be sure that the last is over before it comes.
void check_round(const Step& step, const CountingBarrier& barrier, const std::string& name) {
  const int warp = step.thread().warp();
  const auto is_mine = [&](const ThreadEvent& arrival) { return arrival.stamp.index == warp; };
  const auto refuse = [&](const std::vector<ThreadEvent>& round, const ThreadEvent& other) {
    if (const auto mine = std::ranges::find_if(round, is_mine); mine != round.end()) {
      misuse(step, name, format("warp {} can arrive at {} twice in one round", warp, name), *mine,
             format("let the warp wait for the round to end: with sync in place of arrive on {}, or on another barrier "
                    "that the others reach afterwards",
                    name));
    }
    misuse(step, name, format("warp {} can arrive at {} while a round of other warps is still open", warp, name), other,
           format("count all the warps that use {} at once, give each group a barrier of its own, or let this warp "
                  "wait for that round to end",
                  name));
  };
  if ((barrier.warps >> warp & 1) != 0) refuse(barrier.arrivals, barrier.arrivals[0]);
  // A round of one warp is over as soon as it starts.
  if ((barrier.waited >> warp & 1) != 0 || barrier.earlier_arrivals.size() < 2) return;
  for (const ThreadEvent& arrival : barrier.earlier_arrivals) {
    const auto knows = [&](const Thread& lane) { return lane.knows(arrival.stamp); };
    if (std::ranges::none_of(step.threads, knows)) refuse(barrier.earlier_arrivals, arrival);
  }
}

void named_barrier(const Step& step, uint64_t id, int expected, bool waits) {
  const std::vector<std::string>& names = step.run().program().named_barriers;
  if (id >= names.size()) {
    misuse(step, "", format("there is no named barrier {}; the kernel has {}", static_cast<int32_t>(id), names.size()),
           {}, "keep the index within the set");
  }
  CountingBarrier& barrier = step.block().named_barriers[id];
  if (barrier.arrived != 0 && barrier.expected != expected) {
    misuse(step, names[id],
           format("{} is used for {} threads and for {} at once", names[id], barrier.expected, expected),
           barrier.arrivals[0], "use one count, or two barriers");
  }
  if (step.engine.checks) check_round(step, barrier, names[id]);
  const uint32_t warp = 1U << step.thread().warp();
  barrier.arrivals.push_back(step.thread().event(step.thread().now(Track::warp_step)));
  barrier.warps |= warp;
  if (waits) barrier.waiting |= warp;
  barrier.expected = expected;
  barrier.arrived += 32;
  for (Thread& thread : step.threads) thread.release(barrier.released);
  if (waits) wait_at(step, barrier);
  settle(step.engine, barrier);
}

void cluster_arrive(Step& step) {
  Cluster& cluster = *step.block().cluster;
  CountingBarrier& barrier = cluster.barrier;
  if (step.thread().cluster_arrivals != step.thread().cluster_waits) {
    misuse(step, "the cluster's barrier", "a warp arrives at the cluster's barrier twice with no wait between", {},
           "pair each cluster_arrive with a cluster_wait");
  }
  for (Thread& thread : step.threads) {
    ++thread.cluster_arrivals;
    if (step.attribute(0) == 0) {
      thread.release(barrier.released);
    } else {
      barrier.released.clock.raise(thread.now(Track::fenced_init));
      barrier.released.clock.raise(thread.now(Track::warp_step));
    }
  }
  barrier.expected = static_cast<int>(cluster.blocks.size() * step.block().threads.size());
  barrier.arrived += static_cast<int>(step.threads.size());
  settle(step.engine, barrier);
}

void cluster_wait(Step& step) {
  CountingBarrier& barrier = step.block().cluster->barrier;
  for (Thread& thread : step.threads) ++thread.cluster_waits;
  if (barrier.rounds < step.thread().cluster_waits) return wait_at(step, barrier);
  for (Thread& thread : step.threads) thread.acquire(barrier.published);
}

/// Growing waits until other warpgroups have given up enough.
void set_registers(Step& step) {
  Block& block = step.block();
  step.wait();
  block.growing.push_back(step.threads);
  for (size_t next = 0; next < block.growing.size();) {
    const std::span<Thread> group = block.growing[next];
    int& held = block.warpgroups[group[0].index / 128].registers;
    const auto wanted = static_cast<int>(group[0].site->entry->attributes[0]);
    if (wanted - held > block.free_registers) {
      ++next;
      continue;
    }
    block.free_registers -= wanted - held;
    held = wanted;
    for (Thread& thread : group) step.engine.wake(thread);
    block.growing.erase(block.growing.begin() + static_cast<ptrdiff_t>(next));
    next = 0;
  }
}

void give(const Step& step, uint64_t value) {
  for (Thread& thread : step.threads) thread.out[0] = value;
}

// {Combine, DType}
void redux(Step& step) {
  uint64_t total = step.operand(0);
  for (const Thread& thread : step.threads.subspan(1))
    total = combined(step.attribute<Combine>(0), step.type_attribute(1), total, thread.in[0]);
  give(step, total);
}

// {of all lanes}
void match(Step& step) {
  for (Thread& thread : step.threads) {
    uint64_t equals = 0;
    for (const Thread& other : step.threads) equals |= uint64_t{other.in[0] == thread.in[0]} << other.lane();
    const bool is_all = equals == detail::low_bits(static_cast<int>(step.threads.size()));
    thread.out[0] = step.attribute(0) != 0 ? uint64_t{is_all} : equals;
  }
}

uint32_t block_position(const Step& step) { return step.run().position(step.block().id)[step.attribute(0)]; }

Models thread_models() {
  return {
      {"thread_index", [](Step& step) { give(step, step.thread().index); }},
      {"block_index", [](Step& step) { give(step, block_position(step)); }},
      {"grid_size", [](Step& step) { give(step, step.run().grid[step.attribute(0)]); }},
      {"index_in_cluster",
       [](Step& step) { give(step, block_position(step) % step.run().program().plan.cluster[step.attribute(0)]); }},
      {"cluster_rank", [](Step& step) { give(step, step.block().rank); }},
      {"elect",
       [](Step& step) {
         give(step, 0);
         step.thread().out[0] = 1;
       }},
      {"shuffle", shuffle},
      {"ballot",
       [](Step& step) {
         uint64_t votes = 0;
         for (const Thread& thread : step.threads) votes |= thread.in[0] << thread.lane();
         give(step, votes);
       }},
      {"redux", redux},
      {"match", match},
      {"sync_warp",
       [](Step& step) {
         Released all;
         for (Thread& thread : step.threads) thread.release(all);
         for (Thread& thread : step.threads) thread.acquire(all.clock);
       }},
      {"named_barrier",
       [](Step& step) { named_barrier(step, step.operand(0), step.attribute<int>(0), step.attribute(1) != 0); }},
      {"sync_block",
       [](Step& step) { named_barrier(step, 0, static_cast<int>(step.block().warps.size()) * 32, true); }},
      {"cluster_arrive", cluster_arrive},
      {"cluster_wait", cluster_wait},
      {"set_registers", set_registers},
  };
}

const ModelSet kModels(thread_models);

}  // namespace
}  // namespace heddle::sim
