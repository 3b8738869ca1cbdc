// The backward pass on TMA and wgmma. Two warpgroups each keep 64 resident rows. Where these are keys, every tile is
// transposed, so that P^T and dS^T are the left operands of dV and dK straight from registers. A third warpgroup loads.
// In the fused form it also takes dS^T through shared memory, multiplies it by the keys, and adds that to dQ's sums.

#include <numeric>

#include "src/kernels/attention/backward/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kGroups = 2, kResidentRows = kGroups * kGroupRows;

/// The third warpgroup has few registers, so it takes dQ in pieces of this width.
int piece_columns(const BackwardForm& form) { return std::gcd(form.attention.width(), 64); }

/// Shared memory, and the pipelines through it.
struct Stages {
  Stages(const BackwardForm& form, DType type, int width, int value_width)
      : resident_scored(shared_tiles("resident", type, 1, kResidentRows, width)),
        resident_weighted(shared_tiles("resident", type, 1, kResidentRows, value_width)),
        scored(shared_tiles("streamed", type, form.stages, form.step, width)),
        weighted(shared_tiles("streamed", type, form.stages, form.step, value_width)),
        d_scores(form.is_fused() ? shared_tiles("d_scores", type, 2, kResidentRows, form.step) : View()),
        shifts(shared_tiles("shifts", bf16, form.stages, form.step, 2 * kShiftTerms)),
        epilogue({.warpgroups = kGroups, .buffers = 1}),
        resident_ring("resident", {.producer = tma(resident_scored, resident_weighted),
                                   .consumer = wgmma_readers(kGroups + (form.is_fused() ? 1 : 0))}),
        streamed_ring("streamed",
                      {.producer = form.keeps_keys() ? tma(scored, weighted, shifts) : tma(scored, weighted),
                       .consumer = wgmma_readers(kGroups)}) {
    if (form.is_fused())
      d_scores_ring.emplace("d_scores", PipelineOptions{warp_writers(4 * kGroups, d_scores), warp_readers(4)});
    if (form.attention.is_ragged()) landed.emplace(Barriers("landed", 1, 1)[0]);
  }

  /// k and v, and q and do; or the other way round.
  const View resident_scored, resident_weighted, scored, weighted;
  const View d_scores;
  const View shifts;
  Epilogue epilogue;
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
        sums_(zeros(f32, {kGroupRows, piece_columns(form_)})) {
    if (stages.d_scores_ring) d_scores_slot_.emplace(stages.d_scores_ring->consumer());
  }

  void run(const ResidentTile& tile, const Body& draw_next_tile) {
    StepCounter loaded(tile);
    const Body load_next_step = [&] {
      if_(loaded.has_step(), [&] { load_step(tile, pass_.streamed_of(tile, loaded)); });
      loaded.advance();
    };
    if_(warp_in_role() == 0, [&] {
      load_side(resident_slot_, pass_.resident_side(tile), tile.first_row, stages_.resident_scored,
                stages_.resident_weighted);
      for_(form_.stages, [&](const Value&) { load_next_step(); });
      draw_next_tile();
    });
    ++resident_slot_;
    if (!form_.is_fused()) return profile("load", [&] { for_(tile.steps(), [&](const Value&) { load_next_step(); }); });
    const Slot keys = stages_.resident_ring.consumer_at(0, resident_slot_.phase());
    keys.wait();
    StepCounter step(tile);
    profile("dq", [&] {
      for_(tile.steps(), [&](const Value&) {
        add_to_dq(tile, pass_.streamed_of(tile, step), [&] { if_(warp_in_role() == 0, load_next_step); });
        step.advance();
      });
    });
    keys.release();
  }

 private:
  void load_side(const Slot& slot, const Side& side, const Operand& row, const View& scored, const View& weighted,
                 const std::vector<StageLoader::Copy>& others = {}) {
    const Slice rows = range(side.first_row + row, scored.size(1));
    loader_.load(slot,
                 {{side.scored(rows, range(0, scored.size(2))), scored},
                  {side.weighted(rows, range(0, weighted.size(2))), weighted}},
                 side.rows - row, others);
  }

  void load_step(const ResidentTile& tile, const StreamedRows& rows) {
    std::vector<StageLoader::Copy> others;
    if (form_.keeps_keys())
      others.push_back({pass_.shifts_of(tile.sequence, rows.head, rows.first_row, form_.step), stages_.shifts});
    load_side(streamed_slot_, pass_.streamed_side(tile, rows), rows.first_row, stages_.scored, stages_.weighted,
              others);
    ++streamed_slot_;
  }

