// From lesson 4's GEMM to lesson 5's, a step at a time. `heddle bench gemm_ladder` times each step.

#include "samples/samples.h"

namespace samples {

hd::Kernel gemm_ladder(const hd::Target& target, hd::DType type, int step) {
  if (step < 1 || step > kLadderSteps)
    throw hd::Error("the ladder has steps 1 to " + std::to_string(kLadderSteps) + ", not " + std::to_string(step));
  if (step == 1) return wgmma_gemm(target, type);
  GemmConfig config{.tile_n = 128, .cluster = 1, .persistent = false};
  if (step >= 3) config.tile_n = 256;
  if (step >= 4) config.persistent = true;
  if (step >= 5) config.cluster = 2;
  return plain_gemm(target, type, config);
}

}  // namespace samples
