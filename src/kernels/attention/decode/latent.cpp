// MLA decoding on TMA and wgmma, for tiles of 64 packed rows. The sums of a tile, [64, 512] in f32, fill half an SM's
// registers, so three warpgroups share the work. One keeps the queries in registers, loads the cache, and does QK and
// the softmax. It hands the weights through shared memory to two others, which each do PV for half of the columns.

#include <numeric>

#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kRows = 64;
/// The columns of one line of the swizzle; and those of a key that are its value.
constexpr int kPanel = 64, kLatent = 512, kWidth = kLatent + kPanel;
constexpr int kWeightStages = 2;

struct Stages {
  explicit Stages(const DecodeForm& form)
      : cache(shared_tiles("cache", form.attention.type, form.config.stages, form.config.keys, kWidth)),
        panels(shared("cache", cache.type, {form.config.stages, kWidth / kPanel, form.config.keys, kPanel},
                      {.swizzle = cache.swizzle, .over = cache})),
        rope_queries(shared_tiles("q_rope", cache.type, 1, kRows, kPanel)[0]),
        weights(shared_tiles("weights", cache.type, kWeightStages, kRows, form.config.keys)),
        factors(shared("factors", f32, {kWeightStages, kRows})),
        cache_ring("cache", {.producer = tma(multicast(panels, ClusterAxes::x)), .consumer = wgmma_readers(2)}),
        weight_ring("weights", {.producer = warp_writers(4, weights, factors), .consumer = warp_readers(8)}) {}

  /// The same memory twice: for wgmma, and for TMA, which then moves all panels with one instruction.
  const View cache, panels;
  /// The queries' last columns, for which there are no registers.
  const View rope_queries;
  /// For each step; after the last, a stage holds only the factors that make the output.
  const View weights, factors;
  const Pipeline cache_ring, weight_ring;
};

/// The first warpgroup.
class Scorer {
 public:
  Scorer(const DecodeParameters& decode, const Stages& stages)
      : decode_(decode),
        config_(decode.form.config),
        stages_(stages),
        load_slot_(stages.cache_ring.producer()),
        cache_slot_(stages.cache_ring.consumer()),
        weight_slot_(stages.weight_ring.producer()) {}

  void score(const Segment& segment) {
    // A stage is free two steps after its QK.
    const int ahead = config_.stages - 2;
    for_(ahead, [&](const Value& step) { load_step(segment, step); });
    std::vector<Fragment> queries;
    for (int column = 0; column < kLatent; column += kPanel)
      queries.push_back(decode_.load_queries(segment, Layout::accumulator(kRows, kPanel), column));
    store(decode_.load_queries(segment, Layout::accumulator(kRows, kPanel), kLatent), stages_.rope_queries);
    fence_async_proxy();
    sync_warpgroup();
    for (Fragment& panel : queries) wgmma_fence({panel});

    Fragment scores = zeros(f32, {kRows, config_.keys});
    OnlineSoftmax softmax(scores.layout(), decode_.rule.exponent_scale());
    profile("mainloop", [&] {
      for_(segment.steps, [&](const Value& step) {
        cache_slot_.wait();
        const View keys = stages_.cache[cache_slot_].transposed();
        const auto start_qk = [&](int first, int end) {
          for (int panel = first; panel < end; ++panel)
            wgmma(scores, queries[panel], keys(chunk(panel, kPanel)), {.fence = false, .commit = false});
        };
        // PV of the step before starts as this QK ends, so that it runs during this softmax.
        wgmma(scores, stages_.rope_queries, keys(range(kLatent, kPanel)), {.accumulate = false, .commit = false});
        start_qk(0, config_.lead);
        wgmma_commit();
        if_(step > 0, [&] { hand_over(); });
        start_qk(config_.lead, kLatent / kPanel);
        wgmma_commit();
        load_step(segment, step + ahead);
        weight_slot_.acquire();
        wgmma_wait(0, scores);

        decode_.score(scores, segment, step);
        softmax.update(scores);
        store(scores.to(stages_.weights.type), stages_.weights[weight_slot_]);
        store(softmax.correction(), stages_.factors[weight_slot_]);
        const Value live = segment.sequence.keys - decode_.step_of(segment, step).first_key;
        if_(live < config_.keys, [&] {
          sync_warpgroup();
          clear_rows(stages_.cache[cache_slot_](all, range(0, kLatent)), live, kWarpgroupThreads);
        });
        fence_async_proxy();
        ++cache_slot_;
      });
    });
    if_(segment.steps > 0, [&] { hand_over(); });
    weight_slot_.acquire();
    store(decode_.finish(softmax, segment, true), stages_.factors[weight_slot_]);
    hand_over();
  }

