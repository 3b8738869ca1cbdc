#pragma once

// A ring of stages in shared memory, which one role fills and another drains. Each stage has a "full" and an "empty"
// mbarrier; the pipeline works out their counts, and supplies the fences, the entry sync and the exit drain.

#include <memory>
#include <string>
#include <vector>

#include "heddle/dsl/variable.h"
#include "heddle/tile/tma.h"

namespace heddle {

/// A buffer whose first dimension is the stage.
struct Staged {
  View buffer;
  ClusterAxes multicast = ClusterAxes::none;
  Staged(View buffer, ClusterAxes multicast = ClusterAxes::none) : buffer(std::move(buffer)), multicast(multicast) {}
};

/// A buffer that gets the same data in all blocks that differ along `axes`.
inline Staged multicast(const View& buffer, ClusterAxes axes) { return {buffer, axes}; }

/// What fills the stages.
struct Producer {
  std::vector<Staged> buffers;
};

/// One warp fills each stage of these buffers with TMA loads.
template <class... Buffers>
Producer tma(const Buffers&... buffers) {
  return {.buffers = {Staged(buffers)...}};
}

/// What drains the stages.
struct Consumer {
  int warps = 0;
  /// Only wgmma reads the stages, so a release needs no proxy fence.
  bool only_wgmma = false;
};

/// Warpgroups that read each stage with wgmma alone.
inline Consumer wgmma_readers(int warpgroups) { return {.warps = 4 * warpgroups, .only_wgmma = true}; }
/// Warps that read each stage in any way.
inline Consumer warp_readers(int warps) { return {.warps = warps}; }

struct PipelineOptions {
  Producer producer;
  Consumer consumer;
};

namespace detail {
struct Ring;
}

/// A position in the ring. It is a variable, like `Var`; as a slice, it picks its stage.
class Slot {
 public:
  Slot(const Slot& other, SourceLine at = {})
      : Slot(other.ring_, other.produces_, other.index(at), other.phase(at), at) {}
  Slot(Slot&& other) noexcept = default;
  Slot& operator=(const Slot& other);

  Value index(SourceLine at = {}) const { return state_.get(0, at); }
  Value phase(SourceLine at = {}) const { return state_.get(1, at); }
  operator Slice() const { return {index(made_), made_}; }

  /// Moves on to the next stage.
  Slot& operator++();
  /// Moves on by `steps`, which must not be negative.
  Slot& operator+=(const Operand& steps);
  /// The position before this one.
  Slot previous(SourceLine at = {}) const;

  /// The producer's whole warp calls these. `acquire` waits for the stage to be empty, and posts its bytes.
  void acquire(SourceLine at = {}) const;
  /// Starts the copy into this stage of one of the pipeline's buffers.
  void load(const View& from, const View& buffer, TmaOptions options = {}, SourceLine at = {}) const;

  /// Each of the consumer's warps calls these, whole. `wait` returns when the stage is full.
  void wait(SourceLine at = {}) const;
  /// Gives the stage back; any wgmma that reads it must have been waited for.
  void release(SourceLine at = {}) const;

  Barrier full(SourceLine at = {}) const;
  Barrier empty(SourceLine at = {}) const;

 private:
  friend class Pipeline;
  Slot(std::shared_ptr<const detail::Ring> ring, bool produces, const Operand& index, const Operand& phase,
       SourceLine at);
  void check_side(bool produces, const char* call, SourceLine at) const;

  std::shared_ptr<const detail::Ring> ring_;
  bool produces_;
  SourceLine made_;
  /// The index and the phase.
  Registers state_;
};

class Pipeline {
 public:
  /// All threads declare it, at the kernel's top level.
  Pipeline(const std::string& name, const PipelineOptions& options, SourceLine at = {});

  int stages() const;
  /// The first position of each side. In a cluster, the producer's drains the ring when its role ends, so that no
  /// block exits while others still release to it.
  Slot producer(SourceLine at = {}) const;
  Slot consumer(SourceLine at = {}) const;

 private:
  std::shared_ptr<const detail::Ring> ring_;
};

}  // namespace heddle
