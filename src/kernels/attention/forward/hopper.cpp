// FlashAttention-3's forward pass, on TMA and wgmma. Each step starts the next QK and the last PV together, and
// begins its softmax while PV is in flight; warpgroups take turns at the tensor cores. The overlap runs on from one
// tile of queries into the next.

#include "src/kernels/attention/forward/parameters.h"

namespace heddle::kernels {

namespace {

/// The queries of one warpgroup.
constexpr int kRows = 64;

/// Queries in registers spare shared memory a fifth of its reads, where there are registers to spare.
bool keeps_queries_in_registers(const ForwardForm& form) {
  const AttentionForm& attention = form.attention;
  const int registers = attention.width() / 4 + form.config.keys * 3 / 4 + attention.value_width() / 2;
  const int others = (form.is_uneven() ? 12 : 0) + (attention.softcap > 0 ? 8 : 0) +
                     (attention.page_size > 0 ? 20 : 0) +
                     (attention.loads_for_each_score() || attention.has_own_scores() ? 32 : 0);
  return form.config.warpgroups < 3 && form.config.keys <= 144 && registers + others <= 204;
}

/// TMA cannot convert, nor clip a page, so a warpgroup's threads load a paged cache.
bool is_paged(const ForwardForm& form) { return form.attention.page_size > 0; }
int loading_warps(const ForwardForm& form) { return is_paged(form) ? 4 : 3; }

int loading_registers(const ForwardForm& form) {
  // ptxas fits each MMA into the registers that a thread has at the launch, which are the mean of the budgets.
  if (form.config.warpgroups == 1) return 96;
  if (is_paged(form)) return form.attention.value_width() > 128 ? 72 : 88;
  return form.config.warpgroups == 3 ? 32 : (form.is_uneven() ? 40 : 24);
}

/// Shared memory, and the pipelines through it.
struct Stages {
  explicit Stages(const ForwardForm& form)
      : k(shared_tiles("k", form.attention.type, form.config.stages, form.config.keys, form.attention.width())),
        v(shared_tiles("v", form.attention.type, form.config.stages, form.config.keys, form.attention.value_width())),
        output(output_options(form)),
        q(shared_tiles("q", form.attention.type, query_stages(form, output), form.tile_rows(), form.attention.width())),
        epilogue(output),
        q_ring("q", {.producer = tma(q),
                     .consumer = keeps_queries_in_registers(form) ? warp_readers(4 * output.warpgroups)
                                                                  : wgmma_readers(output.warpgroups)}),
        k_ring("k", {.producer = filler(form, k), .consumer = wgmma_readers(output.warpgroups)}),
        v_ring("v", {.producer = filler(form, v), .consumer = wgmma_readers(output.warpgroups)}) {
    if (form.attention.has_ragged_keys()) v_landed.emplace(Barriers("v.landed", 1, 1)[0]);
  }

  static Producer filler(const ForwardForm& form, const View& stages) {
    if (!is_paged(form)) return tma(multicast(stages, ClusterAxes::x));
    return form.attention.cache_type == form.attention.type ? async_copiers(4, stages) : warp_writers(4, stages);
  }

  /// Whether there is room for the barriers, the output's buffers, and this many stages of queries.
  static bool fits(const ForwardForm& form, const EpilogueOptions& output, int query_stages) {
    const int64_t queries = int64_t{form.attention.type.bytes()} * form.tile_rows() * form.attention.width();
    return 1024 + Epilogue::shared_bytes(output) + query_stages * queries <= shared_bytes_left();
  }

  static EpilogueOptions output_options(const ForwardForm& form) {
    EpilogueOptions options{form.config.warpgroups, (form.attention.value_width() + 63) / 64};
    while (options.buffers > 0 && !fits(form, options, 1)) options.buffers /= 2;
    return options;
  }

  static int query_stages(const ForwardForm& form, const EpilogueOptions& output) {
    return !keeps_queries_in_registers(form) && fits(form, output, 2) ? 2 : 1;
  }

