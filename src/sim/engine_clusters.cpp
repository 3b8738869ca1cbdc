// The engine's clusters: which starts next, and what follows when one ends.

#include <unistd.h>

#include <cstdio>

#include "runtime/support.h"
#include "src/sim/engine.h"
#include "src/sim/models/multicast.h"

namespace heddle::sim {

using detail::format;

namespace {

/// How many launches may still be running when the dependent launch `run` starts.
uint64_t count_overlapped(const std::vector<Run>& runs, const Run& run) {
  const auto previous = std::find_if(std::make_reverse_iterator(runs.begin() + (&run - runs.data())), runs.rend(),
                                     [&](const Run& other) { return other.stream == run.stream; });
  if (previous == runs.rend()) return 0;
  return 1 + (previous->releases_early ? previous->overlapped : 0);
}

}  // namespace

bool Engine::start_cluster() {
  const auto unfinished = std::span(runs_).subspan(first_unfinished_);
  const auto chosen = std::ranges::find_if(unfinished, [&](const Run& run) {
    const auto holds_back = [&](const Run& other) { return other.finished < other.clusters && run.follows(other); };
    return run.started < run.clusters && run.started - run.finished < static_cast<uint32_t>(run.max_clusters) &&
           std::ranges::none_of(unfinished.first(&run - unfinished.data()), holds_back);
  });
  if (chosen == unfinished.end()) return false;
  Run& run = *chosen;
  if (run.started == 0) {
    note_change();
    if (run.prepare) run.prepare();
    if (run.program().plan.dependent_launch) run.overlapped = count_overlapped(runs_, run);
    if (!several_streams_) first_unsettled_block_ = (&run - run.overlapped)->first_block;
    run.waited.raise(run.previous_end());
    for (const Run& other : concurrent_runs()) {
      if (run.follows(other)) run.waited.join(other.learnt);
    }
    // The end of a launch is a proxy fence too.
    const Clock inherited = run.waited;
    for (const Track track : {Track::thread, Track::executed})
      run.waited.join_track(inherited, track, Track::fenced_global);
    fence_aliases(run.waited);
  }
  Cluster& cluster = clusters_.emplace_back();
  const auto size = static_cast<uint32_t>(run.program().plan.cluster_size());
  cluster.blocks.resize(cluster.live_blocks = size);
  for (uint32_t rank = 0; rank < size; ++rank) {
    Block& block = cluster.blocks[rank];
    block.run = &run;
    block.cluster = &cluster;
    block.id = run.first_block + run.started * size + rank;
    block.rank = rank;
    start_block(block);
  }
  ++run.started;
  return true;
}

bool Engine::start_clusters(uint64_t count) {
  uint64_t started = 0;
  while (started < count && start_cluster()) ++started;
  return started > 0;
}

void Engine::finish_thread(Thread& thread) {
  Block& block = *thread.block;
  retire_thread(*this, thread);
  note_progress();
  if (--block.live_threads > 0) return;
  retire_block(*this, block);
  Cluster* cluster = block.cluster;
  if (--cluster->live_blocks > 0) return;
  if (suspicion_) report(*std::exchange(suspicion_, std::nullopt));
  check_multicasts_matched(*this, *cluster);
  age_joins();
  ++block.run->finished;
  for (Block& member : cluster->blocks) histories_.push_back(std::move(member.history));
  transfers_.remove_if([&](const Transfer& transfer) { return transfer.barrier->block->cluster == cluster; });
  clusters_.remove_if([&](const Cluster& other) { return &other == cluster; });
  while (first_unfinished_ < runs_.size() && runs_[first_unfinished_].finished == runs_[first_unfinished_].clusters)
    ++first_unfinished_;
}

void Engine::show_progress() {
  const auto now = std::chrono::steady_clock::now();
  if (!options.progress || now < next_progress_ || !isatty(STDERR_FILENO)) return;
  next_progress_ = now + std::chrono::milliseconds(250);
  progress_shown_ = true;
  const Run& run = runs_[first_unfinished_];
  const uint32_t size = run.program().plan.cluster_size();
  std::fputs(format("\rsimulating {}: {} of {} blocks done\033[K", run.program().name, run.finished * size,
                    run.clusters * size)
                 .c_str(),
             stderr);
}

const Run& Engine::run_of(uint32_t block) const {
  return *(std::ranges::upper_bound(runs_, block, {}, &Run::first_block) - 1);
}

const Thread* Engine::thread_of(const ThreadEvent& event) const {
  for (const Cluster& cluster : clusters_) {
    const uint32_t rank = event.block - cluster.blocks[0].id;
    if (rank < cluster.blocks.size()) return &cluster.blocks[rank].threads[event.thread];
  }
  return nullptr;
}

}  // namespace heddle::sim
