// Printed by gemm_fit, from the sweeps in tools/gemm_model.

#include "src/kernels/gemm/hopper_model.h"

namespace heddle::kernels {

const HopperRates kHopperRates{
    .clock = 1624,
    .launch = 960.3,
    .crowded = 1029,
    .issue = 183.6,
    .latency = 1956,
    .landing = 0.009526,
    .l2 = 5.752e-05,
    .memory = 0.001913,
    .cluster_l2 = 1.465,
    .clipped = 3.348,
    .last_clipped = 0.5171,
    .straddling = 2.317,
    .half_lines = 2.158,
    .contention = 0.3918,
    .idle = 0.4208,
    .promote = 0.2141,
    .lone_promote = 1.811,
    .block_scale = 0.1022,
    .store = 0.05717,
    .store_fixed = 427.1,
    .activation = 0.04964,
    .fused_load = 0.03091,
    .join = 0.2491,
    .join_fixed = 494.3,
    .cluster = 640.8,
    .cluster_step = 5.415,
    .global_join = 0.001664,
    .global_join_fixed = 2918,
    .mma_energy = 0.3035,
    .narrow_mma_energy = 0.5281,
    .padding_energy = 0.8156,
    .promote_energy = 0.1219,
    .shared_energy = 0.004023,
    .l2_energy = 0.003219,
    .memory_energy = 0.003506,
    .output_energy = 0.01117,
    .matvec_launch = 2921,
    .matvec_step = 1713,
    .matvec_memory = 0.002316,
    .matvec_load = 0.02511,
};

}  // namespace heddle::kernels
