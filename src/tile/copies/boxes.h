#pragma once

// From a pair of views to the boxes that TMA moves.

#include "heddle/dsl/instruction.h"
#include "heddle/tile/tma.h"

namespace heddle::detail {

inline constexpr int kMaxTmaRank = 5;
/// Coordinates are signed 32-bit numbers, and one must be left for a box that lies wholly outside.
inline constexpr int64_t kMaxTmaExtent = (int64_t{1} << 31) - 1024;

/// A descriptor that `device_tensor_map` has made.
struct DeviceMap {
  TensorMap description;
  Value address;
  Reach reach;
  SourceLine made;
};

struct Box {
  /// Innermost first, as the instructions take them.
  std::vector<Operand> coordinates;
  Value shared_address;
};

struct BoxedCopy {
  Value map;
  std::vector<Box> boxes;
};

enum class Direction : uint8_t { load, store, prefetch };

/// The descriptor and this block's boxes for a copy. Throws, at the user's line, if TMA cannot do it.
BoxedCopy cut_into_boxes(View global, View shared, const TmaOptions& options, Direction direction, SourceLine at);
/// What the descriptor of such a copy holds.
TensorMap describe_copy(View global, View shared, const TmaOptions& options, Direction direction, SourceLine at);

/// Throws unless the views are in the right memories, of one type and rank, and a store's may be written.
void check_sides(const View& global, const View& shared, bool stores, SourceLine at);
/// Has the simulator report an elected copy that some thread asks for and the issuer does not. `tensor` is the global
/// view.
void check_issued(const View& tensor, const View& shared, const TmaOptions& options, SourceLine at);
/// Refuses a constant now, and a host value at launch, unless `factor` divides it. The simulator checks the rest.
void require_multiple(const Operand& value, int64_t factor, const std::string& what);
/// Elements narrower than a byte, counted in the bytes that they travel as. Wider ones stay as they are.
Value in_bytes(const Operand& elements, const View& global, const char* what);

/// A bit for the rank of each block that differs from this one along `axes` alone.
Value group_mask(ClusterAxes axes);

}  // namespace heddle::detail
