// Which sync reaches from one thread to another, and the advice on mbarriers' phases.

#include "src/sim/advice.h"

#include "runtime/support.h"
#include "src/sim/memory.h"

namespace heddle::sim {

using detail::format;
using ir::Id;

namespace {

const std::string& buffer_name(const Run& run, int buffer) { return run.program().buffers[buffer].name; }

std::string with_slot_call(const Run& run, int barriers, const char* on_full, const char* on_empty) {
  const std::string& name = buffer_name(run, barriers);
  if (Outline(run).other_side(barriers) < 0) return name;
  return format("{} (a slot's {})", name, name.ends_with(".full") ? on_full : on_empty);
}

bool in_one_cluster(const Run& run, const ThreadEvent& a, const ThreadEvent& b) {
  const uint32_t size = run.program().plan.cluster_size();
  return (a.block - run.first_block) / size == (b.block - run.first_block) / size;
}

/// The pair that was found may be closer than others that share the memory, so the widest sync comes first.
std::string sync_in_block(const Run& run, const ThreadEvent& first, const ThreadEvent& second) {
  const Outline code(run);
  const Outline::Span role = code.role_around(first.op);
  const bool in_roles = role != code.whole() && code.role_around(second.op) != code.whole();
  if (in_roles && role != code.role_around(second.op)) return "an mbarrier or a NamedBarrier that both roles use";
  const char* wide = in_roles ? "sync_role" : "sync_block";
  if (first.thread / 32 == second.thread / 32)
    return format("{}, or sync_warp if no other warp shares the memory", wide);
  return wide;
}

/// Whether one lane's arrive follows the access, with nothing to bring it the other lanes' accesses.
bool lacks_warp_sync(const Engine& engine, const ThreadEvent& first, int barriers, Id arrive) {
  const Run& run = engine.run_of(first.block);
  const Outline code(run);
  const Thread* thread = engine.thread_of(first);
  // For a wait, it is enough that the lanes come together.
  const bool is_wait = first.op != kKernelEnd && code.barriers_of(first.op) >= 0;
  const auto meets = [&](const ir::Op& op, const ir::Instruction& entry) {
    return code.arrives_on(barriers)(op, entry) || entry.family == "wgmma.wait" ||
           ((is_wait || is_sync(op, entry)) && entry.group != ir::Group::thread);
  };
  if (!thread || first.stamp.track != Track::thread || code.next_after(first.op, meets) != arrive) return false;
  const auto threads =
      std::ranges::count_if(thread->block->threads,
                            [&](const Thread& each) { return each.lane() == 0 && code.can_reach(each, arrive); }) *
      32;
  return std::ranges::any_of(thread->block->mbarriers, [&](const auto& each) {
    return buffer_at(run, each.first) == barriers && each.second.arrivals < threads;
  });
}

/// The part of a handover through mbarriers that the kernel lacks, if its text shows one.
std::optional<std::string> missing_part(const Engine& engine, const Handover& handover, int barriers) {
  const Run& run = engine.run_of(handover.first.block);
  const Outline code(run);
  const Id first = handover.first.op;
  const Id second = handover.second.op;
  const Outline::Span role = code.role_around(second);
  const Id limit = role == code.role_around(first) && code.loop_around(second) ? code.loop_around(second)->end : second;
  if (!code.first_in({role.first, limit}, code.waits_on(barriers)))
    return format("{} before {}", wait_on(run, barriers), code.line(second));
  const std::optional<Id> arrive = code.next_after(first, code.arrives_on(barriers));
  if (!arrive) return format("{} after {}", arrive_on(run, barriers), code.line(first));
  if (lacks_warp_sync(engine, handover.first, barriers, *arrive)) {
    return format(
        "the arrive on {} at {} stands only for the threads that make it: call sync_warp before it if one lane of each "
        "warp does, or sync all that it stands for",
        buffer_name(run, barriers), code.line(*arrive));
  }
  return std::nullopt;
}

/// Advice for a thread whose last wait on one of some mbarriers passed on a phase that it had seen already.
std::optional<std::string> find_stale_wait(const Block& block, const ThreadEvent& event, int barriers) {
  for (const auto& [offset, barrier] : block.mbarriers) {
    if (event.block != block.id || buffer_at(*block.run, offset) != barriers || barrier.last_waits.empty()) continue;
    if (const MBarrier::LastWait& last = barrier.last_waits[event.thread]; last.repeated)
      return stale_wait_fix(barrier, last);
  }
  return std::nullopt;
}

/// The mbarriers that may be meant to order two events: the first's role arrives on them, and either nothing waits on
/// them or the second does, from another role or block.
std::vector<int> channels_between(const Run& run, const ThreadEvent& first, const ThreadEvent& second) {
  const Outline code(run);
  const Outline::Span role = code.role_around(second.op);
  const bool is_apart = first.block != second.block || (role != code.role_around(first.op) && role != code.whole());
  std::vector<int> channels;
  for (int buffer = 0; buffer < std::ssize(run.program().buffers); ++buffer) {
    const auto releases = [&](const ir::Op& op, const ir::Instruction& entry) {
      return entry.family != "mbarrier.arrive_expect" && code.arrives_on(buffer)(op, entry);
    };
    if (code.next_after(first.op, releases) && (!code.first_in(code.whole(), code.waits_on(buffer)) ||
                                                (is_apart && code.first_in(role, code.waits_on(buffer)))))
      channels.push_back(buffer);
  }
  return channels;
}

}  // namespace

std::string wait_on(const Run& run, int barriers) {
  return "wait on " + with_slot_call(run, barriers, "wait", "acquire");
}

std::string arrive_on(const Run& run, int barriers) {
  return "arrive on " + with_slot_call(run, barriers, "commit, or for TMA its acquire", "release");
}

std::string handover_fix(const Engine& engine, const Handover& handover) {
  const ThreadEvent& first = handover.first;
  const ThreadEvent& second = handover.second;
  const Run& run = engine.run_of(first.block);
  const Outline code(run);
  if (!in_one_cluster(run, first, second) || (first.block != second.block && !handover.is_shared)) {
    return format(
        "order the blocks with a release store and an acquire load of a flag, with sync_block before the one and "
        "after the other{}; or use two launches",
        in_one_cluster(run, first, second) ? ", or with sync_cluster if only one cluster shares the memory" : "");
  }
  if (handover.barriers >= 0) {
    // A producer that comes round to its own copy has not acquired the stage.
    const int other = code.other_side(handover.barriers);
    if (first.op == second.op && other >= 0 && !code.first_in(code.role_around(second.op), code.waits_on(other)))
      return format("{} before {}", wait_on(run, other), code.line(second.op));
    return missing_part(engine, handover, handover.barriers)
        .value_or(format("let every warp {} after {}, and not before; and {} before {}",
                         arrive_on(run, handover.barriers), code.line(first.op), wait_on(run, handover.barriers),
                         code.line(second.op)));
  }
  if (const Thread* thread = engine.thread_of(second);
      thread && thread->cluster_arrivals > thread->cluster_waits &&
      code.first_in({first.op, second.op}, is_family("cluster_arrive")))
    return format("the cluster_arrive between them needs its cluster_wait before {}", code.line(second.op));
  const std::vector<int> channels = channels_between(run, first, second);
  for (const int barriers : channels) {
    if (std::optional<std::string> part = missing_part(engine, handover, barriers)) return *part;
  }
  // Where nothing waits for what the second hands over, the first may simply have come too soon.
  for (const int barriers : channels_between(run, second, first)) {
    if (!code.first_in(code.whole(), code.waits_on(barriers)))
      return format("{} before {}", wait_on(run, barriers), code.line(first.op));
  }
  if (channels.size() == 1) return handover_fix(engine, {first, second, channels[0]});
  if (first.block == second.block) {
    const bool is_next_pass =
        second.op < first.op && code.loop_around(first.op) && code.loop_around(first.op)->holds(second.op);
    return format(
        "put a barrier between them: {}{}", sync_in_block(run, first, second),
        is_next_pass ? format("; it goes before the loop comes round to {} again", code.line(second.op)) : "");
  }
  return code.role_around(first.op) == code.whole()
             ? "put a barrier between them: sync_cluster"
             : "put a barrier between them: an mbarrier of the second's block, with_scope(Scope::cluster)";
}

std::string surplus_fix(const MBarrier& barrier, const ThreadEvent& last, const ThreadEvent& next) {
  const Run& run = *barrier.block->run;
  const Outline code(run);
  const std::string name = name_of(barrier);
  const int own = buffer_at(run, barrier.offset);
  const int other = code.other_side(own);
  const int unwaited = code.unwaited_barriers();
  const bool arrives_twice = last.block == next.block && last.thread == next.thread;
  if (other >= 0) {
    if (std::optional<std::string> fix = find_stale_wait(*barrier.block, next, other)) return *fix;
    if (!code.first_in({code.role_around(next.op).first, next.op}, code.waits_on(other)))
      return format("{} before {}", wait_on(run, other), code.line(next.op));
    if (arrives_twice)
      return format("{} for every stage, and arrive on {} only once for each", wait_on(run, other), name);
    return format("{} counts {} in a phase: give the pipeline the number of threads or warps that really use it", name,
                  barrier.arrivals);
  }
  if (unwaited >= 0 && (unwaited == own || arrives_twice))
    return format("{} before the next phase's arrivals: the kernel arrives there, and never waits",
                  wait_on(run, unwaited));
  const std::string next_phase = format("if this is meant for the next phase, wait on {} first", name);
  if (!arrives_twice && last.block == next.block && last.op == next.op && last.thread / 128 != next.thread / 128 &&
      code.first_in({next.op, next.op + 1}, is_family("mbarrier.arrive_expect")))
    return format(
        "each warpgroup that makes a load issues it, and {} counts {} in a phase: let one alone make it, with if_ or "
        "`when`; "
        "or count one for each",
        name, barrier.arrivals);
  if (!arrives_twice) {
    return format("{} counts {} in a phase: count every thread that arrives, or let fewer arrive; {}", name,
                  barrier.arrivals, next_phase);
  }
  if (!is_arrive(run.program().ops[next.op], run.program().instruction(run.program().ops[next.op])))
    return format("expect the bytes of all the phase's copies in its arrive; {}", next_phase);
  if (run.program().instruction(run.program().ops[next.op]).family != "mbarrier.arrive_expect")
    return format("{} counts {} in a phase: raise its count; {}", name, barrier.arrivals, next_phase);
  return format(
      "each load makes an arrival, and {} counts {} in a phase: count one for each load, or call arrive_expecting once "
      "for all their bytes and pass {{.arrive = false}}; {}",
      name, barrier.arrivals, next_phase);
}

std::string stale_wait_fix(const MBarrier& barrier, const MBarrier::LastWait& wait) {
  const Outline code(*barrier.block->run);
  const bool has_slots = code.other_side(buffer_at(*barrier.block->run, barrier.offset)) >= 0;
  return format("the wait at {} has passed twice on one phase of {}: {}", code.line(wait.op), name_of(barrier),
                has_slots ? "advance the slot after each step" : "flip the parity after each wait");
}

std::string unseen_phase_fix(const MBarrier& barrier) {
  return format(
      "wait on {} for each phase before the next one's arrivals; or raise its count, if they are meant for one phase",
      name_of(barrier));
}

std::string lapping_fix(const Engine& engine, const MBarrier& barrier, const ThreadEvent& wait,
                        const ThreadEvent& ender) {
  const Run& run = *barrier.block->run;
  const Outline code(run);
  const int own = buffer_at(run, barrier.offset);
  const int other = code.other_side(own);
  if (std::optional<std::string> fix = find_stale_wait(*barrier.block, wait, own)) return *fix;
  if (std::optional<std::string> fix = find_stale_wait(*barrier.block, ender, other)) return *fix;
  if (wait.block == ender.block && wait.thread == ender.thread) return unseen_phase_fix(barrier);
  const int barriers = other < 0 && code.unwaited_barriers() != own ? code.unwaited_barriers() : other;
  std::string fix =
      "hold the next phase back until every waiter has seen the last: " + handover_fix(engine, {wait, ender, barriers});
  // A pipeline's slots count their own parities.
  const bool has_seen_a_phase = !barrier.last_waits.empty() && barrier.last_waits[wait.thread].phases > 0;
  if (other >= 0 || barrier.phases > 1 || has_seen_a_phase) return fix;
  return format("if the wait is for the first phase of {}, give it parity 0; otherwise {}", name_of(barrier), fix);
}

}  // namespace heddle::sim
