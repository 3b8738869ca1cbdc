#include "src/sim/tensor_memory.h"

#include <bit>

#include "runtime/support.h"

namespace heddle::sim {

using detail::format;

namespace {

Finding::Party party_of(const Engine& engine, const Touch& touch) {
  const ir::Program& program = engine.run_of(touch.deed.block).program();
  return engine.party(touch.deed, format("{} it with {}", touch.writes ? "writes" : "reads",
                                         program.instruction(program.ops[touch.deed.op]).family));
}

std::string column_name(const Block& block, uint32_t column) {
  return format("column {} of the tensor memory of rank {}", int64_t{column} - block.tensor_memory->first, block.rank);
}

/// One warp's accesses are in order, and so are one thread's MMAs. All others need a barrier between two fences.
bool is_ordered(const Step& step, const Touch& earlier, const Touch& later) {
  const Stamp& stamp = earlier.deed.stamp;
  const std::vector<TensorMemory::User>& users = step.block().tensor_memory->users;
  const bool same_warp =
      stamp.track == Track::tensor && stamp.block == step.block().id && stamp.index == step.thread().warp();
  return same_warp || stamp.same_place(later.deed.stamp) ||
         std::ranges::all_of(step.threads, [&](const Thread& each) { return users[each.index].seen.reached(stamp); });
}

void report_race(const Step& step, const Touch& earlier, const Touch& later, const std::string& object) {
  const Stamp& stamp = earlier.deed.stamp;
  const char* fix = stamp.track == Track::mma
                        ? "commit the MMA to a barrier, wait on that, and call tcgen05_fence_after"
                        : "call tcgen05_fence_before after the first access, then sync, then tcgen05_fence_after";
  if (step.thread().knows(stamp)) fix = "call tcgen05_fence_after between the wait and the second access";
  step.engine.report({.kind = Finding::Kind::race,
                      .object = object,
                      .message = format("nothing orders two accesses to {}", object),
                      .parties = {party_of(step.engine, earlier), party_of(step.engine, later)},
                      .fix = fix});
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

void touch_columns(const Step& step, Touch touch, const Columns& columns, bool reads) {
  Engine& engine = step.engine;
  TensorMemory& memory = TensorMemory::of(columns.block);
  const uint32_t end = columns.first + columns.count;
  if (!memory.allocated || columns.first < memory.first || end > memory.first + memory.count) {
    const std::string object = column_name(columns.block, columns.first);
    engine.abort({.kind = Finding::Kind::out_of_bounds,
                  .object = object,
                  .message = format("an access of {} columns from {} leaves the {} that are allocated", columns.count,
                                    object, memory.allocated ? memory.count : 0),
                  .parties = {party_of(engine, touch)},
                  .fix = "allocate more columns, or mend the index"});
  }
  if (!engine.checks) return;
  for (uint32_t quarter = 0; quarter < 4; ++quarter) {
    if (columns.quarter != Columns::kAllQuarters && columns.quarter != quarter) continue;
    for (uint32_t start = columns.first / kCellBytes * kCellBytes; start < end; start += kCellBytes) {
      touch.mask = static_cast<uint16_t>((1U << std::min(end - start, kCellBytes)) -
                                         (1U << (std::max(columns.first, start) - start)));
      Cell& cell = memory.history[quarter][start / kCellBytes];
      cell.for_each_conflict(touch, Scope::system, [&](const Touch& earlier) {
        if (is_ordered(step, earlier, touch)) return;
        report_race(step, earlier, touch,
                    column_name(columns.block, start + std::countr_zero<unsigned>(earlier.mask & touch.mask)));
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
}

}  // namespace heddle::sim
