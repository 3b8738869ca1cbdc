// The small kernels before and after the backward pass. A block takes a tile of queries.

#include <cmath>

#include "src/kernels/attention/backward/parameters.h"

namespace heddle::kernels {

namespace {

constexpr int kThreads = 256, kLanes = 8, kRowsAtOnce = kThreads / kLanes, kVector = 8;
constexpr float kNoWeights = -0x1p120;
constexpr TileKind kTile{kPaddedRows};

/// A row of a tile, and a run of its columns, that one thread takes.
struct Run {
  int pass;
  Value row, column;
};

std::vector<Run> runs_of(const WorkTile& tile, int dim) {
  std::vector<Run> runs;
  for (int pass = 0; pass < kPaddedRows / kRowsAtOnce; ++pass) {
    for (int column = 0; column < dim; column += kLanes * kVector) {
      runs.push_back({pass, tile.first_row + pass * kRowsAtOnce + thread_index() / kLanes,
                      thread_index() % kLanes * kVector + column});
    }
  }
  return runs;
}

std::vector<Value> terms_of(const Value& shift) {
  std::vector<Value> terms;
  for (Operand rest = shift; terms.size() < 3; rest = rest - terms.back().to(f32))
    terms.push_back(rest.value().to(bf16));
  while (terms.size() < kShiftTerms) terms.push_back(constant(bf16, 0));
  return terms;
}

View sums_of(const View& sums, const AttentionInputs& in, const WorkTile& tile) {
  return sums.unchecked()(tile.head, range((first_padded_row(in, tile.sequence) + tile.first_row) >> kSumRowBits,
                                           kPaddedRows >> kSumRowBits));
}

void over_tiles(const AttentionInputs& in, const std::function<void(const WorkTile&)>& body) {
  block(kThreads, {.per_sm = 2});
  grid_of_tiles(in, kTile);
  wait_for_previous_kernel();
  release_next_kernel();
  with_own_tile(in, kTile, body);
}

}  // namespace

Kernel record_backward_prepare(const Target& target, const AttentionForm& form, bool clears_sums) {
  return record("attention_backward_prepare", target, [&](Signature& sig) {
    const AttentionInputs in(sig, form);
    const View o = in.declare_like_queries(sig, "o", form.value_dim, Access::in);
    const View lse = in.declare_lse(sig, Access::in);
    const View d_o = in.declare_like_queries(sig, "d_o", form.value_dim, Access::in);
    const View shifts =
        sig.output("shifts", bf16, {in.heads, sig.dim("padded_rows"), 2 * kShiftTerms}, {.alignment = 16});
    const View tickets = sig.output("tickets", i32, {sig.dim("kernels")});
    const View sums = clears_sums ? declare_dq_sums(sig, in, Access::out) : View();
    const ScoreRule rule(sig, in);

    over_tiles(in, [&](const WorkTile& tile) {
      const Sequence& sequence = tile.sequence;
      const Value start = first_padded_row(in, sequence);
      std::vector<Var> deltas(kPaddedRows / kRowsAtOnce, Var(0.0F));
      for (const auto& [pass, row, column] : runs_of(tile, form.value_dim)) {
        const std::vector<Value> outputs = queries_of(o, sequence).load_run({row, tile.head, column}, kVector);
        const std::vector<Value> gradients = queries_of(d_o, sequence).load_run({row, tile.head, column}, kVector);
        for (int index = 0; index < kVector; ++index)
          deltas[pass] = fma(outputs[index].to(f32), gradients[index].to(f32), deltas[pass]);
      }
      for (const auto& [pass, row, column] : runs_of(tile, 1)) {
        const Value delta = reduce_lanes(deltas[pass], fold::sum, kLanes);
        const Value own_lse = lse_of(lse, sequence).load({row, tile.head}, {.fill = -HUGE_VALF});
        const Value sees_keys = (own_lse != -HUGE_VALF) & (sequence.keys > 0);
        // Two lanes of a row each write one shift. Minus infinity would give NaN where an MMA multiplies it by 0.
        const Value kind = thread_index() % kLanes;
        const Value shift =
            select(kind == kScoreShift,
                   select(sees_keys, max(-own_lse * approx::reciprocal(rule.scale()), kNoWeights), kNoWeights),
                   select(sees_keys, -delta, 0));
        shifts.store_run({tile.head, start + row, kind * kShiftTerms}, terms_of(shift));
      }
      if (clears_sums) fill(sums_of(sums, in, tile), 0);
    });
    tickets.store({thread_index()}, 0, {.when = block_index() == 0});
  });
}

Kernel record_backward_finish(const Target& target, const AttentionForm& form) {
  return record("attention_backward_finish", target, [&](Signature& sig) {
    const AttentionInputs in(sig, form);
    const View sums = declare_dq_sums(sig, in, Access::in);
    const View dq = in.declare_like_queries(sig, "dq", form.dim, Access::out);
    const ScoreRule rule(sig, in);

    over_tiles(in, [&](const WorkTile& tile) {
      // A thread takes what a quad of lanes held of a block: 8 columns of two rows that are 8 apart.
      const View own = sums_of(sums, in, tile)[warp_index()];
      std::vector<std::pair<Index, std::vector<Value>>> runs;
      const Value row = lane_index() / 4;
      for (int first_block = 0; first_block < form.width() / kSumColumns; first_block += 4) {
        const Value block = first_block + lane_index() % 4;
        const std::vector<Value> held = own.load_run({block, row * 2 * kSumColumns}, 2 * kSumColumns);
        for (int half = 0; half < 2; ++half) {
          runs.push_back(
              {{tile.first_row + (warp_index() << kSumRowBits) + row + 8 * half, tile.head, block * kSumColumns}, {}});
          for (int column = 0; column < kSumColumns; ++column)
            runs.back().second.push_back((held[column / 2 * 4 + 2 * half + column % 2] * rule.scale()).to(form.type));
        }
      }
      for (const auto& [first, rounded] : runs) queries_of(dq, tile.sequence).store_run(first, rounded);
    });
  });
}

}  // namespace heddle::kernels
