#pragma once

// The simulated machine's parts, from a launch down to a thread. What a feature keeps in them is declared beside
// its model.

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "heddle/sim/finding.h"
#include "runtime/backend.h"
#include "src/sim/history.h"
#include "src/sim/host_code.h"
#include "src/sim/models/cp_async_state.h"
#include "src/sim/models/mbarrier_state.h"
#include "src/sim/models/threads_state.h"
#include "src/sim/models/tma_state.h"
#include "src/sim/models/wgmma_state.h"

namespace heddle::sim {

struct Block;
struct Cluster;
struct Obligations;
struct Run;
struct Step;
struct TensorMemory;
class Engine;

/// As on the hardware, shared addresses start above the system's kilobyte, and carry their block's rank on top.
inline constexpr uint32_t kSharedStart = 1024, kRankShift = 24;
/// Unwritten memory holds this: a NaN in every float type, and -1 in every signed integer.
inline constexpr uint8_t kPoison = 0xff;

using Model = void (*)(Step& step);

/// An op of the program, ready to run.
struct Site {
  const ir::Op* op = nullptr;
  const ir::Instruction* entry = nullptr;
  Model model = nullptr;
  uint32_t id = 0;
  /// Of an op that opens a region: the one that ends it.
  uint32_t end = 0;
};

/// A kernel on a simulated device.
struct Code {
  Kernel kernel;
  HostCode host;
  std::vector<Site> sites;
  size_t stack_bytes = 0;
  /// It reaches global memory through addresses of its own making.
  bool has_raw_accesses = false;
};

struct Thread {
  enum class State : uint8_t { ready, running, gathering, waiting, looping, exited };

  Block* block = nullptr;
  void* fiber = nullptr;
  /// The instruction that it is at, with its operands and results.
  const Site* site = nullptr;
  const uint64_t* in = nullptr;
  uint64_t* out = nullptr;
  uint16_t index = 0;
  State state = State::ready;
  /// It has looked at something that another thread may change, since its loop last came round.
  bool polled = false;
  /// It has made an ordered read of global memory, so it may know of launches on other streams.
  bool listened = false;
  /// It has signalled through a multicast address since its last alias fence.
  bool signalled_all = false;
  /// The last loop in which it was seen to go round in circles.
  const LoopWatch* circling = nullptr;

  /// What it knows of others, and its own counts, which change too often to keep in a shared clock.
  Clock clock;
  std::array<uint32_t, static_cast<size_t>(Track::count)> own{1};
  uint32_t cluster_arrivals = 0, cluster_waits = 0;

  /// For fences: what the last one lets relaxed writes release, and what relaxed reads let the next one acquire.
  Clock fenced, observed;
  Scope fenced_scope = Scope::block, observed_scope = Scope::block;

  BulkStores bulk;
  CpAsyncCopies cp_async;

  int lane() const { return index % 32; }
  int warp() const { return index / 32; }
  uint32_t& count(Track track) { return own[static_cast<size_t>(track)]; }
  /// Where it stands on one of its own tracks.
  Stamp now(Track track) const;
  /// Its present instruction, as done at `stamp`.
  ThreadEvent event(const Stamp& stamp) const;
  ThreadEvent event() const { return event(now(Track::thread)); }
  /// Whether `stamp` happens before its next action.
  bool knows(const Stamp& stamp) const;
  /// Adds all that it knows and has done to `into`. A release also starts a new stretch, which `into` lacks.
  void publish(Released& into) const;
  void release(Released& into) {
    publish(into);
    ++count(Track::thread);
  }
  void acquire(const Clock& from);
};

/// Threads that have reached a collective instruction and wait for the rest.
struct Rendezvous {
  const Site* site = nullptr;
  size_t count = 0;
};

/// The shared-memory addresses of one execution of an instruction by a warp; 0 where a lane took no part.
struct WarpAccess {
  std::array<uint32_t, 32> addresses{};
  uint32_t bytes = 0;
};

struct Warp {
  Rendezvous rendezvous;
  /// By op, since the lanes were last together: each lane's count of executions, and their addresses.
  std::map<uint32_t, std::pair<std::array<uint32_t, 32>, std::vector<WarpAccess>>> accesses;
};

struct Warpgroup {
  Rendezvous rendezvous;
  int registers = 0;
  Wgmmas wgmmas;
};

struct Block {
  Run* run = nullptr;
  Cluster* cluster = nullptr;
  /// Unique among the launches that run together.
  uint32_t id = 0;
  uint32_t rank = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  size_t live_threads = 0;
  std::shared_ptr<char> stacks;

