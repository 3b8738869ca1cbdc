// The second kernel of a split-K through global memory: it adds the parts' sums in their order, which are still in L2,
// and takes the totals through all that is fused in.

#include "src/kernels/gemm/fusion.h"

namespace heddle::kernels {

Kernel record_join(const GemmForm& form, const GemmEpilogue& custom, const Target& target) {
  return record("gemm_join", target, [&](Signature& sig) {
    constexpr int kRows = 8, kColumns = 128, kThreads = 128;
    const GemmExtents extents(sig, form);
    const Value splits = sig.dim("splits");
    const Index shape{extents.batch, splits, extents.m, extents.n};
    const TensorOptions layout{.alignment = form.has_aligned_extras ? 16 : 0};
    std::vector<View> parts{sig.input("parts", form.sum_type(), shape, layout)};
    if (form.gated()) parts.push_back(sig.input("parts_up", form.sum_type(), shape, layout));
    const View c = sig.output("c", form.output, {extents.batch, extents.m, extents.n}, options_for(form.c));
    const Fusion fusion(sig, form, custom, extents, false);
    const Value down = from_host(ceil_div(extents.m, kRows));
    const Value across = from_host(ceil_div(extents.n, kColumns));
    block(kThreads);
    grid(down.to(i64) * across * extents.batch);
    const Tile tile{chunk(block_index() / across % down, kRows), chunk(block_index() % across, kColumns),
                    block_index() / across / down};
    wait_for_previous_kernel();
    release_next_kernel();

    constexpr int kInFlight = 4;
    const Layout strided = Layout::strided({kRows, kColumns}, 4, kThreads);
    std::vector<Fragment> totals(parts.size(), full(strided, constant(form.sum_type(), 0)));
    for_(0, splits, kInFlight, [&](const Value& first) {
      for (size_t half = 0; half < parts.size(); ++half) {
        // Parts past the last read as zeros.
        std::vector<Fragment> loaded;
        loaded.reserve(kInFlight);
        for (int next = 0; next < kInFlight; ++next)
          loaded.push_back(load(parts[half](tile.layer, first + next, tile.rows, tile.cols), strided));
        for (const Fragment& part : loaded) totals[half] += part;
      }
    });
    store(fusion.apply(concatenate(totals, 1), tile), c(tile.layer, tile.rows, tile.cols));
  });
}

}  // namespace heddle::kernels
