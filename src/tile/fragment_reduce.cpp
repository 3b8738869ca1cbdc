#include <bit>
#include <utility>

#include "heddle/dsl/shared.h"
#include "heddle/dsl/threads.h"
#include "heddle/tile/fragment.h"
#include "runtime/support.h"

namespace heddle {

namespace {

using Digit = Layout::Digit;

/// Folds the dimensions from `first` up to `end` of one fragment, in three steps.
class Reduction {
 public:
  Reduction(const Fragment& fragment, int first, int end, const Fold& function, const CallSite& site)
      : layout_(fragment.layout()), reduced_(layout_), first_(first), end_(end), function_(function), site_(site) {
    if (layout_.is_splat() && element_count(layout_.shape()) != 1)
      detail::fail(site.line(), "cannot reduce {}; broadcast it to a layout first", fragment);
    for (int dim = first; dim < end; ++dim) reduced_ = reduced_.without(first);
    totals_.resize(reduced_.slots());
    fold_slots(fragment.values());
    fold_lanes();
  }

  Fragment finish(const std::optional<View>& scratch) {
    if (parts_ > 1) fold_through_memory(scratch);
    std::vector<Value> results;
    for (const std::optional<Operand>& total : totals_) results.push_back(total->value());
    return {reduced_, results};
  }

 private:
  void fold(std::optional<Operand>& total, const Value& next) const {
    site_.call_back([&] { total = Operand(total ? function_(*total, {next, site_.line()}) : next, site_.line()); });
  }

  bool is_folded(const Digit& digit) const { return digit.dim >= first_ && digit.dim < end_; }

  void fold_slots(const std::vector<Value>& values) {
    for (int slot = 0; slot < layout_.slots(); ++slot) {
      Shape offset = layout_.slot_offset(slot);
      offset.erase(offset.begin() + first_, offset.begin() + end_);
      fold(totals_[reduced_.slot_at(offset)], values[slot]);
    }
  }

  /// Shuffles over each bit of the lane that belongs to a folded digit, and notes the digits that remain.
  void fold_lanes() {
    int weight = 1;
    for (const Digit& digit : layout_.thread_digits()) {
      int step = std::exchange(weight, weight * digit.extent);
      if (digit.dim == Digit::kCopies) alike_.emplace_back(step, digit.extent);
      if (!is_folded(digit)) continue;
      const int lowest = step;
      for (; std::has_single_bit(static_cast<unsigned>(step)) && step < kWarpThreads && weight % (2 * step) == 0;
           step *= 2) {
        for (std::optional<Operand>& total : totals_) fold(total, shuffle(*total, step, Shuffle::butterfly));
      }
      alike_.emplace_back(lowest, step / lowest);
      apart_.emplace_back(step, weight / step);
      parts_ *= weight / step;
    }
  }

  /// Every thread folds the parts in one order, so all get the same bits.
  void fold_through_memory(const std::optional<View>& scratch) {
    const int threads = layout_.threads();
    if (role_threads() % threads != 0) {
      detail::fail(site_.line(), "{} spans {} threads, but there are {} here; the role must be whole groups of them",
                   layout_, threads, role_threads());
    }
    const int groups = role_threads() / threads;
    const Value thread = thread_in_role();
    const Value group = groups == 1 ? constant(i32, 0) : thread / threads;
    Operand part = 0;
    for (const auto& [weight, extent] : apart_) part = part * extent + thread / weight % extent;
    Operand writes = true;
    for (const auto& [weight, extent] : alike_) writes = writes & (thread / weight % extent == 0);

    const int64_t results = element_count(reduced_.shape());
    const DType type = totals_[0]->type();
    const View parts = scratch ? *scratch : shared("partial results", type, {groups, parts_ * results})[group];
    if (parts.space != Space::shared || parts.type != type || parts.rank() != 1 ||
        parts.shape()[0] < parts_ * results) {
      detail::fail(site_.line(), "this reduction of {} needs a scratch of at least shared {}[{}], but got {}", layout_,
                   type, parts_ * results, parts);
    }
    const Index origin = reduced_.thread_offset(thread);
    const auto index_of = [&](Operand position, int slot) {
      for (size_t dim = 0; dim < origin.size(); ++dim)
        position = position * reduced_.shape()[dim] + origin[dim] + reduced_.slot_offset(slot)[dim];
      return Index{position};
    };
    const Body sync = group_sync(group, groups);
    for (int slot = 0; slot < reduced_.slots(); ++slot)
      parts.store(index_of(part, slot), *totals_[slot], {.when = writes});
    sync();
    for (int slot = 0; slot < reduced_.slots(); ++slot) {
      totals_[slot].reset();
      for (int which = 0; which < parts_; ++which) fold(totals_[slot], parts.load(index_of(which, slot)));
    }
    // The next pass of a loop, or the next user of the scratch, may now overwrite it.
    sync();
  }

  Body group_sync(const Value& group, int groups) const {
    const int threads = layout_.threads();
    if (groups == 1 || threads % kWarpThreads != 0) return [] { sync_role(); };
    if (threads == kWarpgroupThreads) return [] { sync_warpgroup(); };
    return [group, barriers = NamedBarrier("a reduction", threads, groups)] { barriers.sync(group); };
  }

  const Layout& layout_;
  Layout reduced_;
  int first_, end_;
  const Fold& function_;
  const CallSite& site_;
  std::vector<std::optional<Operand>> totals_;
  /// Digits of the thread, as weight and extent: those along which totals are equal, and those still to fold.
  std::vector<std::pair<int, int>> alike_, apart_;
  int parts_ = 1;
};

}  // namespace

Fragment reduce(const Fragment& fragment, int dim, const Fold& function, const ReduceOptions& options, SourceLine at) {
  const CallSite site(at);
  return Reduction(fragment, dim, dim + 1, function, site).finish(options.scratch);
}

Value reduce(const Fragment& fragment, const Fold& function, const ReduceOptions& options, SourceLine at) {
  const CallSite site(at);
  return Reduction(fragment, 0, static_cast<int>(fragment.shape().size()), function, site)
      .finish(options.scratch)
      .values()[0];
}

}  // namespace heddle
