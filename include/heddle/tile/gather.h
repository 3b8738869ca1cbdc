#pragma once

// TMA copies between a tile and scattered rows of a tensor. The two views differ in their first dimension alone.
// Whole warpgroups make the calls, or all of a smaller role, and share out the rows; with `Issuer::caller`, each thread
// that calls issues them all. `when` must be the same in all threads that share a copy.
//
// TMA can move a row that starts on 128 bytes of shared memory. Where rows lie closer, as under a swizzle of 32 or 64,
// the threads move them, and the call returns only when they have.

#include "heddle/tile/copy.h"
#include "heddle/tile/tma.h"

namespace heddle {

/// Starts a load, which ends on `barrier`, of row `rows(i)` of `from` into each row i of `to`.
void tma_gather(const View& from, const Rows& rows, const View& to, const Barrier& barrier,
                const TmaOptions& options = {}, SourceLine at = {});
/// Starts a store of each row i of `from` to row `rows(i)` of `to`. All the callers wait for it, as for `tma_store`.
void tma_scatter(const View& from, const View& to, const Rows& rows, const TmaOptions& options = {},
                 SourceLine at = {});

}  // namespace heddle
