#pragma once

// How contenders are timed, by the autotuner, by `tune` and by the benchmarks. Large kernels run at the card's power
// limit. In short turns they would share one budget, and a wasteful one would run on what its rival saved. So each is
// captured in a graph and has the card alone: it settles the clock, and is then measured.

#include <functional>
#include <vector>

#include "heddle/runtime/device.h"

namespace heddle::jit {

/// Queues one run on a stream, with the set of tensors of that number.
using Contender = std::function<void(const Stream& stream, size_t set)>;

/// How many sets of tensors of this size it takes, so that none is still in L2 when its turn comes again.
size_t sets_beyond_l2(int64_t bytes);

/// At its power limit an H100's clock swings by 5 to 10% either way, once a second. A measurement that is shorter than
/// a swing favours some places in the order.
inline constexpr double kMeasuredSeconds = 1;

/// The seconds of one run of each. Each has two turns, in the order A B B A, and goes round the sets. A turn that does
/// not count comes first, since a card that was idle runs fast at first.
std::vector<double> race(const Device& device, const std::vector<Contender>& contenders, size_t sets,
                         double measured_seconds = kMeasuredSeconds);

struct Ranking {
  size_t best = 0;
  /// Of those that fell behind in the heats, their time there.
  std::vector<double> seconds;
};

/// For many contenders: short heats, and a `race` of the few that come close in those.
Ranking find_fastest(const Device& device, const std::vector<Contender>& contenders, size_t sets);

}  // namespace heddle::jit
