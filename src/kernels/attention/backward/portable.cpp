// The backward pass on cp.async and mma.sync, for any target. A block is one warpgroup, with one tile.

#include "src/kernels/attention/backward/parameters.h"

namespace heddle::kernels {

namespace {

class PortableBackward {
 public:
  explicit PortableBackward(const BackwardParameters& pass)
      : pass_(pass),
        form_(pass.form),
        type_(form_.attention.type),
        resident_scored_(shared_tiles("resident", type_, 1, kGroupRows, form_.attention.width())[0]),
        resident_weighted_(shared_tiles("resident", type_, 1, kGroupRows, form_.attention.value_width())[0]),
        scored_(shared_tiles("streamed", type_, kStages, form_.step, form_.attention.width())),
        weighted_(shared_tiles("streamed", type_, kStages, form_.step, form_.attention.value_width())) {}

  void run(const ResidentTile& tile) const {
    if_(tile.steps() > 0,
        [&] { fetch_side(pass_.resident_side(tile), tile.first_row, resident_scored_, resident_weighted_); });
    StepCounter fetched(tile);
    StepCounter multiplied(tile);
    fetch_step(tile, fetched, 0);
    Fragment of_scored = zeros(f32, {kGroupRows, form_.attention.width()});
    Fragment of_values = zeros(f32, {kGroupRows, form_.attention.value_width()});
    for_(tile.steps(), [&](const Value& step) {
      wait_and_sync();
      fetch_step(tile, fetched, (step + 1) & 1);
      multiply(tile, pass_.streamed_of(tile, multiplied), step & 1, of_scored, of_values);
      multiplied.advance();
    });
    if (form_.dq || form_.dk) store((of_scored * pass_.rule.scale()).to(type_), pass_.gradient_of_scored(tile, 0));
    if (form_.dv) store(of_values.to(type_), pass_.gradient_of_values(tile, 0));
  }

 private:
  static constexpr int kStages = 2;

  static void fetch_side(const Side& side, const Operand& row, const View& scored, const View& weighted) {
    fetch_rows(side.scored, side.first_row + row, side.rows - row, scored);
    fetch_rows(side.weighted, side.first_row + row, side.rows - row, weighted);
  }

  void fetch_step(const ResidentTile& tile, StepCounter& counter, const Operand& stage) const {
    if_(counter.has_step(), [&] {
      const StreamedRows rows = pass_.streamed_of(tile, counter);
      fetch_side(pass_.streamed_side(tile, rows), rows.first_row, scored_[stage], weighted_[stage]);
    });
    counter.advance();
  }

  void multiply(const ResidentTile& tile, const StreamedRows& rows, const Value& stage, Fragment& of_scored,
                Fragment& of_values) const {
    const View scored = scored_[stage];
    const View weighted = weighted_[stage];
    const bool by_keys = form_.keeps_keys();
    const View shifts = by_keys ? pass_.shifts_of(tile.sequence, rows.head, rows.first_row, form_.step)
                                : pass_.shifts_of(tile.sequence, tile.head, tile.first_row, kGroupRows);
    Fragment scores = zeros(f32, {kGroupRows, form_.step});
    const Layout of_queries = scores.layout().without(by_keys ? 0 : 1);
    const Fragment score_shifts = load_shifts(shifts, kScoreShift, of_queries);
    warpgroup_mma(scores, resident_scored_, scored.transposed());
    const Fragment slopes = pass_.weigh(scores, score_shifts, tile, 0, rows);
    if (form_.dv) warpgroup_mma(of_values, scores.to(type_), weighted);
    if (!form_.dq && !form_.dk) return;
    Fragment d_weights = broadcast(load_shifts(shifts, kGradientShift, of_queries), scores.layout());
    warpgroup_mma(d_weights, resident_weighted_, weighted.transposed());
    warpgroup_mma(of_scored, (slopes * d_weights).to(type_), scored);
  }

  const BackwardParameters& pass_;
  const BackwardForm& form_;
  const DType type_;
  const View resident_scored_, resident_weighted_, scored_, weighted_;
};

}  // namespace

Kernel record_portable_backward(const Target& target, const BackwardForm& form) {
  return record("attention_backward", target, [&](Signature& sig) {
    const BackwardParameters pass(sig, form, kGroupRows);
    const PortableBackward kernel(pass);
    block(kWarpgroupThreads);
    grid_of_tiles(pass.in, pass.kind());
    wait_for_previous_kernel();
    release_next_kernel();
    with_own_tile(pass.in, pass.kind(), [&](const WorkTile& tile) { kernel.run(pass.resident_of(tile)); });
  });
}

}  // namespace heddle::kernels
