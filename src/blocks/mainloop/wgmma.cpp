// Hopper's mainloop. One role keeps a ring of stages full, with TMA if it can; up to three warpgroups multiply them.

#include <numeric>

#include "runtime/support.h"
#include "src/blocks/mainloop/block_scales.h"
#include "src/blocks/mainloop/form.h"
#include "src/blocks/mainloop/split_sums.h"

namespace heddle::detail {

namespace {

/// The rows of one wgmma.
constexpr int kBlockRows = 64;
/// A transform takes this much of K at a time, while the MMAs of the slice before run.
constexpr int kSliceDepth = 64;

/// The steps of a tile that this block takes: all, unless its cluster splits K.
struct Steps {
  Value first, count;
};

class WgmmaForm : public MainloopForm {
 public:
  explicit WgmmaForm(const MainloopPlan& settled)
      : MainloopForm(settled, SplitSums::shared_bytes(settled) + ScaleRing::shared_bytes(settled)),
        split_sums(plan.options.cluster->z > 1 ? std::optional(SplitSums(plan)) : std::nullopt),
        ring("operands", {.producer = producer(), .consumer = consumer()}),
        scales(plan.stages_scales() ? std::optional(ScaleRing(plan, reading_warps())) : std::nullopt) {}

  std::vector<MainloopRole> roles() const override {
    const bool by_tma = plan.has_dense_operands();
    const bool has_budgets = plan.warpgroups() > 1;
    const int load_budget = by_tma ? (scales ? 40 : 24) : 72;
    // A transform keeps threads busier than the tensor cores. With a small tile, these budgets fit two blocks on an SM.
    const bool shares_sm = by_tma && plan.transforms() && !plan.options.promote && plan.warpgroups() == 2 &&
                           group_rows() * plan.columns() <= 64 * 64 &&
                           2 * plan.options.stages * plan.stage_bytes() < target().shared_bytes;
    // The roles share what the block got at its launch, which is a multiple of 8 for each thread.
    const int groups = plan.warpgroups() + 1;
    const int multiply_budget = shares_sm ? 104 : (512 / groups / 8 * 8 * groups - load_budget) / (groups - 1) / 8 * 8;
    return {{"load", {.warps = by_tma ? (scales ? 2 : 1) : 4, .registers = has_budgets ? load_budget : 0}, true, false},
            {"multiply", {4 * plan.warpgroups(), has_budgets ? multiply_budget : 0}, false, true}};
  }

  std::shared_ptr<MainloopPosition> start(const MainloopRole& role) const override;

  /// The rows that one warpgroup multiplies.
  int64_t group_rows() const { return plan.rows() / (plan.options.ping_pong ? 1 : plan.warpgroups()); }

  Steps steps_of(const Product& product) const {
    const int splits = plan.options.cluster->z;
    const Value all_steps = ceil_div(product.a.size(1), plan.options.depth);
    const Value share = ceil_div(all_steps, splits);
    const Value first = cluster_rank(ClusterAxes::z) * share;
    return {first, splits == 1 ? all_steps : max(0, min(share, all_steps - first))};
  }

  const std::optional<SplitSums> split_sums;
  const Pipeline ring;
  const std::optional<ScaleRing> scales;

 private:
  int reading_warps() const { return static_cast<int>(4 * plan.rows() / group_rows()); }

  Producer producer() const {
    if (!plan.has_dense_operands()) return warp_writers(4, a_stages, b_stages);
    return tma(multicast(a_stages, ClusterAxes::y), multicast(b_stages, ClusterAxes::x));
  }

  Consumer consumer() const {
    return plan.transforms() ? warp_readers(reading_warps()) : wgmma_readers(reading_warps() / 4);
  }
};

/// Brings one tile's operands.
void load_steps(const WgmmaForm& form, Slot& slot, const Product& product, const Steps& steps) {
  const auto bring = [&](const View& from, const View& stages) {
    // Memory serves two steps of a row faster than one at a time.
    if (form.plan.has_dense_operands()) return slot.load(from, stages, {.l2_promotion = 256});
    copy_by_threads(from, stages[slot]);
  };
  profile("load", [&] {
    for_(steps.count, [&](const Value& step) {
      const Slice depth = chunk(steps.first + step, form.plan.options.depth);
      slot.acquire();
      bring(product.a(all, depth), form.a_stages);
      for (int half = 0; half < form.plan.halves(); ++half)
        bring(product.b[half](all, depth), form.b_stages(all, form.half(half)));
      slot.commit();
      ++slot;
    });
  });
}

class Loader : public MainloopPosition {
 public:
  explicit Loader(const WgmmaForm& form) : form_(form), slot_(form.ring.producer()) {}

