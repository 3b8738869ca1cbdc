#pragma once

// How a mainloop gets its block scales. The columns of each `b` are cut into *pieces* that lie within one block of 128,
// wherever the tile starts. A piece's factors are those of the rows times one number.

#include "src/blocks/mainloop/form.h"

namespace heddle::detail {

/// Straight from global memory: the factors for each `b`, whose sums have the step's layout.
std::vector<Fragment> load_block_scales(const BlockScales& scales, const MainloopStep& step);

/// A ring in shared memory beside that of the operands, which a warp of its own fills. A stage holds several steps.
/// The scales of `a` come by TMA if they lie by column. Any others come by cp.async, four bytes at a time, which takes
/// any strides but slows the widest tiles by a tenth.
struct ScaleRing {
  ScaleRing(const MainloopPlan& plan, int reading_warps);
  /// 0 if the plan stages no scales.
  static int64_t shared_bytes(const MainloopPlan& plan);

  const MainloopPlan& plan;
  const bool rows_by_tma;
  /// [stages, steps, scales].
  const View of_rows, of_pieces;
  const Pipeline pipeline;
};

class ScaleLoader {
 public:
  explicit ScaleLoader(const ScaleRing& ring) : ring_(ring), slot_(ring.pipeline.producer()) {}
  void load(const Tile& tile, const Value& first_step, const Value& steps);

 private:
  void load_rows(const Tile& tile, const Value& first) const;
  void load_pieces(const Tile& tile, const Value& first) const;

  const ScaleRing& ring_;
  Slot slot_;
};

/// Its `step` counts from 0 in each tile.
class ScaleReader {
 public:
  explicit ScaleReader(const ScaleRing& ring) : ring_(ring), slot_(ring.pipeline.consumer()) {}
  void start_step(const Value& step) const;
  /// For each `b`: the factors of these rows of the tile, whose sums have `layout`.
  std::vector<Fragment> factors(const Tile& tile, const Value& step, const Slice& rows, const Layout& layout) const;
  void end_step(const Value& step, const Value& steps);
  /// Passes over a tile that another warpgroup takes.
  void skip(const Value& steps);

 private:
  const ScaleRing& ring_;
  Slot slot_;
};

}  // namespace heddle::detail
