// Sampling with no sort. A cluster keeps the row in its registers, and each step is a pass over them and a reduction:
//
// - Top-k searches for the k-th greatest logit, by counting those that reach three pivots at a time.
// - A draw is a race. Each thread picks one of its own logits, and the thread with the greatest ratio of its total
//   weight to an exponential random number wins, which happens in proportion to that weight.
// - Top-p is rejection sampling. If the logits above the one drawn already hold top_p of the weight, then neither it
//   nor any lower one is in the nucleus, and the next draw is among those above.

#include <cmath>

#include "src/kernels/rows/share.h"
#include "src/kernels/sample/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kPivots = 3;

/// A float's bits as a u32 that grows with it, and back.
Value to_key(const Value& number, DType type) {
  const uint32_t sign = 1U << (type.bits() - 1);
  const Value bits = number.to(type).bitcast(unsigned_type(type.bits())).to(u32);
  return bits ^ select((bits & sign) != 0, constant(u32, sign | (sign - 1)), sign);
}

Value from_key(const Operand& key, DType type) {
  const uint32_t sign = 1U << (type.bits() - 1);
  const Value bits = key ^ select((key & sign) == 0, constant(u32, sign | (sign - 1)), sign);
  return bits.to(unsigned_type(type.bits())).bitcast(type).to(f32);
}

struct Draw {
  Value token, logit;
  /// Of all the logits that it was drawn from.
  Value total_weight;
};

/// Columns past the row read as NaN, which fails every comparison, as a NaN logit does.
class Sampler {
 public:
  Sampler(RowShare& share, const RowForm& form, const View& logits) : share_(share), form_(form) {
    Var greatest(-HUGE_VALF);
    share.open({logits}, NAN);
    share.read(true, [&](const std::vector<Values>& batch) {
      for (const Value& logit : batch[0]) greatest = fmax(greatest, logit);
    });
    const Value of_warp = reduce_lanes(greatest, fold::max);
    const Values both = share.reduce(
        {of_warp, of_warp}, [](const Values& a, const Values& b) { return Values{max(a[0], b[0]), min(a[1], b[1])}; });
    row_max = both[0];
    least_warp_max_ = both[1];
  }

  Value first_greatest() const {
    Var first(INT32_MAX);
    each_logit(
        [&](const Value& logit, const Value& column) { first = select(logit == row_max, min(first, column), first); });
    return share_.reduce(first, fold::min);
  }

  /// A bound that the k greatest logits reach, and no others but their equals.
  Value top_k_bound(const Value& k) const {
    // Every warp has a logit that reaches the least of their maxima, so for a small k the search can start there.
    const int warps = form_.config.threads * form_.config.cluster / kWarpThreads;
    Var low(to_key(select(k <= warps, least_warp_max_, -HUGE_VALF), form_.type));
    Var high(to_key(row_max.value(), form_.type));
    while_([&] { return low < high; },
           [&] {
             const Value step = (high - low - 1) / (kPivots + 1) + 1;
             Values pivots;
             for (int index = 1; index <= kPivots; ++index) pivots.push_back(low + min(step * index, high - low));
             const Values counts = count_reaching(pivots);
             for (int index = 0; index < kPivots; ++index) {
               low = select(counts[index] >= k, pivots[index], low);
               high = select(counts[index] <= k, min(high, pivots[index] - (counts[index] < k).to(u32)), high);
             }
           });
    return from_key(low, form_.type);
  }

  /// Draws among the logits over `floor`. The two numbers are uniform in [0, 1), and this thread's own.
  Draw draw(const Value& floor, const Value& for_pick, const Value& for_race) const {
    const Value weight = weight_over(floor);
    Var left(for_pick * weight);
    Var token(-1);
    Var logit_drawn(0.0F);
    each_logit([&](const Value& logit, const Value& column) {
      const Value own = select(logit > floor, weight_of(logit), 0);
      const Value takes = (own > 0) & (left >= 0);
      token = select(takes, column, token);
      logit_drawn = select(takes, logit, logit_drawn);
      left -= own;
    });
    const Value speed = select(weight > 0, weight / -log(max(for_race, 0x1p-25F)), -1);
    const Values won =
        share_.reduce({speed, token.get(), logit_drawn.get(), weight}, [](const Values& a, const Values& b) {
          const Value first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
          return Values{select(first, a[0], b[0]), select(first, a[1], b[1]), select(first, a[2], b[2]), a[3] + b[3]};
        });
    return {won[1], won[2], won[3]};
  }

