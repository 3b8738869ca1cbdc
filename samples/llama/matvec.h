#pragma once

// A matrix-vector product that runs at the speed of memory, with code of the caller's before and after it.

#include <functional>
#include <optional>
#include <vector>

#include "heddle/heddle.h"

namespace llama {

namespace hd = heddle;

using Values = std::vector<hd::Value>;

/// The 16-bit elements that a thread loads at once.
inline constexpr int kVector = 8;

/// Takes the results of a pair of rows.
using Epilogue = std::function<void(const hd::Value& first, const hd::Value& second)>;

struct Matvec {
  /// Its shape is fixed while recording.
  hd::View matrix;
  /// A row is paired with the one this far below it, and one thread finishes both: the halves of a head for RoPE, or
  /// the gate and its value for SwiGLU.
  int pair_distance = 1;
  /// Gives `kVector` elements of the vector from a column on, in f32, and zeros past its end.
  std::function<Values(const hd::Value& column)> load_vector;
  /// With these weights, the vector goes through RMSNorm first.
  std::optional<hd::View> norm;
  double eps = 0;
  /// Gets a pair's first row before the wait for the previous kernel, so that it can start loads that do not depend on
  /// that kernel. The row may lie past the matrix, and then the epilogue is not run.
  std::function<Epilogue(const hd::Value& row)> prepare;
};

/// Records all of a kernel but its signature.
void record_matvec(const Matvec& matvec);

}  // namespace llama
