#pragma once

#include "heddle/kernels/rope.h"

namespace heddle::kernels {

enum class RopeKind : uint8_t { forward, backward, append };

/// All that the kernel's code depends on.
struct RopeForm {
  RopeKind kind = RopeKind::forward;
  DType type = bf16, table_type = f32, index_type = i64, cache_type = bf16;
  bool interleaved = false;
  /// The pairs that a thread takes of each head. With more than 1, every tensor's rows are aligned to that many.
  int width = 1;

  bool operator==(const RopeForm&) const = default;
};

Kernel record_rope(const Target& target, const RopeForm& form);
/// The reference and the benchmark cases.
OperationOptions rope_options(RopeKind kind);

}  // namespace heddle::kernels
