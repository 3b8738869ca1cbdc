// The backward pass on TMA and wgmma. Two warpgroups each keep 64 resident rows. Where these are keys, every tile is
// transposed, so that P^T and dS^T are the left operands of dV and dK straight from registers. A third warpgroup loads.
// In the fused form it also takes dS^T through shared memory, multiplies it by the keys, and adds that to dQ's sums.

#include <numeric>

#include "src/kernels/attention/backward/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kGroups = 2, kResidentRows = kGroups * kGroupRows;

/// Shared memory, and the pipelines through it.
struct Stages {
  Stages(const BackwardForm& form, DType type, int width, int value_width)
      : resident_scored(shared_tiles("resident", type, 1, kResidentRows, width)),
        resident_weighted(shared_tiles("resident", type, 1, kResidentRows, value_width)),
        scored(shared_tiles("streamed", type, form.stages, form.step, width)),
        weighted(shared_tiles("streamed", type, form.stages, form.step, value_width)),
        d_scores(form.is_fused() ? shared_tiles("d_scores", type, 2, kResidentRows, form.step) : View()),
        dq_store(form.is_fused() ? std::optional(TileStore({.combine = Combine::add})) : std::nullopt),
        epilogue({.warpgroups = kGroups, .buffers = 1}),
        statistics(shared("statistics", f32, {form.stages, 2, form.step})),
        resident_ring("resident", {.producer = tma(resident_scored, resident_weighted),
                                   .consumer = wgmma_readers(kGroups + (form.is_fused() ? 1 : 0))}),
        streamed_ring("streamed", {.producer = form.keeps_keys() ? tma(scored, weighted, statistics) : tma(scored, weighted),
                                   .consumer = wgmma_readers(kGroups)}) {
    if (form.is_fused())
      d_scores_ring.emplace("d_scores", PipelineOptions{warp_writers(4 * kGroups, d_scores), wgmma_readers(1)});
    if (form.attention.is_ragged()) landed.emplace(Barriers("landed", 1, 1)[0]);
  }

  /// k and v, and q and do; or the other way round.
  const View resident_scored, resident_weighted, scored, weighted;
  const View d_scores;
  std::optional<TileStore> dq_store;
  Epilogue epilogue;
  const View statistics;
  const Pipeline resident_ring, streamed_ring;
  std::optional<Pipeline> d_scores_ring;
  std::optional<Barrier> landed;
};

/// The third warpgroup, whose first warp issues the loads.
class Loader {
 public:
  Loader(const BackwardParameters& pass, Stages& stages)
      : pass_(pass),
        form_(pass.form),
        stages_(stages),
        loader_(stages.landed),
        resident_slot_(stages.resident_ring.producer()),
        streamed_slot_(stages.streamed_ring.producer()),
        keys_slot_(stages.resident_ring.consumer()) {
    if (stages.d_scores_ring) d_scores_slot_.emplace(stages.d_scores_ring->consumer());
  }

  void run(const ResidentTile& tile) {
    if_(warp_in_role() == 0, [&] {
      load_side(resident_slot_, pass_.resident_side(tile), tile.first_row, stages_.resident_scored, stages_.resident_weighted);
      profile("load", [&] {
        for_(form_.is_fused() ? min(tile.steps(), form_.stages) : tile.steps(),
             [&](const Value& step) { load_step(tile, step); });
      });
    });
    if (!form_.is_fused()) return;
    keys_slot_.wait();
    for_(tile.steps(), [&](const Value& step) {
      add_to_dq(tile, pass_.streamed_of(tile, step));
      if_((warp_in_role() == 0) & (step + form_.stages < tile.steps()), [&] { load_step(tile, step + form_.stages); });
    });
    keys_slot_.release();
    ++keys_slot_;
  }

 private:
  void load_side(Slot& slot, const Side& side, const Operand& row, const View& scored, const View& weighted,
                 const std::vector<StageLoader::Copy>& others = {}) {
    const Slice rows = range(side.first_row + row, scored.size(1));
    loader_.load(slot,
                 {{side.scored(rows, range(0, scored.size(2))), scored}, {side.weighted(rows, range(0, weighted.size(2))), weighted}},
                 side.rows - row, others);
    ++slot;
  }

