// Whether two accesses are ordered, and what to say when they are not.

#include <bit>
#include <cstring>

#include "runtime/support.h"
#include "src/sim/advice.h"
#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"

namespace heddle::sim {

using detail::format;
using Kind = Finding::Kind;

namespace {

const ir::Op& op_of(const Engine& engine, const ThreadEvent& event) {
  return engine.run_of(event.block).program().ops[event.op];
}

std::string action_of(const Engine& engine, const MemoryAccess& touch) {
  const std::string& family = engine.run_of(touch.event.block).program().instruction(op_of(engine, touch.event)).family;
  const bool is_plain = family == "load" || family == "store" || family == "atomic";
  const bool is_tma = family.starts_with("tma.") || family.starts_with("bulk.");
  return format("{} it{}{}", touch.writes ? "writes" : "reads", touch.atomic ? " atomically" : "",
                is_plain ? "" : " with " + (is_tma ? "TMA" : family));
}

/// Whether an access is to another block. A copy that ends on a barrier there has been checked through that.
bool is_visit(const MemoryAccess& touch, const Block* target, const Thread& thread) {
  return target && target != thread.block && touch.event.stamp.track != Track::barrier;
}

class Checker {
 public:
  Checker(Engine& engine, std::span<const Thread> threads, const MemoryAccess& touch, const uint8_t* stored)
      : engine_(engine),
        threads_(threads),
        run_(*threads[0].block->run),
        touch_(touch),
        stored_(stored),
        askers_(uint64_t{threads[0].block->id} << 32 | uint64_t{threads[0].index} << 16 | threads.size()) {
    static_assert(Peers::kMaxDevices <= 16);
    touch_.device = run_.device;
  }

  /// Checks the access to the bytes `mask` of a cell, and adds it. `start` is where the cell's 16 bytes start, and
  /// `first` where the whole access does.
  void enter(Cell& cell, uint16_t mask, Place start, const uint8_t* first) {
    touch_.mask = mask;
    if (!start.block) cell.forget_before(engine_.first_unsettled_block());
    if (touch_.writes && cell.has_barrier())
      overwrite_barriers(engine_, threads_[0], *start.block, start.offset(), mask);
    cell.for_each_conflict(touch_, threads_[0].signalled_all, [&](const MemoryAccess& earlier) {
      if (!is_ordered(earlier, start.block != nullptr)) judge(earlier, cell, start, first);
    });
    const unsigned unwritten =
        start.block && (!touch_.writes || (touch_.atomic && !stored_)) ? mask & ~cell.written() : 0;
    if (unwritten != 0 && !engine_.has_suspicion()) suspect_unwritten(start + std::countr_zero(unwritten));
    cell.add(touch_);
  }

  /// The access reaches the shared memory of another block, which must have started and must not exit.
  [[gnu::noinline]] void visit_remote(Place place) const {
    if (threads_[0].cluster_waits == 0) {
      engine_.report(
          {.kind = Kind::race,
           .object = name(place),
           .message = format("the block of rank {} may not have started when another reaches its {}", place.block->rank,
                             name(place)),
           .parties = {engine_.party(touch_.event, action_of(engine_, touch_))},
           .fix = "call sync_cluster, or cluster_arrive and cluster_wait, before the first access to another block"});
    }
    visit(engine_, *place.block, touch_.event);
  }

 private:
  bool is_ordered(const MemoryAccess& earlier, bool is_shared) const {
    const Stamp& stamp = earlier.event.stamp;
    if (stamp.block != threads_[0].block->id && is_of_earlier_launch(stamp)) return true;
    if (earlier.multicast != touch_.multicast && lacks_alias_fence(earlier)) return false;
    if (earlier.atomic && touch_.atomic && within_scope(earlier)) return true;
    if (!touch_.async_proxy || earlier.async_proxy) return happened_before(earlier);
    if (stamp.track == Track::barrier) return known(stamp.on(Track::fenced_barrier));
    if (stamp.track == Track::copy) return known(is_shared ? stamp.on(Track::fenced_copy) : stamp);
    return known(stamp.on(is_shared ? Track::fenced_shared : Track::fenced_global));
  }

  /// Whether a write went through the other of two aliases, and no alias fence has followed it. A read needs none. An
  /// atomic that has not been fenced yet is only still on its way, unless it is the thread's own.
  bool lacks_alias_fence(const MemoryAccess& earlier) const {
    const ThreadEvent& event = earlier.event;
    if (!earlier.writes) return false;
    if (earlier.atomic && touch_.atomic &&
        (event.block != touch_.event.block || event.thread != touch_.event.thread || earlier.async_proxy))
      return false;
    return !known(
        event.stamp.on(event.stamp.track == Track::bulk_write ? Track::fenced_alias_bulk : Track::fenced_alias));
  }

