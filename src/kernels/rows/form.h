#pragma once

#include <algorithm>

#include "heddle/kernels/rows.h"

namespace heddle::kernels {

/// The shared memory that a block needs beside its row: the reduction's, and the system's kilobyte.
inline constexpr int kRowOverheadBytes = 2048;

/// The most blocks that share a row.
inline int largest_row_cluster(const Target& target) { return std::min(8, target.max_cluster_size()); }

/// How rows lie against the 16-byte vectors of memory.
enum class RowAlignment : uint8_t {
  /// Every row is whole vectors.
  whole,
  /// A row may have a few elements before its first vector and after its last, the same few in input and output.
  ragged,
  /// Input and output differ, so elements move one by one.
  none,
};

/// All that a row kernel's code depends on.
struct RowForm {
  DType type = bf16;
  RowAlignment alignment = RowAlignment::whole;
  /// The matrices that it reads.
  int inputs = 1;
  /// So many adjacent columns stay within one warp.
  int group = 1;
  /// It does more to an element than a softmax does, and needs more registers.
  bool is_heavy = false;
  RowConfig config;

  bool operator==(const RowForm&) const = default;
  /// Why the config cannot work for rows of this many vectors; empty if it can.
  std::string problem(int64_t vectors) const;
  /// The elements in 16 bytes.
  int width() const { return 128 / type.bits(); }
  /// The fewest threads that can share a row. Ragged ones need enough for both ends.
  int least_threads() const { return std::max(alignment == RowAlignment::ragged ? 16 : 1, group / width()); }
};

inline constexpr int kNormScaleBlock = 128;
inline constexpr double kGreatestE4m3 = 448;

/// What one scale of an FP8 output stands for.
enum class NormScales : uint8_t { none, row, block };

struct NormForm {
  RowForm row;
  /// A layer norm subtracts the mean, and RMSNorm does not.
  bool centers = false;
  DType weight_type = bf16;
  std::optional<DType> bias;
  bool aligned_weights = false;
  NormScales scales = NormScales::none;

  bool operator==(const NormForm&) const = default;
  bool has_residual() const { return row.inputs == 2; }
};

/// "threads=256,cluster=2,steps=1,vectors=8,bulk", and its inverse.
std::string config_text(const RowConfig& config);
RowConfig parse_row_config(const std::string& text);
/// Its sizes are the vectors of a row, and the most blocks that are worth giving one. `keeps`: the row is written too.
Chooser row_chooser(const Target& target, const RowForm& form, bool keeps);

Kernel record_softmax(const Target& target, const RowForm& form);
Kernel record_softmax_backward(const Target& target, const RowForm& form);
Kernel record_cross_entropy(const Target& target, const RowForm& form);
Kernel record_cross_entropy_backward(const Target& target, const RowForm& form);
Kernel record_norm(const Target& target, const NormForm& form);

}  // namespace heddle::kernels
