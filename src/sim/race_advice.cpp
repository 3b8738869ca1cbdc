// The fix for a race.

#include "runtime/support.h"
#include "src/sim/advice.h"
#include "src/sim/memory.h"

namespace heddle::sim {

using detail::format;
using ir::Id;

namespace {

/// Asynchronous work that its issuer closes into groups and waits for.
struct Grouped {
  Track issued;
  const char *commit_family, *commit_call, *wait_family;
  /// What to do, where the wait is missing.
  const char* wait;
};

std::optional<Grouped> grouped(Track track) {
  switch (track) {
    case Track::wgmma:
    case Track::wgmma_of_four:
      return {{Track::wgmma_issued, "wgmma.commit", "wgmma_commit", "wgmma.wait",
               "call wgmma_wait for that MMA's group, in every warp"}};
    case Track::bulk_read:
      return {{Track::bulk_issued, "bulk.commit", "commit_stores", "bulk.wait",
               "let the store's issuer wait for that very group, with wait_stores_read"}};
    case Track::bulk_write:
      return {{Track::bulk_issued, "bulk.commit", "commit_stores", "bulk.wait",
               "let its issuer wait for the store's completion, with wait_stores and not wait_stores_read"}};
    case Track::copy:
      return {{Track::copy_issued, "cp_async.commit", "commit_copies", "cp_async.wait",
               "let the copy's issuer wait for its group, with wait_copies"}};
    default: return std::nullopt;
  }
}

bool same_thread(const ThreadEvent& a, const ThreadEvent& b) { return a.block == b.block && a.thread == b.thread; }

class Advisor {
 public:
  Advisor(const Engine& engine, const Race& race)
      : engine_(engine), race_(race), run_(*race.witness.block->run), code_(run_) {}

  std::string fix() const {
    const MemoryAccess& earlier = race_.earlier;
    const MemoryAccess& later = race_.later;
    if (earlier.atomic && later.atomic) return "give both atomics a scope that holds both threads: " + needed_scope();
    if (&engine_.run_of(earlier.event.block) != &run_) return between_launches();
    if (std::optional<std::string> text = half_ordered()) return *text;
    if (std::optional<std::string> text = competing_writes()) return *text;
    if (is_filling(earlier) && !later.writes) return read_and_copy(later, earlier);
    if (is_filling(later) && !earlier.writes) return read_and_copy(earlier, later);
    // With nothing between them, the order in which they ran says less than the order in which they are written.
    const bool swaps = !is_issue_known(earlier) && comes_first(later, earlier);
    return swaps ? put_before(later, earlier) : put_before(earlier, later);
  }

 private:
  bool is_filling(const MemoryAccess& touch) const {
    return race_.owner && touch.writes && touch.event.stamp.track == Track::barrier;
  }

  const MBarrier* barrier_of(const MemoryAccess& copy) const {
    const Stamp& stamp = copy.event.stamp;
    const Thread* waiter = stamp.track == Track::barrier ? engine_.thread_of({.block = stamp.block}) : nullptr;
    if (!waiter) return nullptr;
    for (const auto& [offset, barrier] : waiter->block->mbarriers) {
      if (barrier.number == stamp.index) return &barrier;
    }
    return nullptr;
  }

  bool comes_first(const MemoryAccess& a, const MemoryAccess& b) const {
    // Between blocks, a read is taken to want what the other writes.
    if (a.event.block != b.event.block && !race_.owner) return a.writes && !b.writes;
    const std::optional<Outline::Span> loop = code_.loop_around(a.event.op);
    if (!loop || !loop->holds(b.event.op))
      return a.event.op < b.event.op && code_.role_around(a.event.op).holds(b.event.op);
    // In a loop each follows the other, and the way that has no sync is the one that needs it.
    return is_unsynced(a, b) && !is_unsynced(b, a);
  }

