#pragma once

// The partial results of reductions and scans, and how they travel between threads.

#include <optional>
#include <vector>

#include "src/tile/layouts/digits.h"

namespace heddle::detail {

/// The fold of some elements of several fragments. A fold has no known identity, so where there are no such elements,
/// as in padding or before a scan's first, it says so.
struct Partial {
  Partial() = default;
  Partial(const Values& values, const Operand& present) : values(values.begin(), values.end()), present(present) {}

  Values get() const { return values_of(values); }
  /// The same, but absent where `condition` is false.
  Partial only_if(const Operand& condition) const;
  /// Another lane's.
  Partial shuffled(const Operand& lane, Shuffle mode) const;

  std::vector<Operand> values;
  Operand present = false;
};
using Partials = std::vector<Partial>;

/// A caller's fold, on partial results.
class Folder {
 public:
  Folder(JointFold function, const CallSite& site);
  Folder(const Fold& function, const CallSite& site);

  Partial operator()(const Partial& first, const Partial& second) const;
  SourceLine line() const { return site_.line(); }

 private:
  JointFold function_;
  const CallSite& site_;
};

/// The one layout of fragments that are folded together. `verb` is the call.
const Layout& joint_layout(const std::vector<Fragment>& fragments, const char* verb, SourceLine at);
/// Each slot of the fragments, absent where it is padding along one of the dimensions from `first` up to `end`.
Partials slots_of(const std::vector<Fragment>& fragments, int first, int end);
/// The inverse: a fragment for each value of the partial results.
std::vector<Fragment> fragments_of(const Layout& layout, const Partials& slots);

/// Which threads exchange partial results through shared memory.
struct Exchange {
  /// Threads that differ only in these digits read each other's.
  std::vector<ThreadDigit> across;
  /// Threads that differ only in these have equal results, so one of them writes. Copies need not be listed.
  std::vector<ThreadDigit> alike;
  std::optional<View> scratch;
  const char* call = "";
};
/// For each of this thread's results, those of all the threads that it exchanges with, in the order of their digits.
std::vector<Partials> all_gather(const Partials& own, const Layout& layout, const Exchange& exchange, SourceLine at);

}  // namespace heddle::detail