  void multiply(const Product& product, const FinishTile&) override {
    load_steps(form_, slot_, product, form_.steps_of(product));
  }

 private:
  const WgmmaForm& form_;
  Slot slot_;
};

/// A second warp copies the block scales, so that the operands' loads never wait behind them.
class LoaderWithScales : public MainloopPosition {
 public:
  LoaderWithScales(const WgmmaForm& form, const ScaleRing& scales)
      : form_(form), slot_(std::make_shared<Slot>(form.ring.producer_at(0, 1))), scales_(scales) {
    // The other blocks' releases must have come before this one ends.
    if (cluster_size(ClusterAxes::xy) > 1) defer([slot = slot_] { if_(warp_in_role() == 0, [&] { slot->drain(); }); });
  }

  void multiply(const Product& product, const FinishTile&) override {
    const Steps steps = form_.steps_of(product);
    if_(
        warp_in_role() == 0, [&] { load_steps(form_, *slot_, product, steps); },
        [&] { scales_.load(product.tile, steps.first, steps.count); });
  }

 private:
  const WgmmaForm& form_;
  const std::shared_ptr<Slot> slot_;
  ScaleLoader scales_;
};

class Multiplier : public MainloopPosition {
 public:
  explicit Multiplier(const WgmmaForm& form)
      : form_(form),
        options_(form.plan.options),
        group_(form.plan.warpgroups() == 1 ? constant(i32, 0) : warp_in_role() >> 2),
        first_row_(options_.ping_pong ? constant(i32, 0) : group_ * form.group_rows()),
        slot_(form.ring.consumer()) {
    for (int row = 0; row < form.group_rows(); row += kBlockRows)
      blocks_.push_back(range(first_row_ + row, kBlockRows));
    if (form.scales) scales_.emplace(*form.scales);
    if (!options_.ping_pong) return;
    turn_.emplace("turn", 2 * kWarpgroupThreads, 2, SourceLine());
    if_(group_ == 1, [&] { turn_->arrive(0); });
  }

  void multiply(const Product& product, const FinishTile& finish) override {
    const Steps steps = form_.steps_of(product);
    if (options_.ping_pong) {
      if_(parity_ == group_, [&] { take_tile(product.tile, steps, finish); }, [&] { skip_tile(steps); });
    } else {
      take_tile(product.tile, steps, finish);
    }
    parity_ ^= 1;
  }

 private:
  void skip_tile(const Steps& steps) {
    slot_ += steps.count;
    if (scales_) scales_->skip(steps.count);
  }

  void take_tile(const Tile& tile, const Steps& steps, const FinishTile& finish) {
    std::vector<Fragment> sums(blocks_.size(), zeros(form_.plan.sum_type(), {kBlockRows, form_.plan.columns()}));
    if (turn_) turn_->sync(group_);
    if (form_.split_sums) form_.split_sums->make_room();
    profile("mainloop", [&] {
      if (form_.plan.transforms()) return sum_transformed(sums, tile, steps);
      if (options_.scale || options_.block_scales) return sum_scaled(sums, tile, steps);
      if (options_.promote) return sum_promoted(sums, steps.count);
      sum_overlapped(sums, steps.count);
    });

    const auto finish_columns = [&](const std::vector<Fragment>& totals, const Slice& share) {
      const Tile part{tile.rows(range(first_row_, form_.group_rows())), tile.cols(share), tile.layer};
      finish(part, joined(totals, Layout::accumulator(form_.group_rows(), totals[0].shape()[1])));
    };
    if (!form_.split_sums) return finish_columns(sums, all);
    form_.split_sums->join(sums, parity_.get(), finish_columns);
  }

  void pass_turn() const {
    if (turn_) turn_->arrive(1 - group_);
  }

