#pragma once

// Deals out tiles of queries, or of keys, to the blocks.

#include "src/kernels/attention/sequences.h"

namespace heddle::kernels {

/// Some rows of one head of one sequence. Rows that lie in no sequence come as one with nothing to attend to, so that
/// their outputs are zeros.
struct WorkTile {
  Sequence sequence;
  /// The row counts from the sequence's first. It is negative if there is no such tile.
  Operand head = 0, first_row = 0;
};

struct TileKind {
  int rows = 0;
  /// They are rows of keys, and the head is one of k's.
  bool of_keys = false;
};

/// Numbers the tiles: sequence by sequence, in sections of heads that fit L2, and in each section the most work first.
/// Whole warps use it.
class TileOrder {
 public:
  TileOrder(const AttentionInputs& in, TileKind kind);
  /// No tile has a number as large as this host value.
  static Value bound(const AttentionInputs& in, TileKind kind);
  /// A number must be no less than the one before.
  WorkTile find(const Value& number);

 private:
  const AttentionInputs& in_;
  const TileKind kind_;
  SequenceCursor cursor_;
};

using TileBody = std::function<void(const WorkTile&)>;

/// The tiles of one block, turn after turn. It sets the grid. Whole warps call its functions.
class TileSource {
 public:
  virtual ~TileSource() = default;

  /// The warp for which `draws` holds fetches the tiles for all. Exactly one must.
  virtual void for_each(const TileBody& body, const Operand& draws = false) const = 0;
  /// In place of `for_each`, for warps that look one turn ahead. `tile` serves from `has_tile` up to `finish`.
  virtual Value has_tile(const Value& turn) const = 0;
  virtual WorkTile tile(const Value& turn) const = 0;
  virtual void finish(const Value& /*turn*/) const {}
};

/// Dense queries, which the host shares out evenly.
class EvenTiles : public TileSource {
 public:
  EvenTiles(const AttentionInputs& in, int rows, int cluster);

  void for_each(const TileBody& body, const Operand& draws = false) const override;
  Value has_tile(const Value& turn) const override { return tiles_.has_tile(turn); }
  WorkTile tile(const Value& turn) const override { return work_of(tiles_.tile(turn)); }

 private:
  WorkTile work_of(const Tile& tile) const;

  const AttentionInputs& in_;
  const RowScheduler tiles_;
};

/// Blocks take the next of `TileOrder`'s tiles as they become free. One warp draws each, and passes it to the others
/// through a ring in shared memory.
class TileQueue : public TileSource {
 public:
  /// `tickets` is an i32 that starts at 0, and `warps` read each tile.
  TileQueue(const AttentionInputs& in, TileKind kind, const View& tickets, int warps);

  void for_each(const TileBody& body, const Operand& draws = false) const override;
  /// The same, but the drawing warp calls `draw_next` once in each turn, when it has time.
  void for_each_drawing_ahead(const Operand& draws,
                              const std::function<void(const WorkTile&, const Body& draw_next)>& body) const;
  Value has_tile(const Value& turn) const override;
  WorkTile tile(const Value& turn) const override;
  void finish(const Value& turn) const override { reader_at(turn).release(); }

 private:
  Slot reader_at(const Value& turn) const { return ring_.consumer_at(turn & 1, turn >> 1 & 1); }
  Value field(const Value& turn, int index) const { return fields_.load({turn & 1, index}); }
  void draw(const Value& turn, TileOrder& order) const;

  const AttentionInputs& in_;
  const TileKind kind_;
  const View tickets_, fields_;
  const Pipeline ring_;
};

/// For a block with each of `TileOrder`'s tiles: the first sets the grid, and the second runs `body` if this block has
/// one.
void grid_of_tiles(const AttentionInputs& in, TileKind kind);
void with_own_tile(const AttentionInputs& in, TileKind kind, const TileBody& body);

}  // namespace heddle::kernels
