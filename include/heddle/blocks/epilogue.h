#pragma once

// What happens to an accumulator after its last MMA.

#include <optional>

#include "heddle/tile/tile_store.h"

namespace heddle {

struct EpilogueOptions {
  /// The warpgroups of the role that uses it.
  int warpgroups = 1;
  /// Each warp cycles through this many buffers of 2 KB. With 0, every store goes straight from registers.
  int buffers = 2;
};

/// Stores accumulators in the fastest way that their layout, the tensor and the target allow.
class Epilogue {
 public:
  /// Takes its shared memory.
  explicit Epilogue(const EpilogueOptions& options = {}, SourceLine at = {});

  /// All the fragment's threads call it, with a view of its shape and type.
  /// An accumulator, or its transpose, goes through shared memory if a dimension of the view has the fixed stride 1. It
  /// leaves by TMA where there is that, and otherwise in vectors. On every target the tensor's address, its other
  /// strides and its length along that dimension must then be multiples of 16 bytes, and all such stores by one
  /// `Epilogue` have one shape and type. Anything else is stored straight from registers.
  void store(const Fragment& from, const View& to, SourceLine at = {});

  /// The shared memory that one takes.
  static int64_t shared_bytes(const EpilogueOptions& options);

 private:
  std::optional<TileStore> staged_;
};

/// Activation functions of f32, each good to a few units in the last place, or to 1e-7 in GELU's tail.
namespace activation {

/// x * sigmoid(x), also known as swish.
Fragment silu(const Fragment& x, SourceLine at = {});
/// The exact form: x times the normal distribution function.
Fragment gelu(const Fragment& x, SourceLine at = {});
/// The form with tanh, as GPT-2 has it.
Fragment gelu_tanh(const Fragment& x, SourceLine at = {});
/// The same by `approx::tanh`, in half the time. Its error is up to 2^-12 of x.
Fragment fast_gelu_tanh(const Fragment& x, SourceLine at = {});

}  // namespace activation
}  // namespace heddle
