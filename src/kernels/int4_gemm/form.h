#pragma once

// What the files of int4_gemm share. docs/formats.md has the layout of the repacked weights.

#include <array>
#include <string>

#include "heddle/blocks.h"
#include "heddle/op.h"

namespace heddle::kernels {

inline constexpr int kMxGroup = 32;

/// The power of two whose last place is worth 1 in a 16-bit float, so that a nibble can be put into its fraction.
inline double unit_power(DType type) { return type == f16 ? 1024 : 128; }

/// Each half of a repacked word holds one weight of each of four pairs. This is where a bit of such a weight lies in
/// it. An e2m1's are placed so that one shift brings all four to their places in a bf16, for three of the pairs.
inline int repacked_bit(bool is_mx, int pair, int bit) {
  if (!is_mx) return 4 * pair + bit;
  return pair < 3 ? std::array{6, 7, 8, 15}[bit] - 3 * pair : std::array{13, 10, 11, 14}[bit];
}

/// Only an MMA's left operand can come from registers, so the kernel computes the transpose, w * a^T.
struct Int4Config {
  /// A block's tile: rows of w, and rows of a.
  int weights = 128, tokens = 128;
  /// The K of a step, and the most stages.
  int depth = 128, stages = 4;
  /// With wgmma: the blocks that share their tokens, and those that split K.
  int cluster = 1, splits = 1;

  bool operator==(const Int4Config&) const = default;
};

std::string config_text(const Int4Config& config);
Int4Config parse_int4_config(const std::string& text);

struct Int4Form {
  DType type = bf16;
  int group = 128;
  bool is_mx = false, has_zeros = false, is_repacked = false;
  /// c's rows are aligned, and whole vectors of 16 bytes.
  bool has_aligned_output = true;
  Int4Config config;

  bool operator==(const Int4Form&) const = default;
  DType weight_type() const { return is_repacked || has_zeros ? u4 : (is_mx ? e2m1 : i4); }
  /// The groups whose scales one word holds, once they are repacked.
  int groups_per_word() const { return is_repacked && is_mx ? 2 : 1; }
  /// Why the config cannot work; null if it can.
  const char* problem(const Target& target) const;
};

/// Its parameters: a, w as 4-bit elements, scales, [zeros], c. Repacked scales and zeros come as u32.
Kernel record_int4_gemm(const Target& target, const Int4Form& form);
/// Inside `on_call`.
Int4Config choose_int4_config(OperationSignature& op, const Int4Form& form, const SizeExpr& m, const SizeExpr& n,
                              const SizeExpr& k);

/// References, and the launcher's inputs.
OperationOptions int4_gemm_options();
OperationOptions int4_repack_options();

}  // namespace heddle::kernels
