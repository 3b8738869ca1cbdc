// MLA decoding on TMA and wgmma, for tiles of 64 packed rows. The sums of a tile, [64, 512] in f32, fill half an SM's
// registers, so three warpgroups share the work. One keeps the queries in registers, and does QK and
// the softmax. It hands the weights through shared memory to two others, which each do PV for half of the columns.

#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kRows = 64;
/// The columns of one line of the swizzle; and those of a key that are its value.
constexpr int kPanel = 64, kLatent = 512, kWidth = kLatent + kPanel;
/// The panels of the queries for which there are registers. The others lie in shared memory.
constexpr int kPanelsInRegisters = 7, kInRegisters = kPanelsInRegisters * kPanel;

/// A panel with the rows of an accumulator, of which each thread has vectors of 16 bytes. In an accumulator's own
/// layout, global memory takes four times the accesses.
Layout vectors_layout() {
  return {{kRows, kPanel}, {{4, 1, 8}, {8, 0, 1}, {4, 0, 16}}, {{8, 1, 1}, {2, 0, 8}, {2, 1, 32}}};
}

/// Whether the latents leave room for only one stage of weights, and one of the keys' last columns (RoPE's), which QK
/// alone reads.
bool is_full(const DecodeConfig& config) { return config.keys * config.stages >= 192; }

struct Stages {
  Stages(const DecodeConfig& config, DType type)
      : latents(shared_tiles("latents", type, config.stages, config.keys, kLatent)),
        panels(shared("latents", type, {config.stages, kLatent / kPanel, config.keys, kPanel},
                      {.swizzle = latents.swizzle, .over = latents})),
        rope(shared_tiles("rope", type, is_full(config) ? 1 : config.stages, config.keys, kPanel)),
        last_queries(shared_tiles("q", type, 1, kRows, kWidth - kInRegisters)[0]),
        weights(shared_tiles("weights", type, is_full(config) ? 1 : 2, kRows, config.keys)),
        factors(shared("factors", f32, {weights.shape()[0], kRows})),
        latent_ring("latents", {.producer = tma(multicast(panels, ClusterAxes::x)), .consumer = wgmma_readers(2)}),
        rope_ring("rope", {.producer = tma(rope), .consumer = wgmma_readers(1)}),
        weight_ring("weights", {.producer = warp_writers(4, weights, factors), .consumer = warp_readers(8)}) {}

  /// The same memory twice: for wgmma, and for TMA, which then moves all panels with one instruction.
  const View latents, panels;
  const View rope, last_queries;
  /// For each step; after the last, a stage holds only the factors that make the output.
  const View weights, factors;
  const Pipeline latent_ring, rope_ring, weight_ring;
};

/// A producer of one of the cache's rings.
class CacheLoader {
 public:
  CacheLoader(const DecodeParameters& decode, const Pipeline& ring, const View& stages)
      : decode_(decode), stages_(stages), slot_(ring.producer()) {}

  /// Passes over steps that another loads.
  void skip(const Operand& steps) { slot_ += max(steps, 0); }

  /// All the role's warps call it, and the first issues the load.
  void load(const Segment& segment, const Operand& step) {
    if_(step < segment.steps, [&] {
      if_(warp_in_role() == 0, [&] {
        const View from = columns_of(segment, step);
        slot_.acquire();
        slot_.load(from, stages_, {.l2_promotion = 256});
      });
      ++slot_;
    });
  }

 private:
  View columns_of(const Segment& segment, const Operand& step) const {
    const AttentionInputs& in = decode_.in;
    const Operand key = decode_.step_of(segment, step).first_key;
    const Value entry = quotient(key, in.form.page_size);
    const View panels = in.k(in.table.load({segment.sequence.index, entry}), all, 0)
                            .tiled({kPanel})(range(key - entry * in.form.page_size, decode_.form.config.keys))
                            .permuted({1, 0, 2});
    return stages_.rank() == 3 ? panels[kLatent / kPanel] : panels[range(0, kLatent / kPanel)];
  }

  const DecodeParameters& decode_;
  const View stages_;
  Slot slot_;
};

/// The first warpgroup loads this many of a segment's latents, while the others finish the segment before. They load
/// the rest, for they have time to spare.
int first_steps(const Stages& stages) { return stages.latent_ring.stages(); }

/// The first warpgroup.
class ScoreWarpgroup {
 public:
  ScoreWarpgroup(const DecodeParameters& decode, const Stages& stages)
      : decode_(decode),
        config_(decode.form.config),
        stages_(stages),
        latent_loader_(decode, stages.latent_ring, stages.panels),
        rope_loader_(decode, stages.rope_ring, stages.rope),
        latent_slot_(stages.latent_ring.consumer()),
        rope_slot_(stages.rope_ring.consumer()),
        weight_slot_(stages.weight_ring.producer()),
        scores_(zeros(f32, {kRows, config_.keys})) {}

