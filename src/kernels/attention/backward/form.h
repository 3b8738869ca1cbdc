#pragma once

// The backward pass. With P the weights, and delta each row's sum of o * do:
//
//     dV = P^T dO        dS = P * (dO V^T - delta)        dK = scale * dS^T Q        dQ = scale * dS K
//
// A kernel keeps a tile of *resident* rows, keys or queries, and sums their gradients while the other side *streams*
// past. Where it can, one kernel over the keys adds up dQ as well, with atomic additions. Otherwise there is a kernel
// for each side, and each recomputes P.

#include "src/kernels/attention/operands.h"

namespace heddle::kernels {

/// Each sequence's rows of the temporaries start on a multiple of this, and are padded to one.
inline constexpr int kPaddedRows = 128;

struct BackwardForm {
  AttentionForm attention;
  /// Which gradients the kernel gives.
  bool dq = false, dk = false, dv = false;
  /// The streamed rows of a step, and how many steps shared memory holds.
  int step = 64, stages = 2;

  bool operator==(const BackwardForm&) const = default;
  bool keeps_keys() const { return dk || dv; }
  bool is_fused() const { return dq && keeps_keys(); }
};

/// The kernel for wgmma, and for any other target. They take `BackwardParameters`; the first, then its tickets.
Kernel record_hopper_backward(const Target& target, const BackwardForm& form);
Kernel record_portable_backward(const Target& target, const BackwardForm& form);

/// Before them. Takes the inputs, o, lse and do; the shifts, which it writes; the tickets and [the sums of dq], which
/// it clears; and the scale.
Kernel record_backward_prepare(const Target& target, const AttentionForm& form, bool clears_sums);
/// After a fused one. Takes the inputs, the sums, dq and the scale.
Kernel record_backward_finish(const Target& target, const AttentionForm& form);

}  // namespace heddle::kernels
