#pragma once

// Vector clocks. Threads that know the same things share one clock, so that a barrier costs each thread a pointer. And
// clocks share the subtrees of rows that they have in common, so that hearing of many blocks costs little more than
// one.

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace heddle::sim {

/// What a count in a clock counts. Each block has a row of each track.
enum class Track : uint8_t {
  /// By thread: stretches of its ordinary accesses, each ended by a release or a fence.
  thread,
  /// By thread: the stretches that are known to have run, though their writes are not published.
  executed,
  /// By thread: the stretches whose waits are known to be over, since it then started a copy. They order no access.
  progress,
  /// By thread: its bulk groups that have read their sources; those that are complete; its landed cp.async batches.
  bulk_read,
  bulk_write,
  copy,
  /// By thread: how much of `thread` precedes a proxy fence for shared memory; one for global memory; a
  /// fence.mbarrier_init. And how much of `copy` precedes a proxy fence.
  fenced_shared,
  fenced_global,
  fenced_init,
  fenced_copy,
  /// By thread: how much of `thread`, and of `bulk_write`, precedes an alias fence.
  fenced_alias,
  fenced_alias_bulk,
  /// By thread: how much of `thread` precedes a release of tensor maps.
  fenced_map,
  /// By thread: the last group of `bulk_read`, `copy` and `mma` that has been started. Only the advice reads them.
  bulk_issued,
  copy_issued,
  mma_issued,
  /// By thread: its tcgen05 commits whose MMAs have finished.
  mma,
  /// By warp: its accesses to tensor memory that precede a fence.
  tensor,
  /// By warp: the instructions that its lanes have executed together; its started and its retired wgmma groups.
  warp_step,
  wgmma_issued,
  wgmma,
  /// No clock has this one: it stands for `wgmma` in each of the four warps from the index on.
  wgmma_of_four,
  /// By mbarrier: its finished phases, and how many of those precede a proxy fence.
  barrier,
  fenced_barrier,
  /// In a launch's first block: 1 once the launch before it has ended.
  launch,
  count
};

inline bool is_per_warp(Track track) { return track >= Track::tensor && track <= Track::wgmma; }

/// A point in time: it has passed for whoever's clock has reached `epoch` in this place.
struct Stamp {
  uint32_t block = 0, epoch = 0;
  uint16_t index = 0;
  Track track = Track::thread;

  bool same_place(const Stamp& other) const {
    return block == other.block && index == other.index && track == other.track;
  }
  Stamp on(Track other) const { return {block, epoch, index, other}; }
};

/// Shares a value until someone edits it. The simulator runs on one thread, so the count needs no atomics.
template <class T>
class Shared {
 public:
  Shared() = default;
  Shared(const Shared& other) : box_(other.box_) {
    if (box_) ++box_->users;
  }
  Shared(Shared&& other) noexcept : box_(std::exchange(other.box_, nullptr)) {}
  Shared& operator=(Shared other) noexcept {
    std::swap(box_, other.box_);
    return *this;
  }
  ~Shared() {
    if (box_ && --box_->users == 0) delete box_;
  }

  const T& operator*() const { return box_ ? box_->value : kEmpty; }
  const T* operator->() const { return &**this; }
  bool operator==(const Shared&) const = default;
  explicit operator bool() const { return box_ != nullptr; }
  T& edit() {
    if (!box_ || box_->users > 1) {
      Shared copy;
      copy.box_ = new Box{**this};
      *this = std::move(copy);
    }
    return box_->value;
  }

 private:
  struct Box {
    T value;
    uint32_t users = 1;
  };
  static const T kEmpty;
  Box* box_ = nullptr;
};

template <class T>
const T Shared<T>::kEmpty{};

/// One track's rows, as a binary radix tree over their blocks. Null is empty.
struct Rows {
  /// The first block, and a power of two: the blocks that it spans. A leaf spans one, and holds its row.
  uint32_t first = 0;
  uint64_t span = 0;
  std::vector<uint32_t> epochs;
  std::array<Shared<Rows>, 2> halves;
  /// A wide node's name, which changes with its contents; otherwise 0.
  uint64_t serial = 0;

  bool holds(uint32_t block) const { return block - first < span; }
  size_t half_of(uint32_t block) const { return (block & span / 2) != 0 ? 1 : 0; }
};

class Clock {
 public:
  uint32_t at(const Stamp& place) const;
  bool reached(const Stamp& stamp) const { return at(stamp) >= stamp.epoch; }
  /// Whether the stamp's time has passed, even if what was written then is not published.
  bool passed(const Stamp& stamp) const {
    return reached(stamp) || (stamp.track == Track::thread && reached(stamp.on(Track::executed)));
  }
  void raise(const Stamp& stamp);
  void join(const Clock& other);
  /// Joins what `other` has on track `from` into this clock's track `to`.
  void join_track(const Clock& other, Track from, Track to);
  /// Joins all of `other` but the publication of its threads' writes.
  void join_without_writes(const Clock& other);
  /// The very same clock, not merely an equal one.
  bool operator==(const Clock&) const = default;

 private:
  void join_rows(Track track, const Shared<Rows>& rows);

  Shared<std::array<Shared<Rows>, static_cast<size_t>(Track::count)>> tracks_;
};

/// What releases have published to whoever acquires next.
struct Released {
  Clock clock;
  /// The last thread's clock that was joined in; the next thread's is usually the same.
  Clock last;
};

/// This thread's clocks remember their joins. These drop the ones that have not been asked for lately, and all of them.
void age_joins();
void forget_joins();

/// Notes that an alias fence follows all the writes that a clock knows of.
inline void fence_aliases(Clock& clock) {
  clock.join_track(clock, Track::thread, Track::fenced_alias);
  clock.join_track(clock, Track::bulk_write, Track::fenced_alias_bulk);
}

/// Remembers the last result of an operation on clocks, since the next thread usually asks for the same.
class ClockMemo {
 public:
  template <class Change>
  void apply(Clock& clock, const Clock& argument, Change change) {
    if (clock != before_ || argument != argument_) {
      before_ = after_ = clock;
      argument_ = argument;
      change(after_);
    }
    clock = after_;
  }

 private:
  Clock before_, argument_, after_;
};

}  // namespace heddle::sim
