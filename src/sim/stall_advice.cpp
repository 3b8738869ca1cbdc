// Which of the barriers that hold a stalled cluster is at fault. Most only wait for threads that another one holds.

#include "runtime/support.h"
#include "src/sim/advice.h"
#include "src/sim/memory.h"
#include "src/sim/models/multicast.h"
#include "src/sim/models/tensor_memory.h"

namespace heddle::sim {

using detail::format;
using ir::Id;
using State = Thread::State;

namespace {

int buffer_of(const MBarrier& barrier) { return buffer_at(*barrier.block->run, barrier.offset); }

bool is_awaited(const MBarrier& barrier) { return !barrier.waiters.empty() || barrier.polled; }

std::vector<const MBarrier*> awaited_barriers(const Cluster& cluster) {
  std::vector<const MBarrier*> barriers;
  for (const Block& block : cluster.blocks) {
    for (const auto& [offset, barrier] : block.mbarriers) {
      if (is_awaited(barrier)) barriers.push_back(&barrier);
    }
  }
  return barriers;
}

/// The other barrier of a pipeline's stage, or null.
const MBarrier* other_side(const MBarrier& barrier) {
  const Run& run = *barrier.block->run;
  const int other = Outline(run).other_side(buffer_of(barrier));
  if (other < 0) return nullptr;
  const auto found =
      barrier.block->mbarriers.find(barrier.offset - run.ranges[buffer_of(barrier)].begin + run.ranges[other].begin);
  return found == barrier.block->mbarriers.end() ? nullptr : &found->second;
}

bool is_full_side(const MBarrier& barrier) {
  return barrier.block->run->program().buffers[buffer_of(barrier)].name.ends_with(".full");
}

/// The threads that have taken a pipeline's stage, and so owe this barrier's phase its arrivals.
std::vector<const Thread*> holders(const MBarrier& barrier, const MBarrier& other) {
  // Stages start empty, so the producer is a phase ahead.
  const uint32_t phases = barrier.phases + (is_full_side(barrier) ? 0 : 1);
  std::vector<const Thread*> threads;
  for (size_t index = 0; index < other.last_waits.size(); ++index) {
    if (other.last_waits[index].op != kKernelEnd && other.last_waits[index].phases == phases)
      threads.push_back(&barrier.block->threads[index]);
  }
  return threads;
}

/// Whether a thread that holds the stage has gone on to another of the same pipeline, or has ended.
bool is_left_behind(const MBarrier& barrier, const MBarrier& other) {
  const std::vector<const Thread*> threads = holders(barrier, other);
  return std::ranges::any_of(barrier.block->mbarriers, [&](const auto& entry) {
    const MBarrier& next = entry.second;
    const bool is_starved = buffer_of(next) == buffer_of(other) && next.pending > 0;
    return std::ranges::any_of(threads, [&](const Thread* thread) {
      return thread->state == State::exited || (is_starved && std::ranges::count(next.waiters, thread) != 0);
    });
  });
}

std::string lacks_arrivals(const MBarrier& barrier) {
  const std::string arrive = arrive_on(*barrier.block->run, buffer_of(barrier));
  if (barrier.pending == barrier.arrivals)
    return format("{} gets no arrival: {} for every step", name_of(barrier), arrive);
  return format("{} gets {} of its {} arrivals: mend its count, or let all that it counts {}", name_of(barrier),
                barrier.arrivals - barrier.pending, barrier.arrivals, arrive);
}

/// Advice for a barrier at which nothing in the kernel arrives, or nothing that still runs.
std::optional<std::string> without_arrivers(const MBarrier& barrier, const Cluster& cluster) {
  const Run& run = *barrier.block->run;
  const Outline code(run);
  if (code.first_in(code.whole(), code.arrives_on(-1))) return std::nullopt;
  const Outline::Test arrives = code.arrives_on(buffer_of(barrier));
  std::optional<Id> arrive = code.first_in(code.whole(), arrives);
  if (!arrive) return format("nothing arrives on {}: {}", name_of(barrier), arrive_on(run, buffer_of(barrier)));
  const SourceLine line = code.line(*arrive);
  for (; arrive; arrive = code.first_in({*arrive + 1, code.whole().end}, arrives)) {
    for (const Block& block : cluster.blocks) {
      for (const Warp& warp : block.warps) {
        const auto first = static_cast<size_t>(&warp - block.warps.data()) * 32;
        const auto lanes = std::span(block.threads).subspan(first, std::min<size_t>(32, block.threads.size() - first));
        const auto is_live = [](const Thread& lane) { return lane.state != State::exited; };
        if (std::ranges::any_of(lanes, is_live) && code.can_reach(lanes[0], *arrive)) return std::nullopt;
      }
    }
  }
  return format("{}. The role that arrives, at {}, has ended: compare its number of steps with the waiter's",
                lacks_arrivals(barrier), line);
}

/// The bytes that a phase's copies bring to a buffer.
int64_t bytes_into(const MBarrier& barrier, int buffer) {
  int64_t bytes = 0;
  for (const MBarrier::Copy& copy : barrier.copies)
    bytes += barrier.block->run->program().ops[copy.event.op].buffer == buffer ? copy.bytes : 0;
  return bytes;
}

/// Whether a set of barriers may be meant to have a buffer filled: its copies have done so before, or nothing does.
bool may_be_filled(const MBarrier& barrier, int buffer) {
  const Run& run = *barrier.block->run;
  const std::vector<ir::Op>& ops = run.program().ops;
  bool is_copied = false;
  for (const auto& [offset, op] : barrier.block->copy_ops) {
    if (ops[op].buffer == buffer && buffer_at(run, offset) == buffer_of(barrier)) return true;
    is_copied |= ops[op].buffer == buffer;
  }
  const Outline code(run);
  const auto uses_otherwise = [&](const ir::Op& op, const ir::Instruction& entry) {
    const bool is_load = entry.family.starts_with("tma.") || entry.family == "bulk.load";
    return op.buffer == buffer && entry.family != "load" && entry.family != "ldmatrix" &&
           entry.family != "bulk.store" && !is_load;
  };
  return !is_copied && !code.first_in(code.whole(), uses_otherwise);
}

}  // namespace

std::string unloaded_buffers(const MBarrier& barrier) {
  const ir::Program& program = barrier.block->run->program();
  const int64_t missing = barrier.expected_bytes - barrier.issued_bytes;
  const int own = buffer_of(barrier);
  const int64_t stages = element_count(program.buffers[own].shape);
  // The leader of a pair expects the bytes of both blocks.
  const bool is_paired = barrier.block->tensor_memory && barrier.block->tensor_memory->blocks == 2;
  const auto explains = [&](int64_t bytes) { return bytes == missing || (is_paired && 2 * bytes == missing); };
  std::vector<std::string> all;
  std::vector<std::string> alone;
  int64_t total = 0;
  for (int number = 0; number < std::ssize(program.buffers); ++number) {
    const ir::Buffer& buffer = program.buffers[number];
    if (buffer.space != Space::shared || buffer.shape.empty() || bytes_into(barrier, number) != 0 ||
        !may_be_filled(barrier, number))
      continue;
    const bool has_stages = buffer.shape[0] == stages;
    if (!has_stages && Outline(*barrier.block->run).other_side(own) >= 0) continue;
    const int64_t bytes = element_count(buffer.shape) * buffer.type.bits() / 8 / (has_stages ? stages : 1);
    total += bytes;
    all.push_back(format("'{}'", buffer.name));
    if (explains(bytes)) alone.push_back(all.back());
  }
  return explains(total) ? detail::join(all, " and ") : detail::join(alone, " or ");
}

std::optional<Culprit> find_culprit(const Engine& engine, const Cluster& cluster) {
  const std::vector<const MBarrier*> awaited = awaited_barriers(cluster);
  const auto left_behind = [&](bool full_side) -> std::optional<Culprit> {
    for (const MBarrier* barrier : awaited) {
      const MBarrier* other = other_side(*barrier);
      if (barrier->pending > 0 && other && is_full_side(*barrier) == full_side && is_left_behind(*barrier, *other))
        return Culprit{barrier, lacks_arrivals(*barrier)};
    }
    return std::nullopt;
  };
  for (const MBarrier* barrier : awaited) {
    if (barrier->pending == 0) continue;
    if (std::optional<std::string> fix = without_arrivers(*barrier, cluster)) return Culprit{barrier, *fix};
  }
  if (std::optional<Culprit> uncommitted = left_behind(true)) return uncommitted;
  for (const MBarrier* barrier : awaited) {
    if (barrier->pending == 0 && !find_unmatched(cluster, barrier) && !unloaded_buffers(*barrier).empty())
      return Culprit{barrier};
  }
  if (std::optional<Culprit> unreleased = left_behind(false)) return unreleased;
  for (const MBarrier* barrier : awaited) {
    if (barrier->pending == 0 && barrier->issued_bytes != 0) return Culprit{barrier};
  }
  if (const Multicast* multicast = find_unmatched(cluster)) return Culprit{nullptr, unmatched_fix(engine, *multicast)};
  return std::nullopt;
}

std::string stall_fix(const Cluster& cluster) {
  std::set<std::string> names;
  bool loops = false;
  for (const MBarrier* barrier : awaited_barriers(cluster)) {
    const MBarrier* other = other_side(*barrier);
    // A stage that its other side has not taken yet is held up elsewhere.
    if (!other || !holders(*barrier, *other).empty())
      names.insert(barrier->block->run->program().buffers[buffer_of(*barrier)].name);
  }
  for (const Block& block : cluster.blocks) {
    for (size_t id = 0; id < block.named_barriers.size(); ++id) {
      if (!block.named_barriers[id].waiters.empty()) names.insert(block.run->program().named_barriers[id]);
    }
    loops |= std::ranges::count(block.threads, State::looping, &Thread::state) != 0;
  }
  if (!cluster.barrier.waiters.empty()) names.insert("the cluster's barrier (cluster_arrive)");
  if (loops)
    return "let the loop change what its condition depends on, or see that the write which it waits for is made";
  if (names.empty()) return "compare each role's number of steps with the others'";
  return format(
      "an arrival is missing, or comes only after a wait that needs it, at {}: compare the count with the threads "
      "that get there, and each role's number of steps with the others'",
      detail::join(names, " or "));
}

}  // namespace heddle::sim
