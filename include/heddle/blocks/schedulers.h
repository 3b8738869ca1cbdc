#pragma once

// The kinds of `Scheduler` besides the dense one, which is `TileScheduler`.

#include "heddle/dsl/library.h"
#include "heddle/tile/scheduler.h"

namespace heddle {

/// The tiles of a grouped GEMM, as in a mixture of experts (MoE): the rows lie group after group, and only the device
/// knows how many each has. A tile's layer is its group. It sets the kernel's grid and cluster.
class GroupedScheduler : public Scheduler {
 public:
  /// `sizes` is i32 [groups]. A negative size counts as 0, and groups end at the last row. The extents are host values.
  /// The blocks of a cluster take adjacent tiles of one group: down it along x, and across it along y. Whole warps call
  /// `for_each`.
  GroupedScheduler(const View& sizes, const std::array<Operand, 2>& extents, const std::array<int64_t, 2>& tile,
                   const ClusterShape& cluster = {}, SourceLine at = {});

  void for_each(const std::function<void(Tile)>& body, SourceLine at = {}) const override;
  /// The same, with the row after the group's last. A group's last tile reaches past that, so store through
  /// `c(range(0, end))`, which clips there.
  void for_each(const std::function<void(Tile, Value end)>& body, SourceLine at = {}) const;

 private:
  /// Tile `number` of a group that has `down` clusters of rows from `first_row`.
  Tile tile_of(const Value& group, const Value& first_row, const Value& down, const Value& number) const;

  View sizes_;
  std::array<Operand, 2> extents_;
  std::array<int64_t, 2> tile_;
  ClusterShape cluster_;
  Origin origin_;
};

struct RowSchedulerOptions {
  /// The rows are covered this many times, as for each head of each sequence. A host value.
  Operand layers = 1;
  /// The blocks along x that take adjacent tiles of one layer.
  int cluster = 1;
  /// Later rows are more work. Each block then takes a long tile and a short one in turn, so that all have as much.
  bool causal = false;
};

/// Tiles of whole rows, such as attention's queries, over a grid that fills the device once. Their `cols` is `all`. It
/// sets the kernel's grid and cluster.
class RowScheduler : public Scheduler {
 public:
  /// `rows` is a host value.
  RowScheduler(const Operand& rows, int64_t tile_rows, const RowSchedulerOptions& options = {}, SourceLine at = {});

  void for_each(const std::function<void(Tile)>& body, SourceLine at = {}) const override;
  /// For a kernel that starts on one tile before it has finished the last: whether this block has a tile for a turn,
  /// counted from 0, and that tile. Every block has one for turn 0.
  Value has_tile(const Operand& turn) const;
  Tile tile(const Operand& turn) const;

 private:
  Value number_of(const Operand& turn) const;

  int64_t tile_rows_;
  RowSchedulerOptions options_;
  /// In clusters.
  Operand per_layer_ = 0, total_ = 0, resident_ = 0;
  Origin origin_;
};

}  // namespace heddle