  bool is_unsynced(const MemoryAccess& from, const MemoryAccess& to) const {
    const auto stops = [&](const ir::Op& op, const ir::Instruction& entry) {
      return &op == &run_.program().ops[to.event.op] || (is_sync(op, entry) && entry.group != ir::Group::thread);
    };
    return code_.next_after(from.event.op, stops) == to.event.op;
  }

  /// Whether a sync since the start of some asynchronous work has reached the later access.
  bool is_issue_known(const MemoryAccess& touch) const {
    Stamp stamp = touch.event.stamp;
    const std::optional<Grouped> work = grouped(stamp.track);
    if (&touch != &race_.earlier || (!work && stamp.track != Track::mma)) return false;
    if (stamp.track == Track::wgmma_of_four) stamp.index = touch.event.thread / 32;
    return race_.witness.knows(stamp.on(work ? work->issued : Track::mma_issued));
  }

  std::string needed_scope() const {
    const Run& other = engine_.run_of(race_.earlier.event.block);
    return other.device != run_.device ? "Scope::system" : (race_.owner ? "Scope::cluster" : "Scope::gpu");
  }

  std::string between_launches() const {
    const MemoryAccess& earlier = race_.earlier;
    const Run& other = engine_.run_of(earlier.event.block);
    if (run_.follows(other))
      return "this launch may start before the other has ended: call wait_for_previous_kernel before the access";
    if (const std::optional<Grouped> work = grouped(earlier.event.stamp.track); work && is_issue_known(earlier))
      return format("{}, before the signal", work->wait);
    if (other.device == run_.device) return "order the launches with a stream or an event, or signal between them";
    std::string order =
        "order the devices with sync_devices, or with send_signal after the first access and a wait before the second";
    if (!earlier.writes || !race_.later.writes) return order;
    return "give each device its own elements, or combine with atomics of Scope::system; if one is to replace the "
           "other, " +
           order;
  }

  /// Something reaches from the earlier access's thread, but does not publish its writes.
  std::optional<std::string> half_ordered() const {
    const Stamp& stamp = race_.earlier.event.stamp;
    if (stamp.track == Track::thread && race_.witness.clock.passed(stamp))
      return "an arrive at another block's barrier publishes writes only if both sides use with_scope(Scope::cluster)";
    if (race_.witness.observed.reached(stamp))
      return "the flag is read with relaxed order: use Order::acquire, or a fence of the flag's scope after the read";
    return std::nullopt;
  }

  /// Threads that run the same code on one element. No barrier can come between them.
  std::optional<std::string> competing_writes() const {
    const MemoryAccess& earlier = race_.earlier;
    const MemoryAccess& later = race_.later;
    if (same_thread(earlier.event, later.event)) return std::nullopt;
    const char* who = earlier.event.block == later.event.block ? "thread" : "block";
    const std::optional<Id> update = code_.update_of(earlier.event.op);
    if (update && update == code_.update_of(later.event.op)) {
      return format(
          "both read the element and write it back: make the update at {} one atomic, or give each {} its own elements",
          code_.line(*update), who);
    }
    if (!earlier.writes || !later.writes || earlier.event.op != later.event.op) return std::nullopt;
    if (is_filling(later) && earlier.event.stamp.epoch != later.event.stamp.epoch) return std::nullopt;
    std::string text =
        format("both write the same element: mend the index so that each {} has its own, or let only one write{}", who,
               is_filling(later) ? ""
                                 : (later.async_proxy ? "; to add them up, store with {.combine = Combine::add}"
                                                      : "; to combine them, use an atomic"));
    if (earlier.event.block != later.event.block || !code_.loop_around(later.event.op)) return text;
    return format("{}. If a later pass is to replace it, {}", text, put_before(earlier, later));
  }

