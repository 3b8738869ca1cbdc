// Joins the pieces of the sequences that decoding cut, in a fixed order. A warp takes some columns of one row.

#include <cfloat>

#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kColumnsEach = 4, kWarps = 4;

/// The other lanes of a warp take other pieces.
int lanes_across(const DecodeForm& form) { return form.has_many_pieces ? 4 : kWarpThreads; }
int items_across(const DecodeForm& form) {
  return (form.attention.value_dim - 1) / (lanes_across(form) * kColumnsEach) + 1;
}

/// A row's maximum, its sum of weights, and some of its sums of values.
class RowState {
 public:
  explicit RowState(const Operand& exponent_scale) : exponent_scale_(exponent_scale) {}

  /// Each of `others` is a maximum and then the sums.
  void merge(const std::vector<std::vector<Value>>& others) {
    const Value before = maximum.get();
    for (const std::vector<Value>& other : others) maximum = max(maximum, other[0]);
    const auto factor_of = [&](const Value& own_maximum) {
      return approx::exp2((own_maximum - maximum) * exponent_scale_);
    };
    for (Var& sum : sums) sum *= factor_of(before);
    for (const std::vector<Value>& other : others) {
      for (size_t index = 0; index < sums.size(); ++index)
        sums[index] = fma(other[1 + index], factor_of(other[0]), sums[index]);
    }
  }

  void merge_lanes(int distance) {
    std::vector<Value> other{shuffle(maximum, distance, Shuffle::butterfly)};
    for (const Var& sum : sums) other.push_back(shuffle(sum, distance, Shuffle::butterfly));
    merge({other});
  }

  Var maximum{-FLT_MAX};
  std::vector<Var> sums{1 + kColumnsEach, Var(0.0F)};

 private:
  const Operand exponent_scale_;
};

}  // namespace

Value DecodeParameters::join_items() const { return in.kv_heads * packed_rows() * items_across(form); }

void DecodeParameters::join(const Value& entry, const Operand& warp, const Operand& warps) const {
  const int across = lanes_across(form);
  const int down = kWarpThreads / across;
  // A lane has the loads of so many pieces in flight.
  const int at_once = form.has_many_pieces ? 17 : 4;
  const Value pieces = partials_.cuts.load({entry, 0});
  const auto join_item = [&](const Value& item) {
    const Value first_part = partials_.cuts.load({entry, 1});
    const Sequence sequence = from_fields(in, [&](int field) { return partials_.cuts.load({entry, 2 + field}); });
    const Value flat_row = quotient(item, items_across(form));
    const Value column = ((item - flat_row * items_across(form)) * across + lane_index() % across) * kColumnsEach;
    const Value kv_head = quotient(flat_row, packed_rows());
    const Value row = flat_row - kv_head * packed_rows();

    RowState state(rule.exponent_scale());
    for_(lane_index() / across, pieces, down * at_once, [&](const Value& first) {
      std::vector<std::vector<Value>> loaded;
      for (int index = 0; index < at_once; ++index) {
        const Value piece = first + index * down;
        const Value place = 2 * (first_part + piece) + (piece == 0).to(i32);
        const AccessOptions if_there{.when = piece < pieces};
        const std::vector<Value> statistics = partials_.statistics.load_run({place, kv_head, row, 0}, 2, if_there);
        loaded.push_back({select(piece < pieces, statistics[0], -FLT_MAX), statistics[1]});
        std::ranges::copy(partials_.sums.load_run({place, kv_head, row, column}, kColumnsEach, if_there),
                          std::back_inserter(loaded.back()));
      }
      state.merge(loaded);
    });
    for (int distance = across; distance < kWarpThreads; distance *= 2) state.merge_lanes(distance);

    const Index at = unpack(kv_head, row);
    const RowResult result = rule.finish_rows(full(Shape{1}, state.maximum), full(Shape{1}, state.sums[0]), at[1]);
    std::vector<Value> output;
    for (int index = 1; index <= kColumnsEach; ++index)
      output.push_back((state.sums[index] * result.factor.values()[0]).to(o.type));
    const Value writes = lane_index() < across;
    queries_of(o, sequence).store_run({at[0], at[1], column}, output, {.when = writes});
    if (form.attention.with_lse)
      lse_of(lse, sequence).store(at, result.lse.values()[0], {.when = writes & (column == 0)});
  };
  for_(warp, select(pieces > 1, from_host(join_items()), 0), warps, join_item);
}

Kernel record_decode_join(const Target& target, const DecodeForm& form) {
  return record("attention_join", target, [&](Signature& sig) {
    const DecodeParameters decode(sig, form, Access::in);
    block(kWarps * kWarpThreads);
    // Most entries may name no sequence, so there are no more blocks than run at once.
    grid(decode.entries(),
         min(ceil_div(decode.join_items(), kWarps), max(max_clusters() / max(decode.entries(), 1), 1)));
    release_next_kernel();
    wait_for_previous_kernel();
    decode.join(block_index(), block_index(1) * kWarps + warp_index(), grid_size(1) * kWarps);
  });
}

}  // namespace heddle::kernels
