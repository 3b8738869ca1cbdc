#include "src/kernels/attention/tiles.h"

namespace heddle::kernels {

namespace {

/// What the heads of one section stream through L2.
constexpr int kSectionBytes = 20 << 20;

Value tiles_of(const AttentionInputs& in, TileKind kind, const Sequence& sequence) {
  const Value tiles = ceil_div(kind.of_keys ? sequence.keys : sequence.queries, kind.rows);
  return in.form.decodes_short_sequences ? select(in.is_short(sequence), 0, tiles) : tiles;
}

Operand heads_of(const AttentionInputs& in, TileKind kind) { return kind.of_keys ? in.kv_heads : in.heads; }

}  // namespace

TileOrder::TileOrder(const AttentionInputs& in, TileKind kind)
    : in_(in),
      kind_(kind),
      cursor_(in, [&in, kind](const Sequence& sequence) { return tiles_of(in, kind, sequence) * heads_of(in, kind); }) {
}

Value TileOrder::bound(const AttentionInputs& in, TileKind kind) {
  const Value tiles = ceil_div(kind.of_keys ? in.kv_seq : in.seq, kind.rows).to(i64);
  const Value count = (in.form.is_ragged() ? tiles + in.batch + 1 : tiles * in.batch) * heads_of(in, kind);
  require(count < 1 << 30, "attention takes fewer than 2^30 tiles, but these tensors may have {}", count);
  return count.to(i32);
}

WorkTile TileOrder::find(const Value& number) {
  SequenceCursor::Found found = cursor_.seek(number);
  Sequence& sequence = found.sequence;
  Operand& streamed = kind_.of_keys ? sequence.queries : sequence.keys;
  const Value tiles = max(tiles_of(in_, kind_, sequence), 1);
  const Operand heads = heads_of(in_, kind_);
  // A tile of keys streams q, do and the f32 sums of dq, for each head of its group. A group shares its k and v.
  const int rows_in_l2 = kSectionBytes / ((in_.form.width() + in_.form.value_width()) * (kind_.of_keys ? 4 : 2));
  const Value fitting = quotient(rows_in_l2, max(streamed, 1));
  const Value group = max(in_.group(), 1);
  const Value section = max(min(kind_.of_keys ? quotient(fitting, group) : max(fitting, 1) * group, heads), 1);
  const Value within = number - found.work_before;
  const Value first_head = quotient(within, section * tiles) * section;
  const Value size = max(min(section, heads - first_head), 1);
  const Value rest = within - first_head * tiles;
  const Value rank = quotient(rest, size);
  if (in_.form.is_ragged()) streamed = select(in_.is_real(sequence), streamed, 0);
  // Under a causal mask, the first keys and the last queries are the most work.
  const Value first_row = select(found.exists, kind_.of_keys ? rank : tiles - 1 - rank, -1) * kind_.rows;
  return {sequence, first_head + rest - rank * size, first_row};
}

EvenTiles::EvenTiles(const AttentionInputs& in, int rows, int cluster)
    : in_(in), tiles_(in.seq, rows, {.layers = in.heads * in.batch, .cluster = cluster, .causal = in.form.causal}) {}

void EvenTiles::for_each(const TileBody& body, const Operand&) const {
  tiles_.for_each([&](const Tile& tile) { body(work_of(tile)); });
}

WorkTile EvenTiles::work_of(const Tile& tile) const {
  const Value batch = quotient(tile.layer, in_.heads);
  return {in_.sequence_at(batch), tile.layer - batch * in_.heads, tile.rows.start};
}

TileQueue::TileQueue(const AttentionInputs& in, TileKind kind, const View& tickets, int warps)
    : in_(in),
      kind_(kind),
      tickets_(tickets),
      fields_(shared("tiles", i32, {2, 2 + kSequenceFields})),
      ring_("tiles", {.producer = warp_writers(1, fields_), .consumer = warp_readers(warps)}) {
  grid(min(TileOrder::bound(in, kind), max_clusters()));
}

void TileQueue::for_each(const TileBody& body, const Operand& draws) const {
  TileOrder order(in_, kind_);
  Var turn(0);
  const auto goes_on = [&] {
    if (draws.constant() != 0) if_(draws, [&] { draw(turn.get(), order); });
    return has_tile(turn.get());
  };
  while_(goes_on, [&] {
    body(tile(turn.get()));
    finish(turn.get());
    turn += 1;
  });
}

void TileQueue::for_each_drawing_ahead(const Operand& draws,
                                       const std::function<void(const WorkTile&, const Body&)>& body) const {
  TileOrder order(in_, kind_);
  Var turn(0);
  if_(draws, [&] { draw(turn.get(), order); });
  while_([&] { return has_tile(turn.get()); },
         [&] {
           body(tile(turn.get()), [&] { draw(turn + 1, order); });
           finish(turn.get());
           turn += 1;
         });
}

Value TileQueue::has_tile(const Value& turn) const {
  reader_at(turn).wait();
  return field(turn, 0) >= 0;
}

WorkTile TileQueue::tile(const Value& turn) const {
  return {from_fields(in_, [&](int index) { return field(turn, 2 + index); }), field(turn, 1),
          with_multiple(field(turn, 0), kind_.rows)};
}

// A block's first tile needs no ticket.
void TileQueue::draw(const Value& turn, TileOrder& order) const {
  const Slot slot = ring_.producer_at(turn & 1, (turn >> 1 & 1) ^ 1);
  slot.acquire();
  const Value ticket = tickets_.atomic(Combine::add, {}, 1, {.when = (lane_index() == 0) & (turn > 0)});
  const WorkTile found = order.find(select(turn > 0, grid_size() + shuffle(ticket, 0), block_index()));
  std::vector<Value> fields{found.first_row.value(), found.head.value()};
  std::ranges::copy(fields_of(in_, found.sequence), std::back_inserter(fields));
  fields_.store_run({turn & 1, 0}, fields, {.when = lane_index() == 0});
  slot.commit();
}

void grid_of_tiles(const AttentionInputs& in, TileKind kind) { grid(TileOrder::bound(in, kind)); }

void with_own_tile(const AttentionInputs& in, TileKind kind, const TileBody& body) {
  const WorkTile tile = TileOrder(in, kind).find(block_index());
  if_(tile.first_row >= 0, [&] { body(tile); });
}

}  // namespace heddle::kernels
