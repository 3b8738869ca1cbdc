#include "src/sim/models/tensor_memory.h"

#include <bit>

#include "runtime/support.h"
#include "src/sim/advice.h"

namespace heddle::sim {

using detail::format;

namespace {

constexpr uint32_t kColumnAlignment = 4;

Finding::Party party_of(const Engine& engine, const MemoryAccess& touch) {
  const ir::Program& program = engine.run_of(touch.event.block).program();
  return engine.party(touch.event, format("{} it with {}", touch.writes ? "writes" : "reads",
                                          program.instruction(program.ops[touch.event.op]).family));
}

std::string column_name(const Block& block, uint32_t column) {
  return format("column {} of the tensor memory of rank {}", int64_t{column} - block.tensor_memory->first, block.rank);
}

/// One warp's accesses are in order, and so are one thread's MMAs of one accumulator and shape, which `alike` says. All
/// others need a barrier between two fences.
bool is_ordered(const Step& step, const MemoryAccess& earlier, const MemoryAccess& later, bool alike) {
  const Stamp& stamp = earlier.event.stamp;
  const std::vector<TensorMemory::User>& users = step.block().tensor_memory->users;
  const bool same_warp =
      stamp.track == Track::tensor && stamp.block == step.block().id && stamp.index == step.thread().warp();
  return same_warp || (alike && stamp.same_place(later.event.stamp)) ||
         std::ranges::all_of(step.threads, [&](const Thread& each) { return users[each.index].seen.reached(stamp); });
}

std::string race_fix(const Step& step, const MemoryAccess& earlier, const MemoryAccess& later) {
  const Stamp& stamp = earlier.event.stamp;
  if (step.thread().knows(stamp)) return "call tcgen05_fence_after between the wait and the second access";
  if (stamp.same_place(later.event.stamp)) {
    return "only MMAs of one accumulator and shape run in order: between these, call tcgen05_commit, wait on its "
           "barrier, "
           "and call tcgen05_fence_after";
  }
  const Outline code(step.run());
  const auto is_fence_before = [](const ir::Op&, const ir::Instruction& entry) {
    return entry.family == "tcgen05.fence" && entry.attributes[0] == 0;
  };
  if (stamp.track == Track::mma) {
    std::set<std::string> waits;
    std::set<std::string> releases;
    const Outline::Span role = code.role_around(earlier.event.op);
    for (auto commit = code.first_in({earlier.event.op, role.end}, is_family("tcgen05.commit")); commit;
         commit = code.first_in({*commit + 1, role.end}, is_family("tcgen05.commit"))) {
      // The release of an operand's stage is the producer's to wait for.
      const int barriers = code.barriers_of(*commit);
      if (barriers < 0 || step.run().program().buffers[barriers].name.ends_with(".empty")) continue;
      waits.insert(wait_on(step.run(), barriers));
      if (const int other = code.other_side(barriers); other >= 0) releases.insert(wait_on(step.run(), other));
    }
    std::string fix = format(
        "{}, and call tcgen05_fence_after, before the second access",
        waits.empty() ? "commit the MMA to a barrier with tcgen05_commit, wait on that" : detail::join(waits, " or "));
    if (later.writes || releases.empty() || !code.loop_around(earlier.event.op)) return fix;
    return format("{}; or, if the read wants the sum that this MMA replaces, {} before the MMA", fix,
                  detail::join(releases, " or "));
  }
  const auto fences_or_syncs = [&](const ir::Op& op, const ir::Instruction& entry) {
    return is_fence_before(op, entry) || is_sync(op, entry);
  };
  const std::optional<ir::Id> fence = code.first_in({earlier.event.op, code.whole().end}, fences_or_syncs);
  if (!fence || !code.first_in({*fence, *fence + 1}, is_fence_before))
    return "call tcgen05_fence_before after the first access, then sync, then tcgen05_fence_after";
  return format("after the fence at {}, {}; then call tcgen05_fence_after", code.line(*fence),
                handover_fix(step.engine, {earlier.event, later.event}));
}

void report_race(const Step& step, const MemoryAccess& earlier, const MemoryAccess& later, const std::string& object) {
  step.engine.report({.kind = Finding::Kind::race,
                      .object = object,
                      .message = format("nothing orders two accesses to {}", object),
                      .parties = {party_of(step.engine, earlier), party_of(step.engine, later)},
                      .fix = race_fix(step, earlier, later)});
}

}  // namespace

TensorMemory& TensorMemory::of(Block& block) {
  if (!block.tensor_memory) {
    block.tensor_memory = std::make_shared<TensorMemory>();
    block.tensor_memory->words.assign(size_t{kLanes} * kColumns, std::bit_cast<float>(~uint32_t{0}));
    block.tensor_memory->users.resize(block.threads.size());
  }
  return *block.tensor_memory;
}

void touch_columns(const Step& step, MemoryAccess touch, const Columns& columns, bool reads) {
  Engine& engine = step.engine;
  TensorMemory& memory = TensorMemory::of(columns.block);
  const uint32_t end = columns.first + columns.count;
  if (!memory.allocated || columns.first < memory.first ||
      uint64_t{columns.first} + columns.count > memory.first + memory.count) {
    const std::string object = column_name(columns.block, columns.first);
    engine.abort({.kind = Finding::Kind::out_of_bounds,
                  .object = object,
                  .message = format("an access of {} columns from {} leaves the {} that are allocated", columns.count,
                                    object, memory.allocated ? memory.count : 0),
                  .parties = {party_of(engine, touch)},
                  .fix = "allocate more columns, or mend the index"});
  }
  if (!engine.checks) return;
  if (const uint32_t alignment = std::min(columns.count, kColumnAlignment); columns.first % alignment != 0) {
    const std::string object = column_name(columns.block, columns.first);
    engine.report({.kind = Finding::Kind::misaligned,
                   .object = object,
                   .message = format("an access of {} columns starts at {}, which is no multiple of {}", columns.count,
                                     object, alignment),
                   .parties = {party_of(engine, touch)},
                   .fix = format("start each slice of tensor memory at a multiple of {} columns", kColumnAlignment)});
  }
  const std::pair accumulator(columns.first, columns.count);
  for (uint32_t quarter = 0; quarter < 4; ++quarter) {
    if (columns.quarter != Columns::kAllQuarters && columns.quarter != quarter) continue;
    for (uint32_t start = columns.first / kCellBytes * kCellBytes; start < end; start += kCellBytes) {
      touch.mask = static_cast<uint16_t>((1U << std::min(end - start, kCellBytes)) -
                                         (1U << (std::max(columns.first, start) - start)));
      Cell& cell = memory.history[quarter][start / kCellBytes];
      cell.for_each_conflict(touch, true, [&](const MemoryAccess& earlier) {
        const uint32_t column = start + std::countr_zero<unsigned>(earlier.mask & touch.mask);
        if (!is_ordered(step, earlier, touch, memory.accumulators[column] == accumulator))
          report_race(step, earlier, touch, column_name(columns.block, column));
      });
      cell.add(touch);
    }
    for (uint32_t column = columns.first; column < end; ++column) {
      if (reads && !memory.written[quarter][column] && !engine.has_suspicion()) {
        const std::string object = column_name(columns.block, column);
        engine.suspect({.kind = Finding::Kind::uninitialized,
                        .object = object,
                        .message = format("{} is read, but nothing has written it", object),
                        .parties = {party_of(engine, touch)},
                        .fix = "let the first MMA replace the sum, with accumulate = false"});
      }
      if (touch.writes) memory.written[quarter][column] = true;
    }
  }
  if (touch.event.stamp.track == Track::mma)
    std::fill_n(&memory.accumulators[columns.first], columns.count, accumulator);
}

}  // namespace heddle::sim