  /// `meanwhile` runs while the last MMA does.
  void add_to_dq(const ResidentTile& tile, const StreamedRows& rows, const Body& meanwhile) {
    const int width = form_.attention.width();
    const int columns = piece_columns(form_);
    const Value first_block = (first_padded_row(pass_.in, tile.sequence) + rows.first_row) >> kSumRowBits;
    Slot& slot = *d_scores_slot_;
    slot.wait();
    // This warpgroup has time for the fence, and the writers do not.
    fence_async_proxy();
    for (int row = 0; row < form_.step; row += kGroupRows) {
      for (int column = 0; column < width; column += columns) {
        const bool is_last = row + kGroupRows == form_.step && column + columns == width;
        wgmma(sums_, stages_.d_scores[slot](all, range(row, kGroupRows)).transposed(),
              stages_.resident_scored[0](all, range(column, columns)), {.accumulate = false});
        if (is_last) meanwhile();
        wgmma_wait(0, sums_);
        if (is_last) slot.release();
        add_piece(pass_.dq.unchecked()(rows.head, first_block + (row >> kSumRowBits) + warp_in_role(),
                                       range(column / kSumColumns, columns / kSumColumns)));
      }
    }
    ++slot;
  }

  /// Straight from registers: the MMAs leave shared memory no time for a copy through it.
  void add_piece(const View& blocks) const {
    constexpr int kOfLane = kSumBlock / kWarpThreads;
    const std::vector<Value> sums = sums_.values();
    for (auto first = sums.begin(); first != sums.end(); first += kOfLane)
      add_async({first, first + kOfLane}, blocks, {(first - sums.begin()) / kOfLane, kOfLane * lane_index()});
  }

  const BackwardParameters& pass_;
  const BackwardForm& form_;
  Stages& stages_;
  StageLoader loader_;
  Slot resident_slot_, streamed_slot_;
  std::optional<Slot> d_scores_slot_;
  Fragment sums_;
};

/// One of the two warpgroups. A step's scores and their gradients take turns in one accumulator.
class MmaWarpgroup {
 public:
  MmaWarpgroup(const BackwardParameters& pass, Stages& stages, const Value& group)
      : pass_(pass),
        form_(pass.form),
        type_(form_.attention.type),
        stages_(stages),
        group_(group),
        row_(group * kGroupRows),
        turns_("turn", kGroups * kWarpgroupThreads, kGroups),
        resident_slot_(stages.resident_ring.consumer()),
        slot_(stages.streamed_ring.consumer()),
        products_(zeros(f32, {kGroupRows, form_.step})),
        weights_(zeros(type_, products_.shape())),
        of_scored_(zeros(f32, {kGroupRows, form_.attention.width()})),
        of_values_(zeros(f32, {kGroupRows, form_.attention.value_width()})) {
    if (stages.d_scores_ring) d_scores_slot_.emplace(stages.d_scores_ring->producer());
    if_(group == 1, [&] { turns_.arrive(0); });
  }

