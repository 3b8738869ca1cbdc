#include "src/kernels/attention/scores.h"

#include <cfloat>
#include <cmath>

#include "src/kernels/support.h"

namespace heddle::kernels {

Value Position::batch() const {
  used_batch = true;
  return sequence_.index.value();
}

Value Position::head() const {
  used_head = true;
  return head_;
}

const View& Position::input(const std::string& name, SourceLine at) const {
  const auto found = in_.variant_inputs.find(name);
  if (found == in_.variant_inputs.end())
    throw Error(at, "the attention variant has no input '" + name + "'; list it in its `inputs`");
  return found->second;
}

Value Position::is_seen() const {
  const AttentionForm& form = in_.form;
  Operand is_seen = true;
  if (form.has_mask) is_seen = is_seen & element_of(in_.mask);
  if (form.has_block_mask) {
    is_seen = is_seen &
              in_.block_mask.load({sequence_.index, head_, quotient(query_, kMaskBlock), quotient(key_, kMaskBlock)});
  }
  if (form.variant && form.variant->mask)
    is_seen = is_seen & Operand(form.variant->mask(*this)).as(boolean, "what an attention variant's mask returns");
  return is_seen.value();
}

ScoreRule::ScoreRule(Signature& sig, const AttentionInputs& in)
    : in_(in),
      form_(in.form),
      scale_log2_(form_.scale_log2 ? constant(f32, *form_.scale_log2) : sig.scalar("scale_log2", f32)),
      value_scale_(constant(f32, 1)) {
  if (form_.cache_type == form_.type) return;
  scale_log2_ = scale_log2_ * sig.scalar("k_scale", f32);
  value_scale_ = sig.scalar("v_scale", f32);
}

Value ScoreRule::scale() const { return scale_log2_ * kLn2; }

Value ScoreRule::exponent_scale() const {
  if (form_.has_own_scores()) return constant(f32, kLog2E);
  return form_.softcap > 0 ? constant(f32, form_.softcap * kLog2E) : scale_log2_.value();
}

Fragment ScoreRule::map_positions(const Fragment& scores, const ScoreTile& tile,
                                  const std::function<Value(const Value&, const Position&)>& change) const {
  const Fragment rows = coordinates(scores.layout(), tile.is_transposed ? 1 : 0) + tile.first_query;
  const Fragment keys = coordinates(scores.layout(), tile.is_transposed ? 0 : 1) + tile.first_key;
  return map(scores, rows, keys, [&](const Operand& score, const Operand& row, const Operand& key) {
    const Value query = !tile.is_packed ? row.value() : quotient(row, in_.group());
    const Value head = !tile.is_packed ? tile.head.value() : tile.head + (row - query * in_.group());
    return change(score.value(), Position(in_, tile.sequence, head, query, key.value()));
  });
}

Fragment ScoreRule::load_bias(const Fragment& scores, const ScoreTile& tile) const {
  if (tile.is_packed || tile.is_transposed)
    return map_positions(scores, tile,
                         [&](const Value&, const Position& at) { return at.element_of(in_.bias).to(f32); });
  const View part = in_.bias(tile.sequence.index, tile.head, range(tile.first_query, scores.shape()[0]),
                             range(tile.first_key, scores.shape()[1]));
  return load(part, scores.layout()).to(f32);
}

// The hardware's tanh is as exact as bf16 needs, but not f16.
Fragment ScoreRule::capped(const Fragment& scores) const {
  if (form_.type == bf16) return approx::tanh(scores * (scale_log2_ * (kLn2 / form_.softcap)));
  return fma(approx::reciprocal(approx::exp2(scores * (scale_log2_ * (2 / form_.softcap))) + 1), -2, 1);
}

std::optional<Fragment> ScoreRule::apply(Fragment& scores, const ScoreTile& tile) const {
  std::optional<Fragment> slopes;
  if (form_.softcap > 0) {
    scores = capped(scores);
    slopes.emplace(1 - scores * scores);
  }
  if (form_.has_own_scores()) {
    const Value factor = form_.softcap > 0 ? constant(f32, form_.softcap) : scale();
    scores = form_.bias ? fma(scores, factor, load_bias(scores, tile)) : scores * factor;
  }
  if (form_.variant && form_.variant->score) {
    scores = map_positions(scores, tile, [&](const Value& score, const Position& at) {
      return Operand(form_.variant->score(score, at)).as(f32, "what an attention variant's score returns");
    });
  }
  if (form_.has_own_mask()) {
    if_(!tile.is_unmasked, [&] {
      scores = map_positions(
          scores, tile, [](const Value& score, const Position& at) { return select(at.is_seen(), score, -HUGE_VALF); });
    });
  }
  const KeyMask edges = in_.mask_of(tile.sequence);
  if (tile.is_transposed) {
    edges.apply_transposed(scores, tile.first_query, tile.first_key);
  } else if (tile.is_packed) {
    const Fragment rows = coordinates(scores.layout().without(1), 0) + tile.first_query;
    edges.apply(scores, map(rows, [&](const Operand& row) { return quotient(row, in_.group()); }), tile.first_key);
  } else {
    edges.apply(scores, tile.first_query, tile.first_key);
  }
  return slopes;
}

RowResult ScoreRule::finish_rows(const Fragment& row_max, const Fragment& row_sum, const Elements& heads) const {
  Fragment top = row_max * exponent_scale();
  Fragment sum = row_sum;
  Fragment share = full(sum.layout(), value_scale_);
  if (form_.sinks) {
    const Fragment sink = map(broadcast(heads, sum.layout()),
                              [&](const Operand& head) { return in_.sinks.load({head}).to(f32) * kLog2E; });
    const Fragment raised = max(max(top, sink), -FLT_MAX);
    const Fragment correction = approx::exp2(top - raised);
    sum = fma(sum, correction, approx::exp2(sink - raised));
    share *= correction;
    top = raised;
  }
  return {select(sum > 0, share * approx::reciprocal(sum), 0), (top + approx::log2(sum)) * kLn2};
}

}  // namespace heddle::kernels
