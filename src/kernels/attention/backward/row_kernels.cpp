// The small kernels before and after the backward pass. A block takes a tile of queries, and 8 lanes each row.

#include <cmath>

#include "src/kernels/attention/backward/parameters.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kThreads = 256, kLanes = 8, kRowsAtOnce = kThreads / kLanes, kVector = 8;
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

void over_tiles(const AttentionInputs& in, const std::function<void(const WorkTile&)>& body) {
  block(kThreads, {.per_sm = 3});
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
    const Value padded_rows = sig.dim("padded_rows");
    const View statistics = sig.output("statistics", f32, {in.heads, 2, padded_rows});
    const View tickets = sig.output("tickets", i32, {sig.dim("kernels")});
    const View sums = clears_sums ? sig.output("dq_sums", f32, {in.heads, padded_rows, form.dim}, {.alignment = 16}) : View();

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
        const AccessOptions by_one_lane{.when = column == 0};
        statistics.store({tile.head, kLsePlane, start + row}, select(sees_keys, own_lse * -kLog2E, -HUGE_VALF), by_one_lane);
        statistics.store({tile.head, kDeltaPlane, start + row}, select(sees_keys, -delta, 0), by_one_lane);
      }
      if (clears_sums) fill(sums(tile.head, range(start + tile.first_row, kPaddedRows)), 0);
    });
    tickets.store({thread_index()}, 0, {.when = block_index() == 0});
  });
}

Kernel record_backward_finish(const Target& target, const AttentionForm& form) {
  return record("attention_backward_finish", target, [&](Signature& sig) {
    const AttentionInputs in(sig, form);
    const View sums = sig.input("dq_sums", f32, {in.heads, sig.dim("padded_rows"), form.dim}, {.alignment = 16});
    const View dq = in.declare_like_queries(sig, "dq", form.dim, Access::out);
    const ScoreRule rule(sig, in);

    over_tiles(in, [&](const WorkTile& tile) {
      const std::vector<Run> runs = runs_of(tile, form.dim);
      std::vector<std::vector<Value>> rounded(runs.size());
      for (size_t index = 0; index < runs.size(); ++index) {
        const Index first{tile.head, first_padded_row(in, tile.sequence) + runs[index].row, runs[index].column};
        for (const Value& sum : sums.load_run(first, kVector)) rounded[index].push_back((sum * rule.scale()).to(form.type));
      }
      for (size_t index = 0; index < runs.size(); ++index)
        queries_of(dq, tile.sequence).store_run({runs[index].row, tile.head, runs[index].column}, rounded[index]);
    });
  });
}

}  // namespace heddle::kernels
