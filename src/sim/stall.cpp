// Why nothing can go on: a collective that some threads missed, bytes that do not add up, or a hang.

#include "runtime/support.h"
#include "src/sim/advice.h"
#include "src/sim/memory.h"
#include "src/sim/models/checks.h"
#include "src/sim/models/mbarrier.h"

namespace heddle::sim {

using detail::format;
using State = Thread::State;

namespace {

constexpr size_t kMostParties = 8;

/// "0-15, 32, 64-95".
std::string as_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += format("{}{}", first == 0 ? "" : ", ", numbers[first]);
    if (last > first) text += format("-{}", numbers[last]);
  }
  return text;
}

template <class Barrier>
bool waits_on(const Thread& thread, const Barrier& barrier) {
  return std::ranges::find(barrier.waiters, &thread) != barrier.waiters.end();
}

/// The threads of a block that are not waiting at a barrier, for "who did not come".
std::string absent_from(const Block& block, const CountingBarrier& barrier) {
  std::vector<int> absent;
  for (const Thread& thread : block.threads) {
    if (!waits_on(thread, barrier)) absent.push_back(thread.index);
  }
  return as_ranges(absent);
}

/// What a stuck thread waits for, and the barrier's name if it has one.
std::pair<std::string, std::string> describe_wait(const Thread& thread) {
  const Block& block = *thread.block;
  if (thread.state == State::exited) return {"has exited", ""};
  if (thread.state == State::looping)
    return {"spins in this loop, and nothing that can still run changes what it reads", ""};
  if (thread.state == State::gathering)
    return {format("waits for the rest of its group at {}", thread.site->entry->mnemonic()), ""};
  for (const auto& [offset, barrier] : block.mbarriers) {
    if (!waits_on(thread, barrier)) continue;
    std::vector<std::string> lacks;
    if (barrier.pending > 0) lacks.push_back(format("{} of its {} arrivals", barrier.pending, barrier.arrivals));
    if (barrier.expected_bytes > barrier.landed_bytes)
      lacks.push_back(
          format("{} of its {} bytes", barrier.expected_bytes - barrier.landed_bytes, barrier.expected_bytes));
    return {format("waits on {} for phase {} (parity {}), which lacks {}", name_of(barrier), barrier.phases,
                   barrier.phases % 2, detail::join(lacks, " and ")),
            name_of(barrier)};
  }
  for (size_t id = 0; id < block.named_barriers.size(); ++id) {
    const CountingBarrier& barrier = block.named_barriers[id];
    if (!waits_on(thread, barrier)) continue;
    const std::string& name = block.run->program().named_barriers[id];
    return {format("waits at {}, which {} of its {} threads have reached; threads {} are not waiting there", name,
                   barrier.arrived, barrier.expected, absent_from(block, barrier)),
            name};
  }
  if (const CountingBarrier& barrier = block.cluster->barrier; waits_on(thread, barrier)) {
    return {format("waits at the cluster's barrier, which {} of its {} threads have reached", barrier.arrived,
                   block.threads.size() * block.cluster->blocks.size()),
            "the cluster's barrier"};
  }
  return {format("waits in {}", thread.site->entry->mnemonic()), ""};
}

/// A group that is partly at a collective. If the rest is only held up by something else, that is the hang to report.
std::optional<Finding> find_divergence(const Engine& engine, Block& block) {
  for (const Thread& thread : block.threads) {
    if (thread.state != State::gathering) continue;
    const size_t size = thread.site->entry->group == ir::Group::warp ? 32 : 128;
    const std::span<Thread> group = block.threads_from(thread.index / size * size, size);
    const auto passed_by = [&](const Thread& other) {
      return other.state == State::exited || (other.site != thread.site && other.site->id > thread.site->id);
    };
    if (std::ranges::any_of(group, passed_by) || (size == 128 && group.size() < size))
      return explain_divergence(engine, group, *thread.site);
  }
  return std::nullopt;
}

}  // namespace

Finding explain_divergence(const Engine& engine, std::span<Thread> group, const Site& site) {
  std::vector<int> came;
  std::vector<int> absent;
  for (const Thread& thread : group)
    (thread.state == State::gathering && thread.site == &site ? came : absent).push_back(thread.index);
  const std::vector<Thread>& threads = group[0].block->threads;
  Finding finding{
      .kind = Finding::Kind::divergence,
      .message = format("a whole {} must execute {} together, but threads {} came and {}",
                        site.entry->group == ir::Group::warp ? "warp" : "warpgroup", site.entry->mnemonic(),
                        as_ranges(came), absent.empty() ? "the block has no more" : as_ranges(absent) + " did not"),
      .parties = {engine.party(threads[came[0]].event(), "has reached it")},
      .fix = "move it out of the branch or loop, or make the condition the same for the whole group"};
  const auto stopped = std::ranges::find_if(absent, [&](int index) { return threads[index].state > State::running; });
  if (stopped != absent.end())
    finding.parties.push_back(engine.party(threads[*stopped].event(), describe_wait(threads[*stopped]).first));
  return finding;
}

Finding explain_stall(const Engine& engine, std::list<Cluster>& clusters) {
  Finding hang{.kind = Finding::Kind::hang, .message = "no thread can go on"};
  std::set<std::pair<const Site*, std::string>> shown;
  for (Cluster& cluster : clusters) {
    for (Block& block : cluster.blocks) {
      if (std::optional<Finding> divergence = find_divergence(engine, block)) return *divergence;
      if (std::optional<Finding> unmet = find_unmet_obligation(engine, block)) return *unmet;
      for (const Thread& thread : block.threads) {
        if (thread.state == State::exited || hang.parties.size() == kMostParties) continue;
        Finding::Party party = engine.party(thread.event(), "");
        if (!shown.emplace(thread.site, party.role).second) continue;
        std::string object;
        std::tie(party.action, object) = describe_wait(thread);
        if (hang.object.empty()) hang.object = object;
        hang.parties.push_back(std::move(party));
      }
    }
    if (!hang.fix.empty()) continue;
    if (const std::optional<Culprit> culprit = find_culprit(engine, cluster)) {
      if (culprit->fix.empty()) return explain_bytes(engine, *culprit->barrier);
      if (culprit->barrier) hang.object = name_of(*culprit->barrier);
      hang.fix = culprit->fix;
    }
  }
  if (hang.fix.empty()) hang.fix = stall_fix(clusters.front());
  if (const Run& run = *clusters.front().blocks[0].run; run.started < run.clusters) {
    hang.message += format("; {} of the grid's {} clusters have not started, since the device holds {} at once",
                           run.clusters - run.started, run.clusters, run.max_clusters);
    const auto polls = [](const Thread& thread) { return thread.state == State::looping && thread.listened; };
    if (std::ranges::any_of(clusters.front().blocks[0].threads, polls))
      hang.fix += "; a block may wait for a later one only if the whole grid fits the device";
  }
  return hang;
}

}  // namespace heddle::sim
