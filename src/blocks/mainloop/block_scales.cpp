#include "src/blocks/mainloop/block_scales.h"

#include <numeric>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

constexpr int64_t kStages = 3;
constexpr int kStageSteps = 4;
/// A warp copies 8 scales of 4 steps at once, which is few sectors whichever of the two is adjacent in memory.
constexpr int kAtOnce = kWarpThreads / kStageSteps;
/// Room for 32 pieces, and 8 more so that a stage's steps start in different banks.
constexpr int kPieceRoom = 40;
/// A TMA copy starts on a multiple of this many scales, so a tile's may start a little into its stage.
constexpr int kAlignedScales = 4;

bool lie_by_column(const MainloopPlan& plan) { return plan.options.block_scales->a.axis(-2).stride.constant() == 1; }

/// TMA needs lines of 128 bytes, and cp.async steps that start in different banks.
int64_t row_room(const MainloopPlan& plan) { return plan.rows() + (lie_by_column(plan) ? 32 : kAtOnce); }

int64_t piece_width(int64_t columns) { return std::gcd<int64_t>(columns, BlockScales::kRows); }

std::vector<View> scales_of_b(const BlockScales& scales) {
  return scales.second_b ? std::vector{scales.b, *scales.second_b} : std::vector{scales.b};
}

Fragment spread(const Layout& layout, const Fragment& of_rows, const std::function<Value(int64_t piece)>& of_piece) {
  const int64_t width = piece_width(layout.shape()[1]);
  std::vector<Fragment> pieces;
  for (int64_t piece = 0; piece < layout.shape()[1] / width; ++piece)
    pieces.push_back(broadcast(of_rows * of_piece(piece), layout.narrowed(1, width)));
  return concatenate(pieces, 1);
}

void copy_one(const View& from, const Operand& position, const View& to, const Operand& place) {
  copy_async(from(range(position, 1)), to(range(place, 1)), {.threads = 1});
}

/// Every `apart`-th element of a column, from `first`. Its addresses take far fewer instructions than the matrix's.
View every_nth(const View& column, const Value& first, int apart) {
  const Value count = select(column.contains({first}), ceil_div(column.size(0) - first, apart), 0);
  return global_view(column.name, f32, column.address({first}), {count}, {column.axis(0).stride * apart});
}

}  // namespace

std::vector<Fragment> load_block_scales(const BlockScales& scales, const MainloopStep& step) {
  const Tile& part = step.part;
  const int64_t width = piece_width(step.layout.shape()[1]);
  const Fragment of_rows = load(layer_of(scales.a, part)(part.rows, step.index), step.layout.without(1));
  std::vector<Fragment> factors;
  for (const View& of_b : scales_of_b(scales)) {
    factors.push_back(spread(step.layout, of_rows, [&](int64_t piece) {
      return layer_of(of_b, part).load({(part.cols.start + piece * width) / BlockScales::kRows, step.index});
    }));
  }
  return factors;
}

ScaleRing::ScaleRing(const MainloopPlan& plan, int reading_warps)
    : plan(plan),
      rows_by_tma(lie_by_column(plan)),
      of_rows(shared("a_scales", f32, {kStages, kStageSteps, row_room(plan)})),
      of_pieces(shared("b_scales", f32, {kStages, kStageSteps, kPieceRoom})),
      pipeline("scales", {.producer = rows_by_tma ? tma(of_rows) + async_copiers(1, of_pieces)
                                                  : async_copiers(1, of_rows, of_pieces),
                          .consumer = warp_readers(reading_warps)}) {}

int64_t ScaleRing::shared_bytes(const MainloopPlan& plan) {
  return plan.stages_scales() ? kStages * kStageSteps * (row_room(plan) + kPieceRoom) * f32.bytes() : 0;
}

void ScaleLoader::load(const Tile& tile, const Value& first_step, const Value& steps) {
  for_(0, steps, kStageSteps, [&](const Value& step) {
    slot_.acquire();
    load_rows(tile, first_step + step);
    load_pieces(tile, first_step + step);
    slot_.commit();
    ++slot_;
  });
}

void ScaleLoader::load_rows(const Tile& tile, const Value& first) const {
  const View scales = layer_of(ring_.plan.options.block_scales->a, tile);
  if (ring_.rows_by_tma) {
    const Slice rows = range(tile.rows.start & -kAlignedScales, row_room(ring_.plan));
    return slot_.load(scales(rows, range(first, kStageSteps)).transposed(), ring_.of_rows);
  }
  const Value step = lane_index() / kAtOnce;
  const Value place = lane_index() % kAtOnce;
  const View own = every_nth(scales(all, first + step), tile.rows.start + place, kAtOnce);
  for (int pass = 0; pass < ring_.plan.rows() / kAtOnce; ++pass)
    copy_one(own, pass, ring_.of_rows(slot_, step), place + pass * kAtOnce);
}

void ScaleLoader::load_pieces(const Tile& tile, const Value& first) const {
  const Value step = lane_index() / kAtOnce;
  const int64_t columns = ring_.plan.columns() / ring_.plan.halves();
  const int64_t pieces = columns / piece_width(columns);
  for (int64_t before = 0; const View& of_b : scales_of_b(*ring_.plan.options.block_scales)) {
    for_(lane_index() % kAtOnce, pieces, kAtOnce, [&](const Value& piece) {
      const Value block = (tile.cols.start + piece * piece_width(columns)) / BlockScales::kRows;
      copy_one(layer_of(of_b, tile)(all, first + step), block, ring_.of_pieces(slot_, step), before + piece);
    });
    before += pieces;
  }
}

void ScaleReader::start_step(const Value& step) const {
  if_((step & (kStageSteps - 1)) == 0, [&] { slot_.wait(); });
}

std::vector<Fragment> ScaleReader::factors(const Tile& tile, const Value& step, const Slice& rows,
                                           const Layout& layout) const {
  const Value within = step & (kStageSteps - 1);
  const bool may_be_shifted = ring_.rows_by_tma && known_multiple(tile.rows.start) % kAlignedScales != 0;
  const Operand first_row =
      may_be_shifted ? Operand(rows.start + (tile.rows.start & (kAlignedScales - 1))) : rows.start;
  const Fragment of_rows = load(ring_.of_rows(slot_, within, range(first_row, rows.size)), layout.without(1));
  const int64_t pieces = layout.shape()[1] / piece_width(layout.shape()[1]);
  std::vector<Fragment> factors;
  for (int half = 0; half < ring_.plan.halves(); ++half) {
    const View of_pieces = ring_.of_pieces(slot_, within, chunk(half, pieces));
    factors.push_back(spread(layout, of_rows, [&](int64_t piece) { return of_pieces.load({piece}); }));
  }
  return factors;
}

void ScaleReader::end_step(const Value& step, const Value& steps) {
  if_(((step & (kStageSteps - 1)) == kStageSteps - 1) | (step == steps - 1), [&] {
    slot_.release();
    ++slot_;
  });
}

void ScaleReader::skip(const Value& steps) { slot_ += ceil_div(steps, kStageSteps); }

}  // namespace heddle::detail