  std::string await_copy(const MemoryAccess& copy, const MemoryAccess& second) const {
    const MBarrier* barrier = barrier_of(copy);
    if (!barrier) return "once the copy has been waited for, " + handover(copy, second);
    const std::string wait = format("wait on {} with parity {}, which marks the copy's end", name_of(*barrier),
                                    (copy.event.stamp.epoch - 1) % 2);
    if (barrier->block->id == second.event.block) return format("before {}, {}", code_.line(second.event.op), wait);
    MemoryAccess landed = copy;
    landed.event.block = barrier->block->id;
    return format("let the block that the copy ends in {}; then {}", wait, handover(landed, second));
  }

  /// The read wants either what the copy brings or what it replaces.
  std::string read_and_copy(const MemoryAccess& read, const MemoryAccess& copy) const {
    const MBarrier* barrier = barrier_of(copy);
    if (!barrier) return put_before(read, copy);
    const int barriers = buffer_at(run_, barrier->offset);
    const Id reading = read.event.op;
    const Id copying = copy.event.op;
    const int releases = code_.other_side(barriers);
    MBarrier::LastWait last;
    if (barrier->block->id == read.event.block && read.event.thread < barrier->last_waits.size())
      last = barrier->last_waits[read.event.thread];
    const bool saw_last_copy = last.phases > 0 && last.phases + 1 >= copy.event.stamp.epoch;
    // What the reader's code last does with the buffer, before the read: it fills it, waits for it or releases it.
    const auto concerns = [&](const ir::Op& op, const ir::Instruction& entry) {
      return &op == &run_.program().ops[copying] || code_.waits_on(barriers)(op, entry) ||
             (releases >= 0 && code_.arrives_on(releases)(op, entry));
    };
    const std::optional<Id> before = code_.last_in({code_.role_around(reading).first, reading}, concerns);
    const bool follows_wait = before && *before == last.op;

    std::string wait = await_copy(copy, read);
    if (!code_.loop_around(reading) && barrier->block->id != read.event.block && comes_first(copy, read)) return wait;
    const bool is_first = !code_.loop_around(reading) && comes_first(read, copy) && race_.was_written;
    if (!is_first &&
        (!race_.was_written || before == copying || (!saw_last_copy && barrier->block->id == read.event.block))) {
      return !follows_wait
                 ? wait
                 : format(
                       "the wait at {} passes before the copy's phase has ended, so its parity is wrong or it comes a "
                       "phase early: {}",
                       code_.line(last.op), wait);
    }
    const std::string hold_back = put_before(read, copy, releases);
    if (!is_first && follows_wait && last.repeated)
      return stale_wait_fix(*barrier, last) + "; or, if the read wants the old data, " + hold_back;
    if (is_first || (follows_wait && !last.repeated)) return "the copy must wait for the read; " + hold_back;
    return format("if the read wants the new data, {}. If it wants the old: {}", wait, hold_back);
  }

  std::string handover(const MemoryAccess& first, const MemoryAccess& second, int barriers = -1) const {
    std::string text = handover_fix(engine_, {first.event, second.event, barriers, race_.owner != nullptr});
    const bool needs_fence = second.async_proxy && !first.async_proxy;
    if (needs_fence && !code_.next_after(first.event.op, is_family("fence.proxy_async")))
      text += format("; and call fence_async_proxy({}) after {}", race_.owner ? "" : "Space::global",
                     code_.line(first.event.op));
    return text;
  }

  std::string put_before(const MemoryAccess& first, const MemoryAccess& second, int barriers = -1) const {
    const Track track = first.event.stamp.track;
    if (track == Track::barrier) return await_copy(first, second);
    if (const MBarrier* barrier = barrier_of(second); barrier && barriers < 0 && race_.owner)
      barriers = code_.other_side(buffer_at(run_, barrier->offset));
    if (const std::optional<Grouped> work = grouped(track)) return await_group(*work, first, second, barriers);
    if (track == Track::mma) {
      return barriers >= 0
                 ? handover(first, second, barriers)
                 : "commit the MMA to a barrier with tcgen05_commit, and wait on that before the memory is reused";
    }
    std::string order = handover(first, second, barriers);
    if (first.atomic == second.atomic || first.async_proxy || second.async_proxy) return order;
    return format("{}; or, if they may come in any order, make the access at {} atomic too", order,
                  code_.line((first.atomic ? second : first).event.op));
  }

