#pragma once

#include "heddle/blocks.h"
#include "heddle/kernels/gemm.h"

namespace heddle::kernels {

/// A block scale covers this many rows of b, and this many columns of both.
inline constexpr int kScaleBlock = 128;

/// How an operand [batch, rows, k] lies in memory.
enum class Storage : uint8_t {
  k_inner,
  rows_inner,
  /// Neither TMA nor cp.async can address it.
  strided,
};

enum class Scaling : uint8_t { none, per_tensor, per_block };

/// All that a GEMM's code depends on, besides the code of a caller's epilogue. The sizes are not part of it.
struct GemmForm {
  /// a's type, and c's.
  DType input = bf16, output = bf16;
  /// b's, where that is the other fp8 type.
  std::optional<DType> other_input;
  MatrixUnit unit = MatrixUnit::wgmma;
  Storage a = Storage::k_inner, b = Storage::k_inner, c = Storage::k_inner;
  Scaling scaling = Scaling::none;
  /// Of a's block scales: `rows_inner` or `strided`.
  Storage a_scale = Storage::strided;
  /// Each step's partial sums are added into f32 registers.
  bool promotes = false;
  std::optional<DType> bias, row_scale, column_scale, residual;
  Activation activation = Activation::none;
  /// What is fused in has stride 1 along its last dimension, which saves a register pair a load.
  bool has_dense_extras = true;
  /// The bias, the column scales and the residual are aligned too, and n is a multiple of 8, so they load in pairs.
  bool has_aligned_extras = false;
  /// For mma.sync: K is whole vectors of 16 bytes, so no load along it reads a part of one.
  bool has_whole_vectors = false;
  /// A caller's epilogue follows, and the config is ours to choose. So we leave it registers, and hand it narrow
  /// pieces.
  bool paces_epilogue = false;
  /// The layers of b are groups of a's rows, whose sizes lie in device memory.
  bool grouped = false;
  /// It writes the sums of each part of K to a layer of their own.
  bool writes_parts = false;
  GemmConfig config;

  bool operator==(const GemmForm&) const = default;
  bool gated() const { return activation == Activation::swiglu; }
  DType sum_type() const { return input.is_integer() ? i32 : f32; }
  /// Whether tiles are loaded in the epilogue, which takes registers.
  bool loads_tiles() const { return paces_epilogue || residual; }
  bool loads_vectors() const { return bias || row_scale || column_scale; }
  /// The form of the first kernel of a split through global memory, which has nothing fused in.
  GemmForm for_parts() const;
  bool has_dense_operands() const { return a != Storage::strided && b != Storage::strided; }
  /// Whether c goes through shared memory. A swapped tile of a few rows has little to store, and keeps the room for its
  /// stages.
  bool stages_output() const { return c == Storage::k_inner && (!config.swapped || config.tile_n > 32); }

  /// Nearly all of them hold its loads.
  int matvec_registers() const { return 40 + 2 * ((gated() ? 2 : 1) * config.tile_m + config.tile_n); }

  // What wgmma makes of the config.

  int warpgroups() const { return config.tile_m == 192 ? 3 : (config.ping_pong || config.tile_m > 64 ? 2 : 1); }
  /// The rows that one warpgroup sums.
  int group_rows() const { return config.ping_pong ? config.tile_m : config.tile_m / warpgroups(); }
  /// The registers that each thread's sums take, with those of the product that waits to be promoted.
  int accumulators() const { return (group_rows() + (promotes ? 64 : 0)) * config.tile_n / 128; }
  /// Of the blocks that split a tile's K, this many each finish an equal share of its columns.
  int owners() const;
  /// Block scales, or a third warpgroup, take room in shared memory, and leave each warp one buffer for c.
  int store_buffers() const {
    return stages_output() ? (scaling == Scaling::per_block || warpgroups() == 3 ? 1 : 2) : 0;
  }
  /// Those that the config asks for, or else all that fit.
  int stages(const Target& target) const;

  /// Why the config cannot work; null if it can.
  const char* problem(const Target& target) const;
};

// The parameters of these kernels end in those of `Fusion`. The first two start with those of `GemmOperandViews`.

/// On the mainloop. Its last parameter, if it is grouped, is the sizes; and if it writes parts, their count.
Kernel record_gemm(const GemmForm& form, const GemmEpilogue& custom, const Target& target);
Kernel record_matvec(const GemmForm& form, const GemmEpilogue& custom, const Target& target);
/// Adds up parts[batch, splits, m, n], and with a gated activation parts_up, into c.
Kernel record_join(const GemmForm& form, const GemmEpilogue& custom, const Target& target);

}  // namespace heddle::kernels
