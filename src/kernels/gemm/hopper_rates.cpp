// Printed by gemm_fit, from the sweeps in tools/gemm_model.

#include "src/kernels/gemm/hopper_model.h"

namespace heddle::kernels {

const HopperRates kHopperRates{
    .clock = 1537,
    .launch = 1031,
    .crowded = 881.3,
    .issue = 179.8,
    .latency = 1905,
    .landing = 0.008737,
    .crossbar = 0.001853,
    .l2 = 8.186e-05,
    .memory = 0.001684,
    .clipped = 3.27,
    .last_clipped = 0.641,
    .straddling = 2.984,
    .half_lines = 2.232,
    .contention = 0.147,
    .again = 0.001485,
    .idle = 0.2846,
    .promote = 0.06894,
    .lone_promote = 1.48,
    .block_scale = 0.04264,
    .store = 0.04946,
    .store_fixed = 463.5,
    .swapped_store = 90.95,
    .activation = 0.01648,
    .fused_load = 0.02018,
    .join = 0.2168,
    .join_fixed = 891.4,
    .cluster = 354.9,
    .cluster_step = 0.4184,
    .global_join = 0.00211,
    .global_join_fixed = 2880,
    .mma_energy = 0.1036,
    .narrow_mma_energy = 0.281,
    .padding_energy = 1.315,
    .promote_energy = 0.4563,
    .shared_energy = 0.004299,
    .landing_energy = 0.004264,
    .l2_energy = 0.004207,
    .memory_energy = 0.00157,
    .output_energy = 0.01976,
    .matvec_launch = 2274,
    .matvec_step = 1774,
    .matvec_memory = 0.002127,
    .matvec_load = 0.02796,
};

}  // namespace heddle::kernels
