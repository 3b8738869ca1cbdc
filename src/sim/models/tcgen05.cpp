// An MMA is checked when it is issued, and computed when a commit that covers it arrives.

#include <cstring>

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/matrix.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/models.h"
#include "src/sim/models/tensor_memory.h"

namespace heddle::sim {

using detail::format;
using Kind = Finding::Kind;

namespace {

constexpr uint32_t kLanes = TensorMemory::kLanes;

TensorMemory::User& user_of(const Thread& thread) { return TensorMemory::of(*thread.block).users[thread.index]; }

[[noreturn]] void fault(const Step& step, Kind kind, const std::string& message, const char* fix) {
  step.engine.abort({.kind = kind,
                     .message = message,
                     .parties = {step.engine.party(step.thread().event(), "executes " + step.site.entry->family)},
                     .fix = fix});
}

/// The block itself, or both blocks of its pair.
std::span<Block> blocks_of(const Step& step) {
  const auto count = step.attribute<size_t>(0);
  std::vector<Block>& all = step.block().cluster->blocks;
  if (all.size() % count != 0)
    fault(step, Kind::out_of_bounds, format("a cluster of {} blocks has no pairs", all.size()), "make it even");
  size_t& usual = TensorMemory::of(step.block()).blocks;
  if (usual == 0) usual = count;
  if (usual != count) {
    fault(step, Kind::divergence,
          format("a tcgen05 instruction has cta_group::{}, and an earlier one cta_group::{}", count, usual),
          "give all the kernel's tcgen05 instructions the same `blocks`");
  }
  return std::span(all).subspan(step.block().rank / count * count, count);
}

/// Starts one access by a whole warp, which gives one address.
ThreadEvent warp_access(const Step& step) {
  if (step.threads.size() < 32) step.engine.abort(explain_divergence(step.engine, step.threads, step.site));
  for (const Thread& thread : step.threads) {
    ++user_of(thread).accesses;
    if (thread.in[0] != step.operand(0))
      fault(step, Kind::divergence, "the lanes of a warp give different addresses", "give them all the warp's");
  }
  Stamp stamp = step.thread().now(Track::tensor);
  stamp.epoch = user_of(step.thread()).accesses;
  return step.thread().event(stamp);
}

// {blocks, columns}. It takes the last columns, so that code which assumes the first goes wrong.
void allocate(Step& step) {
  blocks_of(step);
  TensorMemory& memory = TensorMemory::of(step.block());
  if (memory.count != 0)
    fault(step, Kind::out_of_bounds, "a block allocates tensor memory twice", "allocate once, from one warp");
  memory.count = step.attribute<uint32_t>(1);
  memory.first = TensorMemory::kColumns - memory.count;
  const ThreadEvent event = warp_access(step);
  memory.allocated = event;
  touch_columns(step, {.event = event, .writes = true}, {step.block(), memory.first, memory.count}, false);
  memory.written = {};
  const Place place = locate(step.engine, step.thread(), {Space::shared, step.operand(0), 4, 4, step.site.op->buffer});
  touch(step.engine, step.threads, {.event = step.thread().event(), .writes = true}, place, 4);
  std::memcpy(place.data, &memory.first, 4);
}

void deallocate(Step& step) {
  blocks_of(step);
  const Columns columns{step.block(), static_cast<uint32_t>(step.operand(0)), step.attribute<uint32_t>(1)};
  touch_columns(step, {.event = warp_access(step), .writes = true}, columns, false);
  TensorMemory& memory = TensorMemory::of(step.block());
  if (columns.count == memory.count) memory.allocated.reset();
}

void move(Step& step, bool stores) {
  const ThreadEvent event = warp_access(step);
  const auto quarter = static_cast<uint32_t>(step.thread().warp() % 4);
  if (step.operand(0) >> 16 != uint64_t{quarter} * 32) {
    fault(step, Kind::out_of_bounds,
          format("warp {} reaches tensor memory from lane {}, not from its own lane {}", step.thread().warp(),
                 step.operand(0) >> 16, quarter * 32),
          "put 32 times the warp's place in its warpgroup into the address's upper half");
  }
  const Columns columns{step.block(), static_cast<uint16_t>(step.operand(0)), step.attribute<uint32_t>(0), quarter};
  touch_columns(step, {.event = event, .writes = stores}, columns, !stores);
  if (stores) step.engine.note_change();
  float* words = &TensorMemory::of(step.block()).words[size_t{columns.first} * kLanes];
  for (Thread& thread : step.threads) {
    float* word = words + thread.index % kLanes;
    for (size_t column = 0; column < columns.count; ++column, word += kLanes) {
      if (stores) {
        std::memcpy(word, &thread.in[1 + column], 4);
      } else {
        thread.out[column] = 0;
        std::memcpy(&thread.out[column], word, 4);
      }
    }
  }
}

/// The operands that each block supplies, from the real bits of the three descriptors.
std::pair<SharedMatrix, SharedMatrix> decode_operands(const Step& step, uint32_t blocks) {
  const auto field = [&](int from, int bits) {
    return static_cast<uint32_t>(step.operand(3) >> from & detail::low_bits(bits));
  };
  const uint32_t n = field(17, 6) * 8;
  // Dense and unsaturated f16 or bf16 into f32, not negated, with 128 rows for each block.
  const uint64_t expected = 1 << 4 | field(7, 1) * (1 << 7 | 1 << 10) | field(15, 8) << 15 | blocks * kLanes / 16 << 24;
  if (step.operand(3) != expected || n == 0 || n > 256 || n % (16 * blocks) != 0) {
    fault(step, Kind::unmodelled,
          format("the run is incomplete: the MMA descriptor {:#x} is invalid or has no model", step.operand(3)),
          "multiply f16 or bf16 into f32, with 128 rows for each block");
  }
  const auto operand = [&](size_t index, uint32_t rows) {
    const uint64_t bits = step.operand(index);
    if ((bits >> 46 & 0xffff) != 1) {
      fault(step, Kind::unmodelled,
            format("the run is incomplete: the operand descriptor {:#x} is invalid or has no model", bits),
            "set bit 46, and clear bits 47 to 61");
    }
    return SharedMatrix::decode(bits, field(7, 1) != 0 ? bf16 : f16, rows, field(14 + static_cast<int>(index), 1) != 0);
  };
  return {operand(1, kLanes), operand(2, n / blocks)};
}

// {blocks}: the sum's address, A's descriptor, B's, the instruction's, adds
// Each block of a pair supplies its rows of A and half of B's columns, and gets its rows of the whole sum.
void multiply(Step& step) {
  Thread& thread = step.thread();
  const std::span<Block> blocks = blocks_of(step);
  const std::pair<SharedMatrix, SharedMatrix> operands = decode_operands(step, blocks.size());
  const auto first = static_cast<uint32_t>(step.operand(0));
  const auto columns = static_cast<uint32_t>(operands.second.rows * blocks.size());
  const bool adds = step.operand(4) != 0;
  TensorMemory::User& user = user_of(thread);
  const ThreadEvent event = thread.event({thread.block->id, user.commits + 1, thread.index, Track::mma});
  thread.count(Track::mma_issued) = event.stamp.epoch;
  step.engine.note_change();
  for (Block& block : blocks) {
    visit(step.engine, block, event);
    touch_columns(step, {.event = event, .writes = true}, {block, first, columns}, adds);
    for (const SharedMatrix& matrix : {operands.first, operands.second}) {
      const std::vector<uint32_t> pieces = matrix.pieces();
      locate_pieces(step.engine, thread, pieces);
      touch_pieces(step.engine, step.threads, {.event = event, .async_proxy = true}, block, pieces);
    }
  }
  user.pending.emplace_back(event.stamp.epoch, [=] {
    for (Block& block : blocks) {
      float* sums = &block.tensor_memory->words[size_t{first} * kLanes];
      if (!adds) std::fill_n(sums, columns * kLanes, 0.0F);
      const std::vector<float> a = operands.first.read(block.shared.data());
      for (const Block& source : blocks) {
        add_products(sums, a, operands.second.read(source.shared.data()), operands.first.depth());
        sums += size_t{operands.second.rows} * kLanes;
      }
    }
  });
}

// {blocks, multicast}: barrier, mask
void commit(Step& step) {
  blocks_of(step);
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  TensorMemory::User& user = user_of(thread);
  const Stamp end{thread.block->id, ++user.commits, thread.index, Track::mma};
  const uint64_t mask = step.attribute(1) != 0 ? step.operand(1) : uint64_t{1} << (step.operand(0) >> kRankShift & 63);
  for (uint64_t rank = 0; rank < 64; ++rank) {
    if ((mask >> rank & 1) == 0) continue;
    MBarrier& barrier = find_barrier(engine, thread, Space::cluster,
                                     rank << kRankShift | (step.operand(0) & detail::low_bits(kRankShift)));
    const ThreadEvent event = promise_arrival(engine, thread, barrier);
    // What its MMAs were ordered after is over too: the accesses that its thread has acquired, or fenced itself.
    barrier.released.clock.join(thread.clock);
    barrier.released.clock.raise(thread.now(Track::fenced_shared).on(Track::thread));
    engine.start_transfer({&barrier, [&engine, &user, &barrier, event, end] {
                             for (; !user.pending.empty() && user.pending.front().first <= end.epoch;
                                  user.pending.pop_front())
                               user.pending.front().second();
                             barrier.released.clock.raise(end);
                             keep_promise(engine, barrier, event);
                           }});
  }
}

// {after}
void fence(Step& step) {
  Thread& thread = step.thread();
  TensorMemory::User& user = user_of(thread);
  if (step.attribute(0) != 0) {
    user.seen = thread.clock;
  } else {
    thread.count(Track::tensor) = user.accesses;
  }
}

Models tcgen05_models() {
  return {
      {"tcgen05.alloc", allocate},
      {"tcgen05.dealloc", deallocate},
      {"tcgen05.load", [](Step& step) { move(step, false); }},
      {"tcgen05.store", [](Step& step) { move(step, true); }},
      {"tcgen05.mma", multiply},
      {"tcgen05.commit", commit},
      {"tcgen05.fence", fence},
  };
}

const ModelSet kModels(tcgen05_models);

}  // namespace
}  // namespace heddle::sim
