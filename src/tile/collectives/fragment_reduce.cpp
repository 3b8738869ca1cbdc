// Reductions of fragments: over each thread's slots, then over lanes, and then over what is left of the threads.

#include "heddle/tile/fragment.h"
#include "src/tile/collectives/partials.h"

namespace heddle {

using namespace detail;

namespace {

/// Folds the dimensions from `first` up to `end`.
std::vector<Fragment> reduce_dimensions(const std::vector<Fragment>& fragments, int first, int end, const Folder& fold,
                                        const ReduceOptions& options) {
  const Layout& layout = joint_layout(fragments, "reduce", fold.line());
  Layout reduced = layout;
  for (int dim = first; dim < end; ++dim) reduced = reduced.without(first);

  Partials totals(reduced.slots());
  for (int slot = 0; const Partial& element : slots_of(fragments, first, end)) {
    Shape offset = layout.slot_offset(slot++);
    offset.erase(offset.begin() + first, offset.begin() + end);
    Partial& total = totals[reduced.slot_at(offset)];
    total = fold(total, element);
  }

  Exchange exchange{.scratch = options.scratch, .call = "reduction"};
  for (const ThreadDigit& digit : weighted_digits(layout)) {
    if (digit.dim < first || digit.dim >= end) continue;
    (digit.in_warp ? exchange.alike : exchange.across).push_back(digit);
    for (int step = 1; digit.in_warp && step < digit.extent; step *= 2) {
      for (Partial& total : totals) total = fold(total, total.shuffled(step * digit.weight, Shuffle::butterfly));
    }
  }

  if (!exchange.across.empty()) {
    // Every thread folds the parts in one order, so all get the same bits.
    for (size_t slot = 0; const Partials& parts : all_gather(totals, layout, exchange, fold.line())) {
      Partial total;
      for (const Partial& part : parts) total = fold(total, part);
      totals[slot++] = total;
    }
  }
  return fragments_of(reduced, totals);
}

Values reduce_all(const std::vector<Fragment>& fragments, const Folder& fold, const ReduceOptions& options) {
  const int rank = fragments.empty() ? 0 : static_cast<int>(fragments[0].shape().size());
  Values totals;
  for (const Fragment& total : reduce_dimensions(fragments, 0, rank, fold, options))
    totals.push_back(total.values()[0]);
  return totals;
}

}  // namespace

Fragment reduce(const Fragment& fragment, int dim, const Fold& function, const ReduceOptions& options, SourceLine at) {
  const CallSite site(at);
  return reduce_dimensions({fragment}, dim, dim + 1, Folder(function, site), options)[0];
}

Value reduce(const Fragment& fragment, const Fold& function, const ReduceOptions& options, SourceLine at) {
  const CallSite site(at);
  return reduce_all({fragment}, Folder(function, site), options)[0];
}

std::vector<Fragment> reduce(const std::vector<Fragment>& fragments, int dim, const JointFold& function,
                             const ReduceOptions& options, SourceLine at) {
  const CallSite site(at);
  return reduce_dimensions(fragments, dim, dim + 1, Folder(function, site), options);
}

Values reduce(const std::vector<Fragment>& fragments, const JointFold& function, const ReduceOptions& options,
              SourceLine at) {
  const CallSite site(at);
  return reduce_all(fragments, Folder(function, site), options);
}

}  // namespace heddle
