#include "heddle/blocks/softmax.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "heddle/dsl/threads.h"
#include "heddle/tile/elementwise.h"
#include "heddle/tile/tile_store.h"
#include "runtime/support.h"

namespace heddle {

namespace {

/// The columns of one MMA, which a quad of lanes spans.
constexpr int kQuadColumns = 8;
/// Up to here, an exponent's offset is rounded by less than 2^-13.
constexpr float kLargestFusedOffset = 4096;
/// A row's maximum is left as it is until a weight would pass 2 to this power, which even e4m3 holds.
constexpr float kLargestExponent = 8;

/// The layout of one value for each row of the scores.
Layout rows_of(const Layout& scores, SourceLine at) {
  if (!TileStore::takes(scores))
    detail::fail(CallSite(at).line(), "an online softmax needs its scores in an accumulator's layout, not {}", scores);
  return scores.without(1);
}

/// Folds each thread's columns into those of `total`, with no shuffle.
Fragment fold_columns(const Fragment& wide, Fragment total, const Fold& function) {
  for (int64_t part = 0; part < wide.shape()[1] / kQuadColumns; ++part)
    total = map(total, wide(all, chunk(part, kQuadColumns)), function);
  return total;
}

/// Whether any of this thread's bools holds.
Operand any_held(const Fragment& conditions) {
  Operand found = false;
  for (const Value& condition : conditions.values()) found = found | condition;
  return found;
}

void check_scores(const KeyMask& mask, const Fragment& scores, SourceLine at) {
  if (scores.shape().size() != 2 || scores.type() != f32)
    detail::fail(at, "a mask takes f32 scores [queries, keys], not {}", scores);
  if (mask.window && !mask.diagonal) detail::fail(at, "a mask's window ends on its diagonal, so it needs one");
}

/// Each row keeps its columns from `begin` up to `end`.
void keep_columns(Fragment& scores, const std::optional<Fragment>& begin, const std::optional<Fragment>& end) {
  // Counted from each thread's first column, the columns are constants, and take no registers.
  const Layout& layout = scores.layout();
  const Operand first = layout.thread_offset(thread_in_role())[1];
  std::vector<Value> offsets;
  offsets.reserve(layout.slots());
  for (int slot = 0; slot < layout.slots(); ++slot) offsets.push_back(constant(i32, layout.slot_offset(slot)[1]));
  const Fragment columns(layout, offsets);
  if (begin) scores = select(columns >= *begin - first, scores, -HUGE_VALF);
  if (end) scores = select(columns < *end - first, scores, -HUGE_VALF);
}

void mask_keys(const KeyMask& mask, Fragment& scores, const Fragment& queries, const Operand& first_key) {
  const Fragment left = full(queries.layout(), mask.keys - first_key);
  if (!mask.diagonal) return keep_columns(scores, {}, left);
  const Fragment end = queries + (*mask.diagonal + 1 - first_key);
  keep_columns(scores, mask.window ? std::optional(end - *mask.window) : std::nullopt, min(end, left));
}

}  // namespace

Value KeyMask::begin_for(const Operand& first_query) const {
  return window && diagonal ? max(first_query + *diagonal + 1 - *window, 0) : constant(i32, 0);
}

Value KeyMask::end_for(const Operand& query_end) const {
  return diagonal ? min(keys, query_end + *diagonal) : keys.value();
}

void KeyMask::apply(Fragment& scores, const Operand& first_query, const Operand& first_key, SourceLine at) const {
  const CallSite site(at);
  check_scores(*this, scores, site.line());
  const Value hides_last = end_for(first_query + 1) - first_key < scores.shape()[1];
  if_(window ? hides_last | (begin_for(first_query + (scores.shape()[0] - 1)) > first_key) : hides_last,
      [&] { mask_keys(*this, scores, coordinates(scores.layout().without(1), 0) + first_query, first_key); });
}

void KeyMask::apply(Fragment& scores, const Fragment& queries, const Operand& first_key, SourceLine at) const {
  const CallSite site(at);
  check_scores(*this, scores, site.line());
  const Fragment hides = map(queries, [&](const Operand& query) {
    return (end_for(query + 1) - first_key < scores.shape()[1]) | (begin_for(query) > first_key);
  });
  if_(any_lane(any_held(hides)), [&] { mask_keys(*this, scores, queries, first_key); });
}

void KeyMask::apply_transposed(Fragment& scores, const Operand& first_query, const Operand& first_key,
                               SourceLine at) const {
  const CallSite site(at);
  check_scores(*this, scores, site.line());
  const Value hides_last = end_for(first_query + 1) - first_key < scores.shape()[0];
  if_(window ? hides_last | (begin_for(first_query + (scores.shape()[1] - 1)) > first_key) : hides_last, [&] {
    const Fragment key = coordinates(scores.layout().without(1), 0) + first_key;
    const Fragment begin = diagonal ? key - (*diagonal + first_query) : full(key.layout(), 0);
    keep_columns(scores, select(key < keys, begin, INT32_MAX), window ? std::optional(begin + *window) : std::nullopt);
  });
}

// The maximum is finite from the start, so that a row of masked scores gives 0 and not NaN.
OnlineSoftmax::OnlineSoftmax(const Layout& scores, const Operand& scale, SourceLine at)
    : scale_(scale),
      row_max_(full(rows_of(scores, at), -FLT_MAX)),
      partial_sums_(full(scores.narrowed(1, kQuadColumns), 0.0F)),
      correction_(full(row_max_.layout(), 1.0F)) {}

void OnlineSoftmax::reset(SourceLine at) {
  const CallSite site(at);
  row_max_ = full(row_max_.layout(), -FLT_MAX);
  partial_sums_ = full(partial_sums_.layout(), 0.0F);
}

void OnlineSoftmax::raise_max(const Fragment& raised) {
  correction_ = approx::exp2((row_max_ - raised) * scale_);
  row_max_ = raised;
}

void OnlineSoftmax::update(Fragment& scores, SourceLine at) {
  const CallSite site(at);
  if (scores.type() != f32 || !TileStore::takes(scores.layout()) || scores.layout().without(1) != row_max_.layout())
    detail::fail(site.line(), "this softmax takes f32 scores whose rows are in {}, not {}", row_max_.layout(), scores);
  const Fragment own_max = fold_columns(scores, broadcast(row_max_, partial_sums_.layout()), fold::max);
  Fragment offset = row_max_ * -scale_;
  const auto is_large = [&] { return any_held(abs(offset) > kLargestFusedOffset); };
  correction_ = full(correction_.layout(), 1.0F);
  // After its first step a row seldom gets here, so most steps have no shuffle, and nothing to rescale.
  if_(any_lane(any_held(fma(own_max, scale_, offset) > kLargestExponent) | is_large()), [&] {
    raise_max(reduce(own_max, 1, fold::max));
    partial_sums_ *= correction_;
    offset = row_max_ * -scale_;
    // One fma gives each exponent, but carries the rounding error of the offset into all of them. Where that is too
    // large to ignore, the maximum is subtracted first, which is exact for the scores that matter.
    if_(any_lane(is_large()), [&] {
      scores -= row_max_;
      offset = full(offset.layout(), 0.0F);
    });
  });
  scores = approx::exp2(fma(scores, scale_, offset));
  partial_sums_ = fold_columns(scores, partial_sums_, fold::sum);
}

Fragment OnlineSoftmax::merge(const Fragment& row_max, const Fragment& row_sum, SourceLine at) {
  const CallSite site(at);
  raise_max(max(row_max_, row_max));
  Fragment factor = approx::exp2((row_max - row_max_) * scale_);
  partial_sums_ = partial_sums_ * correction_ + row_sum * factor * (1.0 / kQuadColumns);
  return factor;
}

void OnlineSoftmax::rescale(Fragment& output, SourceLine at) const { rescale(output, correction_, at); }

void OnlineSoftmax::rescale(Fragment& output, const Fragment& correction, SourceLine at) {
  const CallSite site(at);
  if_(any_lane(any_held(correction != 1)), [&] { output *= correction; });
}

Fragment OnlineSoftmax::row_sum(SourceLine at) const { return reduce(partial_sums_, 1, fold::sum, {}, at); }

Fragment OnlineSoftmax::log_sum_exp(const Fragment& row_sum, SourceLine at) const {
  const CallSite site(at);
  return fma(row_max_, scale_, approx::log2(row_sum)) * std::numbers::ln2;
}

Fragment OnlineSoftmax::normalized(const Fragment& output, const Fragment& row_sum, SourceLine at) {
  const CallSite site(at);
  return output * select(row_sum > 0, approx::reciprocal(row_sum), 0);
}

}  // namespace heddle
