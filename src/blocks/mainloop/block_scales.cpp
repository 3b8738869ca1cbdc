#include "src/blocks/mainloop/block_scales.h"

#include <numeric>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

constexpr int64_t kStages = 3;
constexpr int kStageSteps = 4;
/// After the rows' scales: room for 32 pieces, and 8 more so that a stage's steps start in different banks.
constexpr int kPieceRoom = 40;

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
      buffer(shared("scales", f32, {kStages, kStageSteps, plan.rows() + kPieceRoom})),
      pipeline("scales", {.producer = async_copiers(1, buffer), .consumer = warp_readers(reading_warps)}) {}

int64_t ScaleRing::shared_bytes(const MainloopPlan& plan) {
  return plan.stages_scales() ? kStages * kStageSteps * (plan.rows() + kPieceRoom) * f32.bytes() : 0;
}

void ScaleLoader::load(const Tile& tile, const Value& first_step, const Value& steps) {
  for_(0, steps, kStageSteps, [&](const Value& step) {
    slot_.acquire();
    load_stage(tile, first_step + step);
    slot_.commit();
    ++slot_;
  });
}

void ScaleLoader::load_stage(const Tile& tile, const Value& first) const {
  constexpr int kAtOnce = kWarpThreads / kStageSteps;
  const MainloopPlan& plan = ring_.plan;
  const BlockScales& scales = *plan.options.block_scales;
  // A warp copies 8 rows by 4 steps at once, which is few sectors whichever of the two is adjacent in memory.
  const Value step = lane_index() / kAtOnce;
  const Value place = lane_index() % kAtOnce;
  const View stage = ring_.buffer(slot_, step);
  const View of_a = every_nth(layer_of(scales.a, tile)(all, first + step), tile.rows.start + place, kAtOnce);
  for (int pass = 0; pass < plan.rows() / kAtOnce; ++pass) copy_one(of_a, pass, stage, place + pass * kAtOnce);
  const int64_t columns = plan.columns() / plan.halves();
  const int64_t pieces = columns / piece_width(columns);
  for (int64_t before = plan.rows(); const View& of_b : scales_of_b(scales)) {
    for_(place, pieces, kAtOnce, [&](const Value& piece) {
      const Value block = (tile.cols.start + piece * piece_width(columns)) / BlockScales::kRows;
      copy_one(layer_of(of_b, tile)(all, first + step), block, stage, before + piece);
    });
    before += pieces;
  }
}

void ScaleReader::start_step(const Value& step) const {
  if_((step & (kStageSteps - 1)) == 0, [&] { slot_.wait(); });
}

std::vector<Fragment> ScaleReader::factors(const Value& step, const Slice& rows, const Layout& layout) const {
  const View scales = ring_.buffer(slot_, step & (kStageSteps - 1));
  const Fragment of_rows = load(scales(rows), layout.without(1));
  const int64_t pieces = layout.shape()[1] / piece_width(layout.shape()[1]);
  std::vector<Fragment> factors;
  for (int half = 0; half < ring_.plan.halves(); ++half) {
    const int64_t before = ring_.plan.rows() + half * pieces;
    factors.push_back(spread(layout, of_rows, [&](int64_t piece) { return scales.load({before + piece}); }));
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