  void score(const Segment& segment) {
    // The queries would wait behind all of the first steps, so only one goes before them.
    rope_loader_.load(segment, 0);
    latent_loader_.load(segment, 0);
    const std::vector<Fragment> queries = load_queries(segment);
    for_(1, first_steps(stages_), 1, [&](const Value& step) {
      if (!is_full(config_)) rope_loader_.load(segment, step);
      latent_loader_.load(segment, step);
    });
    latent_loader_.skip(segment.steps - first_steps(stages_));
    // What it held would take registers from those loads.
    scores_ = zeros(f32, scores_.shape());

    OnlineSoftmax softmax(scores_.layout(), decode_.rule.exponent_scale());
    profile("mainloop", [&] {
      for_(segment.steps, [&](const Value& step) {
        multiply(queries, [&] { if_(step > 0, [&] { hand_over(); }); });
        rope_loader_.load(segment, step + stages_.rope_ring.stages());
        decode_.score(scores_, segment, step);
        softmax.update(scores_);
        const Value live = segment.sequence.keys - decode_.step_of(segment, step).first_key;
        if_(live < config_.keys, [&] {
          sync_warpgroup();
          clear_rows(stages_.latents[latent_slot_], live, kWarpgroupThreads);
        });
        ++latent_slot_;
        const Fragment weights = scores_.to(stages_.weights.type);
        weight_slot_.acquire();
        store(weights, stages_.weights[weight_slot_]);
        store(softmax.correction(), stages_.factors[weight_slot_]);
      });
    });
    if_(segment.steps > 0, [&] { hand_over(); });
    weight_slot_.acquire();
    store(decode_.finish(softmax, segment, true), stages_.factors[weight_slot_]);
    hand_over();
  }

 private:
  std::vector<Fragment> load_queries(const Segment& segment) const {
    const auto load_panel = [&](int column) { return decode_.load_queries(segment, vectors_layout(), column); };
    for (int column = kInRegisters; column < kWidth; column += kPanel)
      store(load_panel(column), stages_.last_queries(all, range(column - kInRegisters, kPanel)));
    std::vector<Fragment> panels;
    for (int column = 0; column < kInRegisters; column += kPanel) {
      // The sync that those stores need comes halfway, for the registers cannot hold all the loads at once.
      if (column == 4 * kPanel) {
        fence_async_proxy();
        sync_warpgroup();
      }
      panels.push_back(convert_layout(load_panel(column), Layout::accumulator(kRows, kPanel)));
    }
    return panels;
  }

  /// QK. The weights of the step before are handed over only as it nears its end, so that their PV runs during this
  /// step's softmax.
  void multiply(const std::vector<Fragment>& queries, const Body& near_end) {
    const View keys = stages_.latents[latent_slot_].transposed();
    latent_slot_.wait();
    wgmma(scores_, stages_.last_queries(all, chunk(0, kPanel)), keys(range(kInRegisters, kPanel)),
          {.accumulate = false, .commit = false});
    for (int panel = 0; panel < kPanelsInRegisters; ++panel)
      wgmma(scores_, queries[panel], keys(chunk(panel, kPanel)), {.fence = false, .commit = false});
    wgmma_commit();
    near_end();
    rope_slot_.wait();
    wgmma_fence({});
    wgmma(scores_, stages_.last_queries(all, chunk(1, kPanel)), stages_.rope[rope_slot_].transposed(),
          {.fence = false});
    wgmma_wait(0, scores_);
    rope_slot_.release();
    ++rope_slot_;
  }

  void hand_over() {
    weight_slot_.commit();
    ++weight_slot_;
  }

  const DecodeParameters& decode_;
  const DecodeConfig& config_;
  const Stages& stages_;
  CacheLoader latent_loader_, rope_loader_;
  Slot latent_slot_, rope_slot_, weight_slot_;
  Fragment scores_;
};

void add_values(const DecodeParameters& decode, const Stages& stages, const Value& half) {
  constexpr int kColumns = kLatent / 2;
  CacheLoader loader(decode, stages.latent_ring, stages.panels);
  Slot latent_slot = stages.latent_ring.consumer();
  Slot weight_slot = stages.weight_ring.consumer();
  decode.for_each_segment(false, [&](const Segment& segment) {
    Fragment sums = zeros(f32, {kRows, kColumns});
    loader.skip(min(segment.steps, first_steps(stages)));
    const auto take_factors = [&] {
      weight_slot.wait();
      return load(stages.factors[weight_slot], sums.layout().without(1));
    };
    const auto release_weights = [&] {
      weight_slot.release();
      ++weight_slot;
    };
    for_(segment.steps, [&](const Value& step) {
      OnlineSoftmax::rescale(sums, take_factors());
      // The writers' fence would lie between a softmax and the next QK.
      fence_async_proxy();
      wgmma(sums, stages.weights[weight_slot], stages.latents[latent_slot](all, chunk(half, kColumns)));
      wgmma_wait(0, sums);
      release_weights();
      latent_slot.release();
      ++latent_slot;
      loader.load(segment, step + first_steps(stages));
    });
    const Fragment factors = take_factors();
    release_weights();
    const Body store_output = [&] {
      for (int column = 0; column < kColumns; column += kPanel) {
        const Fragment output = (sums(all, range(column, kPanel)) * factors).to(decode.o.type);
        decode.store_output(convert_layout(output, vectors_layout()), segment, half * kColumns + column);
      }
    };
    if_(segment.is_whole, store_output, [&] { decode.store_partial(sums, segment, half * kColumns); });
  });
}

}  // namespace

Kernel record_latent_decode(const Target& target, const DecodeForm& form) {
  return record("mla_decode", target, [&](Signature& sig) {
    const DecodeParameters decode(sig, form, Access::out);
    decode.set_grid();
    const Stages stages(form.config, form.attention.type);
    role("score", {.warps = 4, .registers = 184}, [&] {
      ScoreWarpgroup warpgroup(decode, stages);
      wait_for_previous_kernel();
      release_next_kernel();
      decode.for_each_segment(warp_in_role() == 0, [&](const Segment& segment) { warpgroup.score(segment); });
    });
    role("sum", {.warps = 8, .registers = 160}, [&](const Value& half) {
      wait_for_previous_kernel();
      add_values(decode, stages, half);
    });
  });
}

}  // namespace heddle::kernels