  /// One step's MMAs stay in flight while the next step's are issued.
  void sum_overlapped(std::vector<Fragment>& sums, const Value& steps) {
    for_(steps, [&](const Value& step) {
      slot_.wait();
      if (sums.size() == 1) wgmma_fence({sums[0]});
      if (sums.size() == 2) wgmma_fence({sums[0], sums[1]});
      for (size_t block = 0; block < blocks_.size(); ++block)
        wgmma(sums[block], form_.a_stages[slot_](blocks_[block]), b_stage(), {.fence = false, .commit = false});
      wgmma_commit();
      wgmma_wait(1);
      if_(step > 0, [&] { slot_.previous().release(); });
      ++slot_;
    });
    pass_turn();
    wait_for(sums);
    if_(steps > 0, [&] { slot_.previous().release(); });
  }

  MainloopStep step_of(const Tile& tile, size_t block, const Value& index) const {
    const Tile part{tile.rows(blocks_[block]), tile.cols, tile.layer};
    return {part, index, Layout::accumulator(kBlockRows, form_.plan.columns())};
  }

  void start_partial(Fragment& partial, std::vector<Fragment>& sums, size_t block) const {
    // The fence also ends the promotion before it, whose product would otherwise need registers of its own.
    wgmma_fence({partial, sums[(block + sums.size() - 1) % sums.size()]});
    wgmma(partial, form_.a_stages[slot_](blocks_[block]), b_stage(), {.accumulate = false, .fence = false});
  }

  /// A warpgroup promotes while another has the tensor cores.
  void sum_promoted(std::vector<Fragment>& sums, const Value& steps) {
    Fragment partial = zeros(f32, sums[0].shape());
    for_(steps, [&](const Value&) {
      slot_.wait();
      for (size_t block = 0; block < sums.size(); ++block) {
        start_partial(partial, sums, block);
        wgmma_wait(0, partial);
        if (block + 1 == sums.size()) slot_.release();
        sums[block] += partial;
      }
      ++slot_;
    });
    pass_turn();
  }

  /// The same with factors, which must stay off the way from the end of one MMA to the start of the next. So it fetches
  /// them, waits for the next stage and goes round the loop while an MMA runs.
  void sum_scaled(std::vector<Fragment>& sums, const Tile& tile, const Steps& steps) {
    Fragment partial = zeros(f32, sums[0].shape());
    const auto finish_step = [&](const Value& step, bool has_next) {
      const std::vector<Fragment> factors = fetch_factors(tile, steps, step);
      for (size_t block = 0; block < sums.size(); ++block) {
        const bool is_last = block + 1 == sums.size();
        if (is_last) ++slot_;
        if (is_last && has_next) slot_.wait();
        wgmma_wait(0, partial);
        if (is_last) slot_.previous().release();
        promote(sums, block, partial, factors);
        if (!is_last || has_next) start_partial(partial, sums, (block + 1) % sums.size());
      }
    };
    if_(steps.count > 0, [&] {
      slot_.wait();
      start_partial(partial, sums, 0);
      for_(steps.count - 1, [&](const Value& step) { finish_step(step, true); });
      finish_step(steps.count - 1, false);
    });
    pass_turn();
  }

  /// Each step's MMAs are waited for, since threads make their operand.
  void sum_transformed(std::vector<Fragment>& sums, const Tile& tile, const Steps& steps) {
    std::vector<TransformLoads> ahead;
    ahead.reserve(blocks_.size());
    for (size_t block = 0; block < blocks_.size(); ++block)
      ahead.emplace_back(options_.transform_a, step_of(tile, block, steps.first));
    std::vector<Fragment> partial{zeros(sums[0].type(), sums[0].shape())};

    for_(steps.count, [&](const Value& step) {
      const std::vector<Fragment> factors = fetch_factors(tile, steps, step);
      std::vector<std::vector<Fragment>> loaded;
      loaded.reserve(ahead.size());
      for (TransformLoads& each : ahead) loaded.push_back(each.advance(steps.first + step));
      slot_.wait();
      if (!options_.promote) multiply_transformed(sums, 0, loaded);
      for (size_t block = 0; options_.promote && block < blocks_.size(); ++block) {
        // The block before must be promoted by now, or its product would need registers of its own.
        if (block > 0) wgmma_fence({sums[block - 1]});
        multiply_transformed(partial, block, {loaded[block]});
        promote(sums, block, partial[0], factors);
      }
      slot_.release();
      ++slot_;
    });
    pass_turn();
  }