  void run(const ResidentTile& tile) {
    if (needs_d_scores()) of_scored_ = zeros(f32, of_scored_.shape());
    if (form_.dv) of_values_ = zeros(f32, of_values_.shape());
    std::vector<Fragment> own_shifts;
    for (int kind = 0; kind < 2 && !form_.keeps_keys(); ++kind) {
      const View shifts = pass_.shifts_of(tile.sequence, tile.head, tile.first_row + row_, kGroupRows);
      own_shifts.push_back(load_shifts(shifts, kind, products_.layout().without(1)));
    }
    resident_slot_.wait();
    profile("mainloop", [&] {
      StepCounter step(tile);
      for_(tile.steps(), [&](const Value& number) {
        take_step(tile, pass_.streamed_of(tile, step), own_shifts, number > 0);
        step.advance();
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

  /// The left operand that adds one kind of shift to each row.
  static Fragment ones_for(int kind) {
    const auto all_of = [](bool is_one) {
      return full(Layout::accumulator(kGroupRows, kShiftTerms), constant(bf16, is_one ? 1 : 0));
    };
    return concatenate({all_of(kind == 0), all_of(kind == 1)}, 1);
  }

  /// The shifts of streamed queries go along the columns. While wgmma keeps shared memory busy, loading them into every
  /// thread takes longer than one more MMA does.
  void start_product(const View& resident, const View& streamed, const Fragment* ones) {
    wgmma(products_, resident[0](range(row_, kGroupRows)), streamed.transposed(),
          {.accumulate = false, .fence = false, .commit = false});
    if (ones) wgmma(products_, *ones, stages_.shifts[slot_].transposed(), {.fence = false, .commit = false});
    wgmma_commit();
  }

  /// The MMAs of the step before are in flight, and it leaves its own so.
  void take_step(const ResidentTile& tile, const StreamedRows& rows, const std::vector<Fragment>& own_shifts,
                 const Value& follows_another) {
    const bool by_keys = form_.keeps_keys();
    const View scored = stages_.scored[slot_];
    const View weighted = stages_.weighted[slot_];
    // S
    slot_.wait();
    Fragment ones = ones_for(kScoreShift);
    wgmma_fence({products_, ones});
    start_product(stages_.resident_scored, scored, by_keys && pass_.is_linear() ? &ones : nullptr);
    wgmma_wait(1);
    if_(follows_another, [&] { slot_.previous().release(); });
    std::optional<Fragment> shifts;
    if (!by_keys) shifts.emplace(own_shifts[kScoreShift]);
    if (by_keys && !pass_.is_linear())
      shifts.emplace(load_shifts(stages_.shifts[slot_], kScoreShift, products_.layout().without(0)));
    turns_.sync(group_);
    wgmma_wait(0, products_);
    // P
    const Fragment sloped = pass_.weigh(products_, shifts, tile, row_, rows);
    weights_ = products_.to(type_);
    const Fragment kept = form_.attention.softcap > 0 ? sloped.to(type_) : weights_;
    // dP and dV. With a fence each, ptxas would start dP before P is packed, and run out of registers.
    ones = ones_for(kGradientShift);
    form_.dv ? wgmma_fence({products_, ones, weights_, of_values_}) : wgmma_fence({products_, ones, weights_});
    if (needs_d_scores()) start_product(stages_.resident_weighted, weighted, by_keys ? &ones : nullptr);
    if (form_.dv) wgmma(of_values_, weights_, weighted, {.fence = false});
    turns_.arrive(1 - group_);
    if (needs_d_scores()) {
      // dS, which takes the registers of P; and dK or dQ
      if (d_scores_slot_) d_scores_slot_->acquire();
      wgmma_wait(form_.dv ? 1 : 0, products_);
      if (!by_keys) products_ += own_shifts[kGradientShift];
      products_ *= kept.to(f32);
      if (form_.dv) wgmma_wait(0, {products_, of_values_});
      weights_ = products_.to(type_);
      if (d_scores_slot_) store(weights_, stages_.d_scores[*d_scores_slot_](range(row_, kGroupRows)));
      wgmma(of_scored_, weights_, scored);
    }
    if (d_scores_slot_) {
      d_scores_slot_->commit();
      ++*d_scores_slot_;
    }
    if (by_keys && !pass_.is_linear()) {
      // TMA will overwrite the shifts that the threads loaded.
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
  const Value group_, row_;
  /// The two take turns at the exponentials, so that one has MMAs in flight meanwhile.
  const NamedBarrier turns_;
  Slot resident_slot_, slot_;
  std::optional<Slot> d_scores_slot_;
  Fragment products_, weights_;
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
    const TileQueue tiles(pass.in, pass.kind(), tickets, loading_warps + 4 * kGroups);

    role("load", {loading_warps, form.is_fused() ? 88 : 56}, [&] {
      Loader loader(pass, stages);
      wait_for_previous_kernel();
      release_next_kernel();
      tiles.for_each_drawing_ahead(warp_in_role() == 0, [&](const WorkTile& tile, const Body& draw_next) {
        loader.run(pass.resident_of(tile), draw_next);
      });
    });
    role("differentiate", {4 * kGroups, form.is_fused() ? 208 : 224}, [&](const Value& group) {
      MmaWarpgroup warpgroup(pass, stages, group);
      wait_for_previous_kernel();
      tiles.for_each([&](const WorkTile& tile) { warpgroup.run(pass.resident_of(tile)); });
    });
  });
}

}  // namespace heddle::kernels
