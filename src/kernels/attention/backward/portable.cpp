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
    fetch_side(pass_.resident_side(tile), tile.first_row, resident_scored_, resident_weighted_);
    fetch_step(tile, constant(i32, 0));
    Fragment of_scored = zeros(f32, {kGroupRows, form_.attention.width()});
    Fragment of_values = zeros(f32, {kGroupRows, form_.attention.value_width()});
    for_(tile.steps(), [&](const Value& step) {
      wait_and_sync();
      fetch_step(tile, step + 1);
      multiply(tile, step, of_scored, of_values);
    });
    commit_copies();
    wait_copies(0);
    if (form_.dq || form_.dk) store((of_scored * pass_.rule.scale()).to(type_), pass_.gradient_of_scored(tile, 0));
    if (form_.dv) store(of_values.to(type_), pass_.gradient_of_values(tile, 0));
  }

 private:
  static constexpr int kStages = 2;

  static void fetch_side(const Side& side, const Operand& row, const View& scored, const View& weighted) {
    fetch_rows(side.scored, side.first_row + row, side.rows - row, scored);
    fetch_rows(side.weighted, side.first_row + row, side.rows - row, weighted);
  }

  void fetch_step(const ResidentTile& tile, const Value& step) const {
    if_(step < tile.steps(), [&] {
      const StreamedRows rows = pass_.streamed_of(tile, step);
      fetch_side(pass_.streamed_side(tile, rows), rows.first_row, scored_[step & 1], weighted_[step & 1]);
    });
  }

  void multiply(const ResidentTile& tile, const Value& step, Fragment& of_scored, Fragment& of_values) const {
    const StreamedRows rows = pass_.streamed_of(tile, step);
    const View scored = scored_[step & 1];
    const View weighted = weighted_[step & 1];
    const bool by_keys = form_.keeps_keys();
    const View statistics = (by_keys ? pass_.statistics_of(tile.sequence, rows.head, rows.first_row, form_.step)
                                     : pass_.statistics_of(tile.sequence, tile.head, tile.first_row, kGroupRows))
                                .unchecked();
    Fragment scores = zeros(f32, {kGroupRows, form_.step});
    const Layout of_queries = scores.layout().without(by_keys ? 0 : 1);
    const Fragment negated_lse = load(statistics[kLsePlane], of_queries);
    warpgroup_mma(scores, resident_scored_, scored.transposed());
    const Fragment slopes = pass_.weigh(scores, negated_lse, tile, 0, rows);
    if (form_.dv) warpgroup_mma(of_values, scores.to(type_), weighted);
    if (!form_.dq && !form_.dk) return;
    Fragment d_weights = broadcast(load(statistics[kDeltaPlane], of_queries), scores.layout());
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