  bool happened_before(const MemoryAccess& earlier) const {
    const Stamp& stamp = earlier.event.stamp;
    return known(stamp) || (!earlier.writes && stamp.track == Track::thread && known(stamp.on(Track::executed)));
  }

  bool known(const Stamp& stamp) const {
    Engine::Known& lately =
        engine_.lately_known[(stamp.index + stamp.block * 9 + static_cast<size_t>(stamp.track) * 19) % 64];
    if (lately.askers == askers_ && lately.stamp.same_place(stamp) && lately.stamp.epoch >= stamp.epoch) return true;
    if (!look_up(stamp)) return false;
    lately = {askers_, stamp};
    return true;
  }

  [[gnu::noinline]] bool look_up(const Stamp& stamp) const {
    if (stamp.track == Track::wgmma_of_four) return first_unretired(stamp) == 4;
    for (size_t first = 0; first < threads_.size(); first += 32) {
      const std::span<const Thread> lanes = threads_.subspan(first, std::min<size_t>(32, threads_.size() - first));
      if (std::ranges::none_of(lanes, [&](const Thread& lane) { return lane.knows(stamp); })) return false;
    }
    return true;
  }

  /// The first of a wgmma's four warps that is not known to have waited for it; 4 if all have.
  int first_unretired(const Stamp& stamp) const {
    int warp = 0;
    while (warp < 4 && look_up({stamp.block, stamp.epoch, static_cast<uint16_t>(stamp.index + warp), Track::wgmma}))
      ++warp;
    return warp;
  }

  /// Reports an access that is not ordered before this one, unless it is harmless.
  [[gnu::noinline]] void judge(MemoryAccess earlier, const Cell& history, Place cell, const uint8_t* first) const {
    const Place place = cell + std::countr_zero<unsigned>(earlier.mask & touch_.mask);
    if (happened_before(earlier)) return report_unfenced(earlier, place);
    if (is_same_store(earlier, cell, first)) return;
    if (earlier.event.stamp.track == Track::wgmma_of_four)
      earlier.event.thread += 32 * first_unretired(earlier.event.stamp);
    const std::string object = name(place);
    Finding finding{.kind = Kind::race,
                    .object = object,
                    .message = format("nothing orders two accesses to {}", object),
                    .parties = parties(earlier)};
    const bool was_written = (history.written() & earlier.mask & touch_.mask) != 0;
    if (!engine_.has_reported(finding))
      finding.fix = race_fix(engine_, {earlier, touch_, threads_[0], cell.block, was_written});
    engine_.report(std::move(finding));
  }

  [[gnu::noinline]] void suspect_unwritten(Place place) const {
    const std::string object = name(place);
    engine_.suspect({.kind = Kind::uninitialized,
                     .object = object,
                     .message = format("{} is read, but nothing has written it", object),
                     .parties = {engine_.party(touch_.event, action_of(engine_, touch_))},
                     .fix = "write it first, or keep the read to what was written"});
  }

  bool is_of_earlier_launch(const Stamp& stamp) const {
    if (run_.owns(stamp.block)) return false;
    const Run& other = engine_.run_of(stamp.block);
    if (run_.follows(other) && (!run_.overlaps(other) || known(run_.previous_end()))) return true;
    // A signal from a launch also says that those before it have ended.
    return std::ranges::any_of(engine_.concurrent_runs(), [&](const Run& sender) {
      return sender.follows(other) && known(sender.previous_end());
    });
  }

  bool within_scope(const MemoryAccess& earlier) const {
    const uint32_t other = earlier.event.block;
    const uint32_t size = run_.program().plan.cluster_size();
    switch (std::min(earlier.scope, touch_.scope)) {
      case Scope::block: return other == touch_.event.block;
      case Scope::cluster:
        return run_.owns(other) && (other - run_.first_block) / size == (touch_.event.block - run_.first_block) / size;
      case Scope::gpu: return engine_.run_of(other).device == run_.device;
      default: return true;
    }
  }

  /// Lanes of one instruction may store one value to one address.
  bool is_same_store(const MemoryAccess& earlier, Place cell, const uint8_t* first) const {
    const ThreadEvent& mine = touch_.event;
    if (!stored_ || !earlier.writes || earlier.event.op != mine.op || earlier.event.block != mine.block ||
        earlier.event.thread / 32 != mine.thread / 32)
      return false;
    for (uint32_t byte = 0; byte < kCellBytes; ++byte) {
      if (((earlier.mask & touch_.mask) >> byte & 1) != 0 && cell.data[byte] != stored_[cell.data + byte - first])
        return false;
    }
    return true;
  }

