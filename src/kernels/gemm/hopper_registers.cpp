// Which tiles leave an epilogue enough registers. The limits come from compiling many forms, and reading ptxas's
// report.

#include "src/kernels/gemm/hopper_model.h"

namespace heddle::kernels {

bool has_room_to_fuse(const GemmForm& form) {
  // Each of three warpgroups has 80 registers fewer than each of two, and ptxas less room to move.
  const int accumulators = form.accumulators() + (form.warpgroups() == 3 ? 88 : 0);
  // These address what is fused in by many narrow pieces, or across its rows.
  const bool is_awkward = form.config.swapped || form.config.tile_n % 32 != 0;
  if (is_awkward && (form.loads_tiles() || (form.loads_vectors() && form.output == f32)) && accumulators > 96)
    return false;
  if (!form.stages_output() && accumulators > (form.loads_tiles() ? 80 : 160)) return false;
  const bool computes = form.activation != Activation::none && form.activation != Activation::relu;
  const bool has_heavy_residual = form.residual && (computes || form.residual == f32);
  if (has_heavy_residual && accumulators > (form.group_rows() > 64 ? 80 : 96)) return false;
  if (form.residual && (form.column_scale || !form.has_aligned_extras) && accumulators > 80) return false;
  if (form.bias == f32 && form.column_scale && accumulators > 112) return false;
  if (form.input.is_integer() && computes && accumulators > 176) return false;
  const bool is_light = form.bias != f32 && form.column_scale != f32 && form.activation != Activation::silu;
  if (form.has_aligned_extras && !form.paces_epilogue && !is_awkward &&
      accumulators <= (form.residual ? 128 : (is_light ? 192 : 176)))
    return true;
  if (!form.loads_tiles()) return !form.loads_vectors() || accumulators <= 176;
  if (!form.has_dense_extras) return accumulators <= 64;
  return accumulators <= (form.group_rows() > 64 ? 80 : 128);
}

}  // namespace heddle::kernels