  void load_step(const ResidentTile& tile, const Value& step) {
    const StreamedRows rows = pass_.streamed_of(tile, step);
    std::vector<StageLoader::Copy> others;
    if (form_.keeps_keys())
      others.push_back({pass_.statistics_of(tile.sequence, rows.head, rows.first_row, form_.step), stages_.statistics});
    load_side(streamed_slot_, pass_.streamed_side(tile, rows), rows.first_row, stages_.scored, stages_.weighted, others);
  }

  /// In pieces, for it has few registers.
  void add_to_dq(const ResidentTile& tile, const StreamedRows& rows) {
    const int width = form_.attention.width();
    const int columns = width % 64 == 0 ? 64 : 32;
    const Value first_row = first_padded_row(pass_.in, tile.sequence) + rows.first_row;
    Slot& slot = *d_scores_slot_;
    slot.wait();
    for (int row = 0; row < form_.step; row += kGroupRows) {
      for (int column = 0; column < width; column += columns) {
        Fragment sums = zeros(f32, {kGroupRows, columns});
        wgmma(sums, stages_.d_scores[slot](all, range(row, kGroupRows)).transposed(),
              stages_.resident_scored[0](all, range(column, columns)), {.accumulate = false});
        wgmma_wait(0, sums);
        if (row + kGroupRows == form_.step && column + columns == width) slot.release();
        (*stages_.dq_store)(sums, pass_.dq(rows.head, range(first_row + row, kGroupRows), range(column, columns)));
      }
    }
    ++slot;
  }

  const BackwardParameters& pass_;
  const BackwardForm& form_;
  Stages& stages_;
  StageLoader loader_;
  Slot resident_slot_, streamed_slot_, keys_slot_;
  std::optional<Slot> d_scores_slot_;
};

/// One of the two warpgroups. A step's scores and their gradients take turns in one accumulator.
class Differentiator {
 public:
  Differentiator(const BackwardParameters& pass, Stages& stages, const Value& group)
      : pass_(pass),
        form_(pass.form),
        type_(form_.attention.type),
        stages_(stages),
        row_(group * kGroupRows),
        resident_slot_(stages.resident_ring.consumer()),
        slot_(stages.streamed_ring.consumer()),
        products_(zeros(f32, {kGroupRows, form_.step})),
        weights_(zeros(type_, products_.shape())),
        d_scores_(zeros(type_, products_.shape())),
        of_scored_(zeros(f32, {kGroupRows, form_.attention.width()})),
        of_values_(zeros(f32, {kGroupRows, form_.attention.value_width()})) {
    if (stages.d_scores_ring) d_scores_slot_.emplace(stages.d_scores_ring->producer());
  }

  void run(const ResidentTile& tile) {
    if (needs_d_scores()) of_scored_ = zeros(f32, of_scored_.shape());
    if (form_.dv) of_values_ = zeros(f32, of_values_.shape());
    std::vector<Fragment> own_statistics;
    for (int plane = 0; plane < 2 && !form_.keeps_keys(); ++plane) {
      const View statistics = pass_.statistics_of(tile.sequence, tile.head, tile.first_row + row_, kGroupRows);
      own_statistics.push_back(load(statistics[plane], products_.layout().without(1)));
    }
    const auto statistic = [&](int plane) {
      return form_.keeps_keys() ? load(stages_.statistics[slot_][plane], products_.layout().without(0)) : own_statistics[plane];
    };
    resident_slot_.wait();
    profile("mainloop", [&] {
      for_(tile.heads, [&](const Value& head) {
        for_(tile.steps_of_head, [&](const Value& step) {
          take_step(tile, pass_.streamed_of(tile, head, step), statistic, (head > 0) | (step > 0));
        });
      });
    });
    wait_for_sums(0);
    if_(tile.steps() > 0, [&] { slot_.previous().release(); });
    resident_slot_.release();
    ++resident_slot_;
    profile("epilogue", [&] {
      if (form_.dv) store_gradient(of_values_, pass_.gradient_of_values(tile, row_));
      if (needs_d_scores()) store_gradient(of_scored_ * pass_.rule.scale(), pass_.gradient_of_scored(tile, row_));
    });
  }

 private:
  bool needs_d_scores() const { return form_.dq || form_.dk; }