  const View k, v;
  const EpilogueOptions output;
  const View q;
  Epilogue epilogue;
  const Pipeline q_ring, k_ring, v_ring;
  std::optional<Barrier> v_landed;
};

void load_queries(const ForwardParameters& pass, const Stages& stages, Slot& slot, const WorkTile& tile) {
  slot.acquire();
  slot.load(head_of(pass.in.q, tile.sequence, tile.head)(
                range(tile.sequence.first_query + tile.first_row, pass.form.tile_rows()), range(0, stages.q.size(2))),
            stages.q);
  ++slot;
}

/// Keys past a sequence's end are masked, so only values need `landed`.
void load_steps(const ForwardParameters& pass, const TileSource& tiles, const View& from, const View& to,
                const Pipeline& ring, const std::optional<Barrier>& landed) {
  Slot slot = ring.producer();
  StageLoader loader(landed);
  tiles.for_each([&](const WorkTile& tile) {
    const QueryTile queries = pass.queries_of(tile);
    const View matrix = head_of(from, tile.sequence, queries.kv_head)(all, range(0, to.size(2)));
    profile("load", [&] {
      for_(queries.steps, [&](const Value& step) {
        const Operand first = pass.step_of(queries, step).first_key;
        loader.load(slot, {{matrix(range(tile.sequence.first_key + first, to.size(1))), to}},
                    tile.sequence.keys - first);
        ++slot;
      });
    });
  });
}

/// Each ring has a warp of its own, so that none waits behind another. A trace follows the first.
void load_by_tma(const ForwardParameters& pass, const TileSource& tiles, const Stages& stages) {
  if_(warp_in_role() == 0, [&] { load_steps(pass, tiles, pass.in.k, stages.k, stages.k_ring, {}); });
  if_(warp_in_role() == 1, [&] { load_steps(pass, tiles, pass.in.v, stages.v, stages.v_ring, stages.v_landed); });
  if_(warp_in_role() == 2, [&] {
    Slot slot = stages.q_ring.producer();
    tiles.for_each([&](const WorkTile& tile) { load_queries(pass, stages, slot, tile); }, true);
  });
}

void load_pages(const ForwardParameters& pass, const TileSource& tiles, const Stages& stages) {
  Slot q_slot = stages.q_ring.producer();
  Slot k_slot = stages.k_ring.producer();
  Slot v_slot = stages.v_ring.producer();
  const auto fill_stage = [&](Slot& slot, const View& cache, const KeyStep& step, const View& to) {
    slot.acquire();
    fetch_keys(pass.in, cache, step, to[slot]);
    slot.commit();
    ++slot;
  };
  const auto load_tile = [&](const WorkTile& tile) {
    const QueryTile queries = pass.queries_of(tile);
    if_(warp_in_role() == 0, [&] { load_queries(pass, stages, q_slot, tile); });
    profile("load", [&] {
      for_(queries.steps, [&](const Value& step) {
        fill_stage(k_slot, pass.in.k, pass.step_of(queries, step), stages.k);
        fill_stage(v_slot, pass.in.v, pass.step_of(queries, step), stages.v);
      });
    });
  };
  tiles.for_each(load_tile, warp_in_role() == 0);
}

/// A warpgroup that multiplies.
class MmaWarpgroup {
 public:
  MmaWarpgroup(const ForwardParameters& pass, const TileSource& tiles, Stages& stages, const Value& group)
      : pass_(pass),
        form_(pass.form),
        type_(form_.attention.type),
        tiles_(tiles),
        stages_(stages),
        group_(group),
        groups_(form_.config.warpgroups),
        q_slot_(stages.q_ring.consumer()),
        k_slot_(stages.k_ring.consumer()),
        v_slot_(stages.v_ring.consumer()),
        turns_("turn", 2 * kWarpgroupThreads, groups_),
        scores_(zeros(f32, {kRows, form_.config.keys})),
        weights_(zeros(type_, {kRows, form_.config.keys})),
        output_(zeros(f32, {kRows, form_.attention.value_width()})),
        softmax_(scores_.layout(), pass.rule.exponent_scale()),
        queries_(zeros(type_, {kRows, form_.attention.width()})) {}

  /// The block must have a tile.
  void run() {
    if (groups_ > 1) if_(group_ == groups_ - 1, [&] { turns_.arrive(0); });
    Var turn(0);
    take_queries();
    start_qk();
    softmax(tile_at(turn.get()), 0, 0);
    weights_ = scores_.to(type_);

    const auto has_tile = [&] { return tiles_.has_tile(turn.get()); };
    while_(has_tile, [&] {
      attend(turn.get());
      tiles_.finish(turn.get());
      turn += 1;
    });
  }

 private:
  QueryTile tile_at(const Value& turn) const { return pass_.queries_of(tiles_.tile(turn)); }

