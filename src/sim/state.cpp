#include "src/sim/state.h"

#include "src/sim/engine.h"

namespace heddle::sim {

void Thread::publish(Released& into) const {
  if (!Engine::current().checks) return;
  if (into.last != clock) into.clock.join(into.last = clock);
  for (size_t track = 0; track < own.size(); ++track) {
    if (own[track] != 0) into.clock.raise(now(static_cast<Track>(track)));
  }
}

void Thread::acquire(const Clock& from) {
  Engine::current().acquire_memo.apply(clock, from, [&](Clock& mine) { mine.join(from); });
}

std::array<uint32_t, 3> Run::position(uint32_t block) const {
  const Plan& plan = program().plan;
  uint32_t cluster = (block - first_block) / plan.cluster_size();
  uint32_t rank = (block - first_block) % plan.cluster_size();
  std::array<uint32_t, 3> result{};
  for (size_t axis = 0; axis < 3; ++axis) {
    const auto width = static_cast<uint32_t>(plan.cluster[axis]);
    result[axis] = cluster % (grid[axis] / width) * width + rank % width;
    cluster /= grid[axis] / width;
    rank /= width;
  }
  return result;
}

}  // namespace heddle::sim