  void wait_for_sums(int pending) {
    if (!needs_d_scores()) return wgmma_wait(pending, of_values_);
    if (!form_.dv) return wgmma_wait(pending, of_scored_);
    wgmma_wait(pending, {of_scored_, of_values_});
  }

  /// The MMAs of the step before are in flight, and it leaves its own so.
  void take_step(const ResidentTile& tile, const StreamedRows& rows, const std::function<Fragment(int)>& statistic,
                 const Value& follows_another) {
    const Slice own = range(row_, kGroupRows);
    const View scored = stages_.scored[slot_];
    const View weighted = stages_.weighted[slot_];
    // S
    slot_.wait();
    wgmma(products_, stages_.resident_scored[0](own), scored.transposed(), {.accumulate = false});
    wgmma_wait(1);
    if_(follows_another, [&] { slot_.previous().release(); });
    wgmma_wait(0, products_);
    // P
    const Fragment sloped = pass_.weigh(products_, statistic(kLsePlane), tile, row_, rows);
    weights_ = products_.to(type_);
    const Fragment kept = form_.attention.softcap > 0 ? sloped.to(type_) : weights_;
    // dP and dV
    if (needs_d_scores())
      wgmma(products_, stages_.resident_weighted[0](own), weighted.transposed(), {.accumulate = false});
    if (form_.dv) wgmma(of_values_, weights_, weighted);
    if (needs_d_scores()) {
      // dS, and dK or dQ
      wgmma_wait(form_.dv ? 1 : 0, products_);
      d_scores_ = (kept.to(f32) * (products_ + statistic(kDeltaPlane))).to(type_);
      if (d_scores_slot_) {
        d_scores_slot_->acquire();
        store(d_scores_, stages_.d_scores[*d_scores_slot_](own));
      }
      wgmma(of_scored_, d_scores_, scored);
    }
    // Either has the proxy fence that the reads of the statistics need before TMA overwrites them.
    if (d_scores_slot_) {
      d_scores_slot_->commit();
      ++*d_scores_slot_;
    } else if (form_.keeps_keys()) {
      fence_async_proxy();
      sync_warp();
    }
    ++slot_;
  }

  /// One `Epilogue` stores one shape, so wider gradients go in pieces.
  void store_gradient(const Fragment& sums, const View& to) {
    const int64_t columns = std::gcd(form_.attention.width(), form_.attention.value_width());
    const Fragment rounded = sums.to(type_);
    for (int64_t piece = 0; piece < sums.shape()[1] / columns; ++piece)
      stages_.epilogue.store(rounded(all, chunk(piece, columns)), to(all, chunk(piece, columns)));
  }

  const BackwardParameters& pass_;
  const BackwardForm& form_;
  const DType type_;
  Stages& stages_;
  const Value row_;
  Slot resident_slot_, slot_;
  std::optional<Slot> d_scores_slot_;
  Fragment products_, weights_, d_scores_;
  /// dK or dQ; and dV.
  Fragment of_scored_, of_values_;
};

}  // namespace

Kernel record_hopper_backward(const Target& target, const BackwardForm& form) {
  return record("attention_backward", target, [&](Signature& sig) {
    const BackwardParameters pass(sig, form, kResidentRows);
    const View tickets = sig.in_out("tickets", i32, {1})[0];
    Stages stages(form, form.attention.type, form.attention.width(), form.attention.value_width());
    const int loading_warps = form.is_fused() ? 4 : 1;
    const std::unique_ptr<TileSource> tiles = queued_tiles(pass.in, pass.kind(), tickets, loading_warps + 4 * kGroups);

    role("load", {loading_warps, form.is_fused() ? 72 : 56}, [&] {
      Loader loader(pass, stages);
      wait_for_previous_kernel();
      release_next_kernel();
      tiles->for_each([&](const WorkTile& tile) { loader.run(pass.resident_of(tile)); }, warp_in_role() == 0);
    });
    role("differentiate", {4 * kGroups, form.is_fused() ? 216 : 224}, [&](const Value& group) {
      Differentiator differentiator(pass, stages, group);
      wait_for_previous_kernel();
      tiles->for_each([&](const WorkTile& tile) { differentiator.run(pass.resident_of(tile)); });
    });
  });
}

}  // namespace heddle::kernels