  /// It takes a commit, a wait by the issuer, and then a sync with the other thread. Any of them may be missing.
  std::string await_group(const Grouped& work, const MemoryAccess& first, const MemoryAccess& second,
                          int barriers) const {
    const Stamp& stamp = first.event.stamp;
    const Id issue = first.event.op;
    const auto is_wait = [&](const ir::Op&, const ir::Instruction& entry) {
      return entry.family == work.wait_family && (stamp.track != Track::bulk_write || entry.attributes[1] == 0);
    };
    const auto closes = [&](const ir::Op& op, const ir::Instruction& entry) {
      return entry.family == work.commit_family || is_wait(op, entry) ||
             (stamp.track == Track::copy && entry.family == "cp_async.arrive");
    };
    const std::optional<Id> closer = code_.next_after(issue, closes);
    const std::optional<Id> wait = code_.next_after(issue, is_wait);
    if (closer && family_of(*closer) == "cp_async.arrive") return handover(first, second, code_.barriers_of(*closer));
    if (wait && closer == wait)
      return format("close its group with {} after {}: a wait covers only closed groups", work.commit_call,
                    code_.line(issue));

    const std::string waiting = closer ? work.wait : format("call {}, and {}", work.commit_call, work.wait);
    const bool by_warps = stamp.track == Track::wgmma || stamp.track == Track::wgmma_of_four;
    const bool is_own =
        first.event.block == second.event.block &&
        (by_warps ? first.event.thread / 32 == second.event.thread / 32 : first.event.thread == second.event.thread);
    const auto waits_or_syncs = [&](const ir::Op& op, const ir::Instruction& entry) {
      return is_wait(op, entry) || is_sync(op, entry);
    };
    const std::optional<Id> before_second =
        code_.last_in({code_.role_around(second.event.op).first, second.event.op}, waits_or_syncs);
    const std::string pending =
        wait
            ? format(" (a wait leaves the last groups that {} closed pending, as many as it is told)", work.commit_call)
            : "";
    if (is_own) {
      return format("{}{}, before {}{}", waiting, pending, code_.line(second.event.op),
                    stamp.track == Track::wgmma_of_four ? "; then sync the warps, since each reads all of b" : "");
    }
    const bool is_known = is_issue_known(first);
    if (!is_known && !wait) return format("{}; then {}", waiting, handover(first, second, barriers));
    const bool follows_wait = before_second && family_of(*before_second) == work.wait_family && wait &&
                              code_.role_around(issue).holds(*before_second);
    if (!is_known || follows_wait) {
      return format("the wait at {} holds back only the threads that make it; after it, {}",
                    code_.line(follows_wait ? *before_second : *wait), handover(first, second, barriers));
    }
    return format("{}{}, before the sync or the signal that lets the other thread go on", waiting, pending);
  }

  const std::string& family_of(Id op) const { return run_.program().instruction(run_.program().ops[op]).family; }

  const Engine& engine_;
  const Race& race_;
  const Run& run_;
  Outline code_;
};

}  // namespace

std::string race_fix(const Engine& engine, const Race& race) {
  std::string fix = Advisor(engine, race).fix();
  const Block& block = *race.witness.block;
  const Outline code(*block.run);
  for (size_t id = 1; id < block.named_barriers.size(); ++id) {
    const int threads = block.named_barriers[id].expected;
    const auto syncs = [&](const ir::Op&, const ir::Instruction& entry) {
      return entry.family == "named_barrier" && entry.attributes[0] == threads && entry.attributes[1] != 0;
    };
    if (threads != 0 && !code.first_in(code.whole(), syncs))
      return format("the kernel arrives at {} and never syncs there, which may be the cause. Otherwise, {}",
                    block.run->program().named_barriers[id], fix);
  }
  return fix;
}

}  // namespace heddle::sim
