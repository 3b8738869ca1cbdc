#pragma once

// The accesses that later ones must be ordered after, kept for each 16 bytes with a mask of the bytes touched.

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <tuple>

#include "heddle/ir/modifiers.h"
#include "src/sim/clock.h"

namespace heddle::sim {

inline constexpr uint32_t kCellBytes = 16;

/// The `ThreadEvent::op` of a thread that has ended.
inline constexpr uint32_t kKernelEnd = ~uint32_t{0};

/// Who did something, where in the program, and when it counts as done.
struct ThreadEvent {
  Stamp stamp;
  uint32_t op = 0;
  /// The thread's block, which for a copy may not be the stamp's.
  uint32_t block = 0;
  uint16_t thread = 0;
};

struct MemoryAccess {
  ThreadEvent event;
  uint16_t mask = 0;
  bool writes : 1 = false;
  /// By TMA or a matrix unit.
  bool async_proxy : 1 = false;
  bool atomic : 1 = false;
  /// Through a multicast address, which is an alias of each device's own.
  bool multicast : 1 = false;
  uint8_t device : 4 = 0;
  /// Of an atomic access.
  Scope scope = Scope::block;
};

class Cell {
 public:
  /// Calls `check` with each earlier access that shares bytes with `touch`, where either writes. Unless it is to be
  /// `thorough`, it may pass over atomics whose scopes hold each other.
  template <class Check>
  void for_each_conflict(const MemoryAccess& touch, bool thorough, Check check) const {
    for (const MemoryAccess& earlier : writes_) {
      if (earlier.mask & touch.mask) check(earlier);
    }
    if (!thorough && (touch.mask & suspects(touch)) == 0) return;
    for (const MemoryAccess& earlier : llvm::drop_begin(others_, first_sharing(touch))) {
      if ((earlier.mask & touch.mask) && (touch.writes || earlier.writes)) check(earlier);
    }
  }

  void add(const MemoryAccess& touch) {
    if (touch.writes) written_ |= touch.mask;
    if (touch.writes && !touch.atomic) return replace(touch);
    if (plain_reads_ == 0) only_atomics_ = static_cast<uint32_t>(others_.size());
    (touch.atomic ? atomics_ : plain_reads_) |= touch.mask;
    if (touch.atomic) narrowest_ = std::min(narrowest_, touch.scope);
    if (touch.writes) atomic_writes_ |= touch.mask;
    several_blocks_ = !others_.empty() && (several_blocks_ || others_.front().event.block != touch.event.block);
    several_devices_ = !others_.empty() && (several_devices_ || others_.front().device != touch.device);
    // A thread's last access stands for its earlier ones. Those that this short search misses go when the list fills.
    for (MemoryAccess *earlier = others_.end(), *stop = earlier - std::min<size_t>(others_.size(), 12);
         earlier != stop;) {
      if (!repeats(*--earlier, touch)) continue;
      *earlier = touch;
      return;
    }
    if (others_.size() == others_.capacity() && others_.size() >= kCrowd) drop_repeats();
    others_.push_back(touch);
  }

  /// Forgets everything, and keeps its memory.
  void clear() {
    writes_.clear();
    others_.clear();
    only_atomics_ = written_ = plain_reads_ = atomics_ = atomic_writes_ = 0;
    narrowest_ = Scope::system;
    has_barrier_ = false;
  }

  /// Where they are many, forgets the reads and atomics of the blocks below `block`, which nothing can race with now.
  void forget_before(uint32_t block) {
    if (others_.size() < kCrowd || others_.front().event.block >= block) return;
    const llvm::SmallVector<MemoryAccess, 0> all = std::exchange(others_, {});
    only_atomics_ = plain_reads_ = atomics_ = atomic_writes_ = 0;
    narrowest_ = Scope::system;
    for (const MemoryAccess& touch : all) {
      if (touch.event.block >= block) add(touch);
    }
  }

  /// An mbarrier has been initialised in it.
  bool has_barrier() const { return has_barrier_; }
  void add_barrier() { has_barrier_ = true; }

  /// Starts to fetch the part of it that lies elsewhere.
  void prefetch() const { __builtin_prefetch(others_.data()); }

  /// The bytes that have ever been written.
  uint16_t written() const { return written_; }

 private:
  static constexpr size_t kCrowd = 64;

  static auto identity(const MemoryAccess& t) {
    return std::tuple(t.event.stamp.block, t.event.stamp.index, t.event.stamp.track, t.mask, bool{t.writes},
                      bool{t.atomic}, bool{t.multicast}, t.scope);
  }
  static bool repeats(const MemoryAccess& a, const MemoryAccess& b) {
    return a.event.stamp.index == b.event.stamp.index && identity(a) == identity(b);
  }

  /// The bytes at which `others_` may hold something that races with `touch`.
  uint16_t suspects(const MemoryAccess& touch) const {
    if (!touch.atomic) return touch.writes ? 0xffff : atomic_writes_;
    if (others_.empty()) return 0;
    Scope needed = Scope::block;
    if (several_blocks_ || others_.front().event.block != touch.event.block) needed = Scope::gpu;
    if (several_devices_ || others_.front().device != touch.device) needed = Scope::system;
    if (std::min(narrowest_, touch.scope) < needed) return 0xffff;
    return touch.writes ? plain_reads_ : 0;
  }

  /// No entry of `others_` before this one shares bytes with `touch`. A lock's long history need not slow its data.
  size_t first_sharing(const MemoryAccess& touch) const { return (touch.mask & atomics_) == 0 ? only_atomics_ : 0; }

  void replace(const MemoryAccess& write) {
    const auto erase = [&](auto& list, size_t first) {
      if (write.mask == 0xffff) return list.clear();
      for (MemoryAccess& earlier : llvm::drop_begin(list, first)) earlier.mask &= ~write.mask;
      list.erase(std::remove_if(list.begin() + first, list.end(), [](const MemoryAccess& t) { return t.mask == 0; }),
                 list.end());
    };
    only_atomics_ = static_cast<uint32_t>(first_sharing(write));
    erase(writes_, 0);
    erase(others_, only_atomics_);
    atomics_ &= ~write.mask;
    plain_reads_ &= ~write.mask;
    atomic_writes_ &= ~write.mask;
    writes_.push_back(write);
  }

  [[gnu::noinline]] void drop_repeats() {
    std::ranges::sort(others_, [](const MemoryAccess& a, const MemoryAccess& b) {
      return std::pair(identity(a), b.event.stamp.epoch) < std::pair(identity(b), a.event.stamp.epoch);
    });
    others_.erase(std::unique(others_.begin(), others_.end(), repeats), others_.end());
    others_.reserve(2 * others_.size());
    only_atomics_ = 0;
  }

  /// The last ordinary write of each byte; and the reads and atomics since.
  llvm::SmallVector<MemoryAccess, 1> writes_;
  llvm::SmallVector<MemoryAccess, 0> others_;
  /// So many of `others_`, from the first, are atomics.
  uint32_t only_atomics_ = 0;
  uint16_t written_ = 0, plain_reads_ = 0, atomics_ = 0, atomic_writes_ = 0;
  /// Of the atomics' scopes.
  Scope narrowest_ = Scope::system;
  /// `others_` may hold the accesses of more than one block, and of more than one device.
  bool several_blocks_ : 1 = false;
  bool several_devices_ : 1 = false;
  bool has_barrier_ : 1 = false;
};

}  // namespace heddle::sim