 private:
  void hand_over() {
    weight_slot_.commit();
    ++weight_slot_;
  }

  /// All warps keep their place in the ring, and the first issues the loads.
  void load_step(const Segment& segment, const Operand& step) {
    if_(step < segment.steps, [&] {
      if_(warp_in_role() == 0, [&] {
        const AttentionInputs& in = decode_.in;
        const Value key = decode_.step_of(segment, step).first_key.value();
        const Value entry = quotient(key, in.form.page_size);
        const View rows = in.k(in.table.load({segment.sequence.index, entry}), all, 0)
                              .tiled({kPanel})(range(key - entry * in.form.page_size, config_.keys))
                              .permuted({1, 0, 2});
        load_slot_.acquire();
        // The blocks of a cluster share out the outermost dimension, which must divide evenly.
        for (const Slice& panels : {range(0, kLatent / kPanel), range(kLatent / kPanel, 1)})
          load_slot_.load(rows(panels), stages_.panels(all, panels), {.l2_promotion = 256});
      });
      ++load_slot_;
    });
  }

  const DecodeParameters& decode_;
  const DecodeConfig& config_;
  const Stages& stages_;
  Slot load_slot_, cache_slot_, weight_slot_;
};

void add_values(const DecodeParameters& decode, const Stages& stages, const Value& half) {
  constexpr int kColumns = kLatent / 2;
  Slot cache_slot = stages.cache_ring.consumer();
  Slot weight_slot = stages.weight_ring.consumer();
  decode.for_each_segment(false, [&](const Segment& segment) {
    Fragment sums = zeros(f32, {kRows, kColumns});
    const auto take_factors = [&] {
      weight_slot.wait();
      return load(stages.factors[weight_slot], sums.layout().without(1));
    };
    const auto release_weights = [&] {
      weight_slot.release();
      ++weight_slot;
    };
    for_(segment.steps, [&](const Value&) {
      OnlineSoftmax::rescale(sums, take_factors());
      wgmma(sums, stages.weights[weight_slot], stages.cache[cache_slot](all, chunk(half, kColumns)));
      wgmma_wait(0, sums);
      cache_slot.release();
      ++cache_slot;
      release_weights();
    });
    const Fragment factors = take_factors();
    release_weights();
    decode.store_sums(sums, factors, segment, half * kColumns);
  });
}

}  // namespace

Kernel record_latent_decode(const Target& target, const DecodeForm& form) {
  return record("mla_decode", target, [&](Signature& sig) {
    const DecodeParameters decode(sig, form, Access::out);
    decode.set_grid();
    const Stages stages(form);
    role("score", {.warps = 4, .registers = 184}, [&] {
      Scorer scorer(decode, stages);
      wait_for_previous_kernel();
      release_next_kernel();
      decode.for_each_segment(warp_in_role() == 0, [&](const Segment& segment) { scorer.score(segment); });
    });
    role("sum", {.warps = 8, .registers = 160}, [&](const Value& half) {
      wait_for_previous_kernel();
      add_values(decode, stages, half);
    });
  });
}

}  // namespace heddle::kernels