  static void promote(std::vector<Fragment>& sums, size_t block, const Fragment& product,
                      const std::vector<Fragment>& factors) {
    sums[block] = factors.empty() ? sums[block] + product : fma(product, factors[block], sums[block]);
  }

  /// For each block; none if the products are not scaled.
  std::vector<Fragment> fetch_factors(const Tile& tile, const Steps& steps, const Value& step) {
    std::vector<Fragment> factors;
    if (scales_) scales_->start_step(step);
    for (size_t block = 0; block < blocks_.size(); ++block) {
      const MainloopStep present = step_of(tile, block, steps.first + step);
      if (options_.scale) factors.push_back(options_.scale(present));
      if (options_.block_scales) factors.push_back(block_factors(tile, present, block, step));
    }
    if (scales_) scales_->end_step(step, steps.count);
    return factors;
  }

  Fragment block_factors(const Tile& tile, const MainloopStep& present, size_t block, const Value& step) const {
    const Layout half = present.layout.narrowed(1, form_.plan.columns() / form_.plan.halves());
    return concatenate(scales_ ? scales_->factors(tile, step, blocks_[block], half)
                               : load_block_scales(*options_.block_scales, {present.part, present.index, half}),
                       1);
  }

  /// This step of the blocks from `first` on, one for each sum.
  void multiply_transformed(std::vector<Fragment>& sums, size_t first,
                            const std::vector<std::vector<Fragment>>& loaded) const {
    const int depth = std::gcd(options_.depth, kSliceDepth);
    const Layout layout = Layout::operand(form_.plan.layout_type_of_a(), kBlockRows, depth);
    for (int offset = 0; offset < options_.depth; offset += depth) {
      for (size_t block = 0; block < sums.size(); ++block) {
        const Fragment stored = load(form_.a_stages[slot_](blocks_[first + block], range(offset, depth)), layout);
        wgmma(sums[block], options_.transform_a.apply(stored, offset, loaded[block]), b_stage()(range(offset, depth)),
              {.accumulate = !options_.promote || offset > 0});
        wgmma_wait(1);
      }
    }
    wait_for(sums);
  }

  static void wait_for(std::vector<Fragment>& sums) {
    if (sums.size() == 1) wgmma_wait(0, sums[0]);
    if (sums.size() == 2) wgmma_wait(0, {sums[0], sums[1]});
  }

  View b_stage() const { return form_.b_stages[slot_].transposed(); }

  const WgmmaForm& form_;
  const MainloopOptions& options_;
  const Value group_, first_row_;
  /// This warpgroup's rows of a tile, an MMA's at a time.
  std::vector<Slice> blocks_;
  Slot slot_;
  std::optional<ScaleReader> scales_;
  std::optional<NamedBarrier> turn_;
  /// It flips with each of the block's tiles.
  Var parity_{0};
};

std::shared_ptr<MainloopPosition> WgmmaForm::start(const MainloopRole& role) const {
  if (role.loads && scales) return std::make_shared<LoaderWithScales>(*this, *scales);
  if (role.loads) return std::make_shared<Loader>(*this);
  return std::make_shared<Multiplier>(*this);
}

}  // namespace

std::shared_ptr<MainloopForm> make_wgmma_form(const MainloopPlan& plan) {
  const auto [x, y, z] = *plan.options.cluster;
  if (plan.options.ping_pong && (z > 1 || plan.rows() > 2 * kBlockRows))
    fail(plan.at, "a mainloop in ping-pong has tiles of at most 128 rows, and does not split K");
  // ptxas fits each MMA into the registers that a thread has at the launch.
  if (plan.warpgroups() == 3 && plan.columns() > 192)
    fail<ResourceError>(plan.at, "with wgmma, a tile of 192 rows has at most 192 columns, not {}", plan.columns());
  if (x * y > 1 && !plan.has_dense_operands())
    fail(plan.at, "a cluster shares only operands that TMA can address, but got {} and {}", plan.a, plan.b);
  return std::make_shared<WgmmaForm>(plan);
}

}  // namespace heddle::detail
