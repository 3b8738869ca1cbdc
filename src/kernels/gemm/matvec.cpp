// The matrix-vector form (GEMV), for a few rows of a. Its time is that of reading b once, so it has no pipeline to set
// up: many small blocks load b straight from global memory into the registers of mma.sync, 16 bytes for each lane. That
// hands the lanes other positions of K than the MMA expects, which does no harm, since a is loaded in the same way.

#include "src/kernels/gemm/fusion.h"

namespace heddle::kernels {

namespace {

/// A warp has this much of K in flight.
constexpr int kDepth = 128;

/// A matrix [rows, kDepth] for the MMA's layout `wanted`. Of each 32 positions, a lane gets 8 adjacent ones.
Fragment load_permuted(const View& matrix, const Layout& wanted) {
  const auto row_sets = static_cast<int>(matrix.shape()[0] / 8);
  const Layout wide(matrix.shape(), {{4, 1, 8}, {8, 0, 1}}, {{8, 1, 1}, {kDepth / 32, 1, 32}, {row_sets, 0, 8}});
  const std::vector<Value> loaded = load(matrix, wide).values();
  std::vector<Value> values;
  for (int slot = 0; slot < wanted.slots(); ++slot) {
    const Shape at = wanted.slot_offset(slot);
    values.push_back(loaded[wide.slot_at({at[0], at[1] / 32 * 32 + at[1] % 32 / 8 * 2 + at[1] % 2})]);
  }
  return {wanted, values};
}

}  // namespace

Kernel record_matvec(const GemmForm& form, const GemmEpilogue& custom, const Target& target) {
  return record("gemm_matvec", target, [&](Signature& sig) {
    const GemmExtents extents(sig, form);
    const GemmOperandViews views(sig, form, extents);
    const Fusion fusion(sig, form, custom, extents, false);
    const int columns = form.config.tile_m, rows = form.config.tile_n, warps = form.config.splits;
    const std::vector<View> weights = views.b_up ? std::vector{views.b, *views.b_up} : std::vector{views.b};
    const Value down = from_host(ceil_div(extents.m, rows));
    const Value across = from_host(ceil_div(extents.n, columns));
    block(warps * kWarpThreads);
    grid(down.to(i64) * across * extents.batch);
    const Tile tile{chunk(block_index() % down, rows), chunk(block_index() / down % across, columns),
                    block_index() / down / across};
    const Layout sum_layout = Layout::warp_accumulator(columns, rows);
    std::vector<Fragment> sums(weights.size(), full(sum_layout, 0.0F));
    wait_for_previous_kernel();
    release_next_kernel();

    for_(warp_index(), ceil_div(views.a.size(2), kDepth), warps, [&](const Value& step) {
      const Slice depth = chunk(step, kDepth);
      std::vector<Fragment> of_b;
      of_b.reserve(weights.size());
      for (const View& b : weights)
        of_b.push_back(
            load_permuted(b(tile.layer, tile.cols, depth), Layout::warp_left_operand(form.input, columns, kDepth)));
      const Fragment of_a =
          load_permuted(views.a(tile.layer, tile.rows, depth), Layout::warp_right_operand(kDepth, rows).transposed());
      for (size_t half = 0; half < sums.size(); ++half) mma(sums[half], of_b[half], of_a.transposed());
    });

    const View parts = shared("parts", f32, {warps, std::ssize(weights), columns, rows});
    for (int half = 0; half < std::ssize(sums); ++half) store(sums[half], parts(warp_index(), half));
    sync_block();
    if_(warp_index() == 0, [&] {
      std::vector<Fragment> totals;
      for (int half = 0; half < std::ssize(sums); ++half) {
        for (int warp = 1; warp < warps; ++warp) sums[half] += load(parts(warp, half), sum_layout);
        totals.push_back(sums[half].transposed());
      }
      store(fusion.apply(concatenate(totals, 1), tile), views.c(tile.layer, tile.rows, tile.cols));
    });
  });
}

}  // namespace heddle::kernels