  /// The tile's first step has its weights. It leaves the next tile, if there is one, in that state.
  void attend(const Value& turn) {
    const QueryTile tile = tile_at(turn);
    profile("mainloop", [&] {
      for_(tile.steps - 1, [&](const Value& step) {
        overlapped_step(tile, step + 1);
        softmax_.rescale(output_);
      });
    });
    profile("epilogue", [&] {
      const Fragment factors = pass_.finish(softmax_, tile, group_ * kRows);
      const Body last_pv_with_next_qk = [&] {
        softmax_.reset();
        take_queries();
        overlapped_step(tile_at(turn + 1), 0);
      };
      if_(tiles_.has_tile(turn + 1), last_pv_with_next_qk, [&] {
        start_pv();
        finish_pv();
      });
      // Reading a queued tile again takes fewer registers than keeping it.
      const View to = pass_.output_of(form_.is_uneven() ? tile_at(turn) : tile, group_ * kRows);
      stages_.epilogue.store((output_ * factors).to(type_), to);
      output_ = zeros(f32, output_.shape());
    });
  }

  void overlapped_step(const QueryTile& tile, const Operand& step) {
    start_qk();
    start_pv();
    softmax(tile, step, 1);
    finish_pv();
    weights_ = scores_.to(type_);
  }

  void take_queries() {
    q_slot_.wait();
    if (!keeps_queries_in_registers(form_)) return;
    queries_ = load(staged_queries(), queries_.layout());
    release_queries();
  }

  void start_qk() {
    k_slot_.wait();
    if (groups_ > 1) turns_.sync(group_);
    const View keys = stages_.k[k_slot_].transposed();
    if (keeps_queries_in_registers(form_)) return wgmma(scores_, queries_, keys, {.accumulate = false});
    wgmma(scores_, staged_queries(), keys, {.accumulate = false});
  }

  void start_pv() {
    v_slot_.wait();
    wgmma(output_, weights_, stages_.v[v_slot_]);
  }

  /// `in_flight` MMAs were started after QK.
  void softmax(const QueryTile& tile, const Operand& step, int in_flight) {
    if (groups_ > 1) turns_.arrive(select(group_ == groups_ - 1, 0, group_ + 1));
    const ScoreTile place = pass_.place_of(tile, group_ * kRows, step);
    wgmma_wait(in_flight, scores_);
    k_slot_.release();
    ++k_slot_;
    if (!keeps_queries_in_registers(form_)) if_(step == tile.steps - 1, [&] { release_queries(); });
    pass_.rule.apply(scores_, place);
    softmax_.update(scores_);
  }

  void finish_pv() {
    // ptxas hoists this above the softmax's exponentials. Holding it back, which frees the values later, is slower.
    wgmma_wait(0, output_);
    v_slot_.release();
    ++v_slot_;
  }

  View staged_queries() const { return stages_.q[q_slot_](chunk(group_, kRows)); }

  void release_queries() {
    q_slot_.release();
    ++q_slot_;
  }

  const ForwardParameters& pass_;
  const ForwardForm& form_;
  const DType type_;
  const TileSource& tiles_;
  Stages& stages_;
  const Value group_;
  const int groups_;
  Slot q_slot_, k_slot_, v_slot_;
  const NamedBarrier turns_;
  Fragment scores_, weights_, output_;
  OnlineSoftmax softmax_;
  Fragment queries_;
};

}  // namespace

void hopper_forward(Signature& sig, const ForwardForm& form) {
  const ForwardParameters pass(sig, form);
  const int groups = form.config.warpgroups;
  if (!form.is_uneven()) cluster(form.config.cluster);
  Stages stages(form);
  std::unique_ptr<TileSource> tiles;
  if (form.is_uneven()) {
    tiles = std::make_unique<TileQueue>(pass.in, TileKind{form.tile_rows()}, pass.tickets(),
                                        loading_warps(form) + 4 * groups);
  } else {
    tiles = std::make_unique<EvenTiles>(pass.in, form.tile_rows(), form.config.cluster);
  }

  const int for_loading = loading_registers(form);
  role("load", {loading_warps(form), for_loading}, [&] {
    wait_for_previous_kernel();
    release_next_kernel();
    (is_paged(form) ? load_pages : load_by_tma)(pass, *tiles, stages);
  });
  const int for_attending = groups == 3 ? 160 : (groups == 2 ? (504 - for_loading) / 2 : 240);
  role("attend", {4 * groups, for_attending}, [&](const Value& group) {
    MmaWarpgroup warpgroup(pass, *tiles, stages, group);
    wait_for_previous_kernel();
    if (!form.is_uneven()) return warpgroup.run();
    if_(tiles->has_tile(constant(i32, 0)), [&] { warpgroup.run(); });
  });
}

}  // namespace heddle::kernels
