#pragma once

// The rates of the cost model for wgmma, in cycles of an SM. tools/gemm_model sweeps a card, and fits them.

#include "src/kernels/gemm/chooser.h"

namespace heddle::kernels {

struct HopperRates {
  /// Cycles in a microsecond; a launch's own; and what one adds that takes over half of the SMs.
  double clock, launch, crowded;
  /// One step: the least that issuing it takes, and the latency that the stages must cover.
  double issue, latency;
  /// For each byte: landing in shared memory, crossing to a group of SMs, leaving L2, and leaving memory at 1 TB/s.
  double landing, crossbar, l2, memory;
  /// A clipped row lands slowly: what it adds on average, and in the last tile, which the whole launch waits for.
  double clipped, last_clipped;
  /// How much slower a row is fetched that straddles L2's lines, and one of a transposed operand in half lines.
  double straddling, half_lines;
  /// Clusters that ask for one operand at once slow its arrival: by this power of their number, for each byte. So does
  /// the share of SMs that idle.
  double contention, again, idle;
  /// For each column of 64 sums: promoting it, with a second warpgroup to hide that, and without; and its block scales.
  double promote, lone_promote, block_scale;
  /// Storing a tile: each byte, in all, and to transpose it; and for each element, an activation, and what it loads.
  double store, store_fixed, swapped_store, activation, fused_load;
  /// Joining splits within a cluster: for each element, and in all. Starting a cluster, and waiting on it in each step.
  double join, join_fixed, cluster, cluster_step;
  /// Joining splits through global memory: for each element of each part, and in all.
  double global_join, global_join_fixed;
  /// A large GEMM runs at the card's power limit, so energy is time. For each cycle of MMA on 16 bits and on 8, and on
  /// padding; each column promoted; and each byte that is read from shared memory, lands there, leaves L2, leaves
  /// memory, or is output.
  double mma_energy, narrow_mma_energy, padding_energy, promote_energy, shared_energy, landing_energy, l2_energy,
      memory_energy, output_energy;
  /// matvec: its launch, each of a warp's steps, each byte of memory at 1 TB/s, and each byte that an SM loads.
  double matvec_launch, matvec_step, matvec_memory, matvec_load;
};

extern const HopperRates kHopperRates;

/// Whether ptxas has registers left, beside the accumulators, for what is fused in.
bool has_room_to_fuse(const GemmForm& form);
/// The form's own config must be able to work.
double hopper_cycles(const HopperRates& rates, const GemmForm& form, const GemmSizes& sizes, const Target& target);

}  // namespace heddle::kernels