  void report_unfenced(const MemoryAccess& earlier, Place place) const {
    const std::string object = name(place);
    if (earlier.multicast != touch_.multicast && lacks_alias_fence(earlier)) return report_aliased(earlier, object);
    const std::string fence = place.block ? "fence_async_proxy()" : "fence_async_proxy(Space::global)";
    const SourceLine line = op_of(engine_, earlier.event).line;
    engine_.report(
        {.kind = touch_.writes ? Kind::unfenced_overwrite : Kind::unfenced_read,
         .object = object,
         .message = format("{} is {} through the async proxy after an ordinary {}, with no proxy fence between them",
                           object, touch_.writes ? "overwritten" : "read", earlier.writes ? "write" : "read"),
         .parties = parties(earlier),
         .fix = format("every thread that makes the access at {} calls {} after it, before the barrier; or the issuer "
                       "does, after the barrier",
                       line, fence)});
  }

  void report_aliased(const MemoryAccess& earlier, const std::string& object) const {
    const auto address = [](const MemoryAccess& touch) {
      return touch.multicast ? "the multicast address" : "a device's own";
    };
    engine_.report({.kind = touch_.writes ? Kind::unfenced_overwrite : Kind::unfenced_read,
                    .object = object,
                    .message = format("{} is {} through {} after a write through {}, with no alias fence between them",
                                      object, touch_.writes ? "written" : "read",
                                      touch_.multicast ? address(touch_) : "a device's own address", address(earlier)),
                    .parties = parties(earlier),
                    .fix = format("call fence_alias_proxy() after the write at {}, and after any wait for it, on the "
                                  "way to the second access; "
                                  "a send_signal of Scope::system does so too",
                                  op_of(engine_, earlier.event).line)});
  }

  std::string name(Place place) const { return name_of(run_, place, op_of(engine_, touch_.event).buffer); }

  std::vector<Finding::Party> parties(const MemoryAccess& earlier) const {
    return {engine_.party(earlier.event, action_of(engine_, earlier)),
            engine_.party(touch_.event, action_of(engine_, touch_))};
  }

  Engine& engine_;
  std::span<const Thread> threads_;
  const Run& run_;
  MemoryAccess touch_;
  const uint8_t* stored_;
  uint64_t askers_;
};

}  // namespace

[[gnu::flatten]] void touch(Engine& engine, std::span<const Thread> threads, MemoryAccess touch, Place place,
                            size_t bytes, const uint8_t* stored) {
  if (!engine.checks || !place.tracked) return;
  touch.multicast = place.multicast;
  Checker checker(engine, threads, touch, stored);
  if (is_visit(touch, place.block, threads[0])) checker.visit_remote(place);
  const uint64_t start = place.block ? place.offset() : reinterpret_cast<uint64_t>(place.data);
  for (uint64_t address = start / kCellBytes * kCellBytes; address < start + bytes; address += kCellBytes) {
    const uint64_t from = std::max(start, address) - address;
    const uint64_t to = std::min<uint64_t>(start + bytes - address, kCellBytes);
    checker.enter(place.block ? place.block->history[address / kCellBytes] : engine.global_cell(address),
                  static_cast<uint16_t>((1U << to) - (1U << from)),
                  {place.data + static_cast<int64_t>(address - start), place.block}, place.data);
  }
}

[[gnu::flatten]] void touch_pieces(Engine& engine, std::span<const Thread> threads, MemoryAccess touch, Block& block,
                                   std::span<const uint32_t> offsets) {
  if (!engine.checks || offsets.empty()) return;
  Checker checker(engine, threads, touch, nullptr);
  if (is_visit(touch, &block, threads[0])) checker.visit_remote({&block.shared[offsets[0]], &block});
  // A block's history is larger than the host's nearest caches.
  constexpr size_t kAhead = 6;
  const auto cell = [&](size_t index) {
    return &block.history[offsets[std::min(index, offsets.size() - 1)] / kCellBytes];
  };
  for (size_t index = 0; index < offsets.size(); ++index) {
    __builtin_prefetch(cell(index + 2 * kAhead));
    __builtin_prefetch(reinterpret_cast<const char*>(cell(index + 2 * kAhead) + 1) - 1);
    cell(index + kAhead)->prefetch();
    checker.enter(*cell(index), 0xffff, {&block.shared[offsets[index]], &block}, nullptr);
  }
}

}  // namespace heddle::sim