  /// This thread's part of the weight of the logits over `floor`.
  Value weight_over(const Value& floor) const {
    Var weight(0.0F);
    each_logit([&](const Value& logit, const Value&) { weight += select(logit > floor, weight_of(logit), 0); });
    return weight.get();
  }

  Operand row_max = 0;
  /// log2(e) over the temperature.
  Operand exponent_scale = 0;

 private:
  void each_logit(const std::function<void(const Value& logit, const Value& column)>& visit) const {
    share_.revisit([&](const Run& run) {
      for (int index = 0; index < run.size(); ++index) visit(run.inputs[0][index], run.column + index);
    });
  }

  /// The greatest has a weight of 1, even if it is infinite.
  Value weight_of(const Value& logit) const { return approx::exp2(fmin((logit - row_max) * exponent_scale, 0)); }

  Values count_reaching(const Values& keys) const {
    Values bounds;
    for (const Value& key : keys) bounds.push_back(from_key(key, form_.type));
    std::vector<Var> counts(keys.size(), Var(0));
    each_logit([&](const Value& logit, const Value&) {
      for (size_t index = 0; index < keys.size(); ++index) counts[index] += (logit >= bounds[index]).to(i32);
    });
    Values own;
    for (const Var& count : counts) own.push_back(count.get());
    return share_.reduce(own, add_each);
  }

  RowShare& share_;
  const RowForm& form_;
  Operand least_warp_max_ = 0;
};

/// The greatest f32 below a number, or minus infinity.
Value just_below(const Value& number) {
  const Value below = from_key(to_key(select(number == 0, -0.0F, number), f32) - 1, f32);
  return select(number == -HUGE_VALF, number, below);
}

}  // namespace

Kernel record_sample(const Target& target, const SampleForm& form) {
  return record("sample", target, [&](Signature& sig) {
    // The compiler keeps each logit's weight beside it.
    const int logits_held = form.row.config.steps * form.row.config.vectors * form.row.width();
    RowShare share(sig, form.row, logits_held > 8 ? 2 * logits_held : 0);
    const TensorOptions any_stride{.strides = {TensorOptions::kAny}};
    const View logits = share.input("logits");
    const View state = sig.in_out("state", i64, {share.rows, 2}, {.strides = Index(2, TensorOptions::kAny)});
    const View tokens = sig.output("tokens", i64, {share.rows}, any_stride);
    const auto option = [&](const std::string& name, DType type, bool by_row) {
      return by_row ? sig.input(name, type, {share.rows}, any_stride).load({share.row}) : sig.scalar(name, type);
    };
    const Value temperature = option("temperature", f32, form.has_temperatures);
    const Value top_k = option("top_k", i32, form.has_top_ks);
    const Value top_p = option("top_p", f32, form.has_top_ps);
    const Value offset = state.load({share.row, 1});
    const PhiloxGenerator random(state.load({share.row, 0}), offset);

    Sampler sampler(share, form.row, logits);
    sampler.exponent_scale = constant(f32, kLog2E) / temperature;
    Var token(-1);
    const auto draw_token = [&] {
      Var floor(-HUGE_VALF);
      if_((top_k > 0) & (top_k < share.cols), [&] { floor = just_below(sampler.top_k_bound(top_k)); });
      Var nucleus_weight(0.0F);
      for_(INT32_MAX, [&](const Value& round) {
        const Value first = (round.to(i64) * form.row.config.threads * form.row.config.cluster + share.position) * 2;
        const Draw drawn = sampler.draw(floor.get(), random.uniform(first), random.uniform(first + 1));
        token = drawn.token;
        if_((top_p >= 1) | (drawn.logit == sampler.row_max), [] { break_(); });
        nucleus_weight = select(round == 0, top_p * drawn.total_weight, nucleus_weight);
        if_(share.reduce(sampler.weight_over(drawn.logit), fold::sum) < nucleus_weight, [] { break_(); });
        floor = drawn.logit;
      });
    };
    if_(sampler.row_max > -HUGE_VALF,
        [&] { if_(temperature > 0, draw_token, [&] { token = sampler.first_greatest(); }); });

    // Every thread has read the offset.
    sync_cluster();
    tokens.store({share.row}, token.get().to(i64), {.when = share.position == 0});
    state.store({share.row, 1}, offset + 1, {.when = share.position == 0});
  });
}

}  // namespace heddle::kernels
