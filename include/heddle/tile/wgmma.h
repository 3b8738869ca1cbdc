#pragma once

// Hopper's asynchronous matrix unit. Whole warpgroups call all of these.

#include <functional>
#include <initializer_list>

#include "heddle/tile/fragment.h"

namespace heddle {

struct WgmmaOptions {
  /// Where false, the product replaces the sum.
  Operand accumulate = true;
  /// Without these, the caller records `wgmma_fence` before and `wgmma_commit` after.
  bool fence = true, commit = true;
};

/// Starts sum[M, N] += a[M, K] * b[K, N] as one group. Shared operands are swizzled buffers, or windows on them; those
/// of 16 bits may have either dimension innermost, and the rest must be K-major. Until a `wgmma_wait` retires the
/// group, nothing may touch `sum` or overwrite the operands.
void wgmma(Fragment& sum, const View& a, const View& b, const WgmmaOptions& options = {}, SourceLine at = {});
/// The same with `a` in registers, in `Layout::operand`.
void wgmma(Fragment& sum, const Fragment& a, const View& b, const WgmmaOptions& options = {}, SourceLine at = {});

/// Fragments in braces, as in `{sum, scores}`.
using FragmentList = std::initializer_list<std::reference_wrapper<Fragment>>;

/// Waits until at most `pending` groups are in flight. List the sums that are read afterwards.
void wgmma_wait(int pending, FragmentList sums = {}, SourceLine at = {});
inline void wgmma_wait(int pending, Fragment& sum, SourceLine at = {}) { wgmma_wait(pending, {std::ref(sum)}, at); }
/// Orders earlier uses of the listed fragments before the wgmmas that follow.
void wgmma_fence(FragmentList fragments, SourceLine at = {});
/// Closes a group.
void wgmma_commit(SourceLine at = {});

}  // namespace heddle
