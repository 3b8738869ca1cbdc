#include <cstring>

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

/// The 32-bit operands from `first` on, side by side.
std::array<uint8_t, 16> gather_words(const Step& step, size_t first) {
  std::array<uint8_t, 16> bytes{};
  for (size_t word = 0; word < step.attribute<size_t>(0); ++word)
    std::memcpy(&bytes[4 * word], &step.thread().in[first + word], 4);
  return bytes;
}

// {words}: address, barrier, words...
void store_async(Step& step) {
  Thread& thread = step.thread();
  const size_t bytes = 4 * step.attribute<size_t>(0);
  const Place to = locate(step.engine, thread, {Space::cluster, step.operand(0), bytes, bytes, step.site.op->buffer});
  MBarrier& barrier = find_barrier(step.engine, thread, Space::cluster, step.operand(1));
  if (barrier.block != to.block) {
    step.engine.abort({.kind = Finding::Kind::barrier_misuse,
                       .object = name_of(barrier),
                       .message = detail::format("a store to the block of rank {} ends on {} of the block of rank {}",
                                                 to.block->rank, name_of(barrier), barrier.block->rank),
                       .parties = {step.engine.party(thread.event(), "issues the store")},
                       .fix = "map both addresses to the same block"});
  }
  const ThreadEvent event = start_copy(
      step.engine, thread, barrier, static_cast<int64_t>(bytes),
      [&engine = step.engine, to, bytes, data = gather_words(step, 2)] { write(engine, to.data, data.data(), bytes); });
  touch(step.engine, step.threads, {.event = event, .writes = true}, to, bytes);
  // PTX gives the crediting of the bytes release order, which a TMA copy's lacks.
  thread.release(barrier.released);
}

// {elements, Scope}: address, elements...
void accumulate(Step& step) {
  Thread& thread = step.thread();
  const size_t bytes = 4 * step.attribute<size_t>(0);
  const Place to = locate(step.engine, thread, {Space::global, step.operand(0), bytes, bytes, step.site.op->buffer});
  touch(step.engine, step.threads,
        {.event = thread.event(), .writes = true, .atomic = true, .scope = step.attribute<Scope>(1)}, to, bytes);
  const std::array<uint8_t, 16> data = gather_words(step, 1);
  combine_into(step.engine, to.data, {data.data(), bytes}, Combine::add, f32);
}

Models async_write_models() { return {{"store_async", store_async}, {"accumulate", accumulate}}; }

const ModelSet kModels(async_write_models);

}  // namespace
}  // namespace heddle::sim
