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

/// The tiles of one block, turn after turn. It sets the grid. Whole warps call its functions.
class TileSource {
 public:
  virtual ~TileSource() = default;

  /// The warp for which `draws` holds fetches the tiles for all. Exactly one must.
  virtual void for_each(const std::function<void(const WorkTile&)>& body, const Operand& draws = false) const = 0;
  /// In place of `for_each`, for warps that look one turn ahead. `tile` serves from `has_tile` up to `finish`.
  virtual Value has_tile(const Value& turn) const = 0;
  virtual WorkTile tile(const Value& turn) const = 0;
  virtual void finish(const Value& /*turn*/) const {}
};

/// Dense queries, which the host shares out evenly.
std::unique_ptr<TileSource> even_tiles(const AttentionInputs& in, int rows, int cluster);
/// Blocks take the next of `TileOrder`'s as they become free. `tickets` is an i32 that starts at 0, and `warps` read
/// each tile.
std::unique_ptr<TileSource> queued_tiles(const AttentionInputs& in, TileKind kind, const View& tickets, int warps);
/// With a block for each of `TileOrder`'s: sets the grid, and runs `body` if this block has a tile.
void grid_of_tiles(const AttentionInputs& in, TileKind kind);
void with_own_tile(const AttentionInputs& in, TileKind kind, const std::function<void(const WorkTile&)>& body);

}  // namespace heddle::kernels