  std::vector<uint8_t> shared;
  std::vector<Cell> history;
  std::shared_ptr<TensorMemory> tensor_memory;
  std::map<uint32_t, MBarrier> mbarriers;
  MBarrier* last_mbarrier = nullptr;
  uint16_t mbarriers_made = 0;
  /// For the advice: the place of an mbarrier, with each op whose copies have ended on it.
  std::set<std::pair<uint32_t, uint32_t>> copy_ops;
  std::array<CountingBarrier, Target::kNamedBarriers> named_barriers;
  /// What release writes to each shared address have published.
  std::unordered_map<const uint8_t*, Released> flags;

  /// By the map's address, and then by thread.
  std::unordered_map<uint64_t, std::map<uint16_t, MapAcquire>> map_acquires;

  /// Registers that roles have given up, and the warpgroups that wait for them.
  int free_registers = 0;
  std::vector<std::span<Thread>> growing;

  /// When it learnt that no cluster is left to cancel.
  std::optional<ThreadEvent> saw_refusal;
  std::shared_ptr<Obligations> obligations;

  /// What must be over before it exits: other blocks' accesses, and asynchronous ones. The last of each source.
  std::vector<ThreadEvent> visitors;
  Released exited;
  std::optional<ThreadEvent> last_exit;

  std::span<Thread> threads_from(size_t first, size_t count) {
    return std::span(threads).subspan(first, std::min(count, threads.size() - first));
  }
};

struct Cluster {
  std::vector<Block> blocks;
  size_t live_blocks = 0;
  CountingBarrier barrier;
  /// By the mask of their blocks and the place that they fill, oldest first.
  std::map<std::pair<uint32_t, uint32_t>, std::deque<Multicast>> multicasts;
};

/// Global memory that a launch was given.
struct Range {
  uint64_t begin = 0, end = 0;
  bool writable = false;
  /// Reads need no history where nothing that runs now could write.
  bool tracked = true;
  Tensor tensor;
  /// Of a symmetric tensor: the bytes from here to each device's copy, and to the addresses that stand for them all.
  std::vector<uint64_t> peer_offsets;
  std::optional<uint64_t> multicast_offset;

  bool holds(uint64_t address, size_t bytes) const {
    return address >= begin && address <= end && bytes <= end - address;
  }
};

/// One launch.
struct Run {
  std::shared_ptr<const Code> code;
  int device = 0;
  std::array<uint32_t, 3> grid{};
  int max_clusters = 1;
  std::vector<uint64_t> parameters;
  std::span<const detail::TensorMapFields> tensor_maps;
  /// By the program's buffer number.
  std::vector<Range> ranges;
  /// Run before its first block starts.
  std::function<void()> prepare;
  /// Memory that must outlive it.
  std::vector<std::shared_ptr<void>> keeps;

  /// Its stream, its number there from 1, and for each stream the last launch that it comes after.
  size_t stream = 0;
  uint64_t number = 0;
  std::vector<uint64_t> after;
  /// A dependent launch overlaps this many launches before it in its stream, until a thread knows `previous_end`.
  uint64_t overlapped = 0;
  /// What a thread knows once the launches before this one have ended; and what this one's threads have learnt of other
  /// streams, which the launches after it inherit.
  Clock waited, learnt;
  /// It lets the next launch start before it has waited itself.
  bool releases_early = false;

  uint32_t first_block = 0, clusters = 0, started = 0, finished = 0;

  const ir::Program& program() const { return code->kernel.program(); }
  bool follows(const Run& other) const { return other.stream < after.size() && after[other.stream] >= other.number; }
  bool overlaps(const Run& other) const { return other.stream == stream && other.number + overlapped >= number; }
  Stamp previous_end() const { return {first_block, 1, 0, Track::launch}; }
  bool owns(uint32_t block) const {
    return block - first_block < clusters * static_cast<uint32_t>(program().plan.cluster_size());
  }
  /// A block's position in the grid.
  std::array<uint32_t, 3> position(uint32_t block) const;
};

inline Stamp Thread::now(Track track) const {
  return {block->id, own[static_cast<size_t>(track)], static_cast<uint16_t>(is_per_warp(track) ? warp() : index),
          track};
}

inline ThreadEvent Thread::event(const Stamp& stamp) const {
  return {stamp, site ? site->id : kKernelEnd, block->id, index};
}

inline bool Thread::knows(const Stamp& stamp) const {
  const Stamp mine = now(stamp.track);
  return (mine.same_place(stamp) && mine.epoch >= stamp.epoch) || clock.reached(stamp);
}

inline Stamp MBarrier::phase_end() const { return {block->id, phases + 1, number, Track::barrier}; }

}  // namespace heddle::sim
