#include "src/tile/collectives/partials.h"

#include <algorithm>

#include "runtime/support.h"
#include "src/tile/collectives/folds.h"
#include "src/tile/collectives/workspace.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle::detail {

namespace {

bool has(const std::vector<ThreadDigit>& digits, const ThreadDigit& digit) {
  return std::ranges::count(digits, digit.weight, &ThreadDigit::weight) > 0;
}

/// Numbers the threads that have results of their own.
struct ExchangeRanks {
  ExchangeRanks(const Layout& layout, const Exchange& exchange) {
    for (const ThreadDigit& digit : weighted_digits(layout)) {
      if (digit.dim == Digit::kCopies || has(exchange.alike, digit)) {
        writes = writes & (digit.own() == 0);
        continue;
      }
      const Value step = digit.own() * count;
      own = own + step;
      if (has(exchange.across, digit)) {
        std::vector<int> more;
        for (int position = 0; position < digit.extent; ++position) {
          for (const int partner : partners) more.push_back(partner + position * count);
        }
        partners = more;
      } else {
        first_partner = first_partner + step;
      }
      count *= digit.extent;
    }
  }

  int count = 1;
  Operand own = 0, first_partner = 0, writes = true;
  /// The ranks of those that this thread exchanges with, from the first of them.
  std::vector<int> partners{0};
};

}  // namespace

Partial Partial::only_if(const Operand& condition) const { return {get(), present & condition}; }

Partial Partial::shuffled(const Operand& lane, Shuffle mode) const {
  if (present.constant() == 0) return *this;
  Values moved;
  for (const Operand& value : values) moved.push_back(shuffle(value, lane, mode));
  return {moved, present.constant() ? present : Operand(shuffle(present, lane, mode))};
}

Folder::Folder(JointFold function, const CallSite& site) : function_(std::move(function)), site_(site) {
  check_fold(function_, line());
}

Folder::Folder(const Fold& function, const CallSite& site) : Folder(as_joint(function, site.line()), site) {}

Partial Folder::operator()(const Partial& first, const Partial& second) const {
  if (first.present.constant() == 0) return second;
  if (second.present.constant() == 0) return first;
  const Values a = first.get();
  const Values b = second.get();
  std::optional<Values> folded;
  site_.call_back([&] { folded.emplace(function_(a, b)); });
  check_folded(*folded, a, line());
  if (first.present.constant() && second.present.constant()) return {*folded, true};
  Values chosen;
  for (size_t index = 0; index < a.size(); ++index)
    chosen.push_back(select(first.present, select(second.present, (*folded)[index], a[index]), b[index]));
  return {chosen, first.present | second.present};
}

const Layout& joint_layout(const std::vector<Fragment>& fragments, const char* verb, SourceLine at) {
  if (fragments.empty()) fail(at, "cannot {} an empty list of fragments", verb);
  const Layout& layout = fragments[0].layout();
  for (const Fragment& other : fragments) {
    if (other.layout() != layout) {
      fail(at, "cannot {} {} together with {}: the layouts must match{}", verb, other, fragments[0],
           conversion_advice(other.layout(), layout));
    }
  }
  check_spread(fragments[0], verb, at);
  return layout;
}

Partials slots_of(const std::vector<Fragment>& fragments, int first, int end) {
  Partials slots;
  for (const Operand& holds : holds_elements(fragments[0].layout(), first, end)) slots.emplace_back(Values{}, holds);
  for (const Fragment& fragment : fragments) {
    for (size_t slot = 0; const Value& value : fragment.values()) slots[slot++].values.emplace_back(value);
  }
  return slots;
}

std::vector<Fragment> fragments_of(const Layout& layout, const Partials& slots) {
  std::vector<Fragment> fragments;
  fragments.reserve(slots[0].values.size());
  for (size_t which = 0; which < slots[0].values.size(); ++which) {
    Values values;
    for (const Partial& slot : slots) values.push_back(slot.values[which].value());
    fragments.emplace_back(layout, values);
  }
  return fragments;
}

std::vector<Partials> all_gather(const Partials& own, const Layout& layout, const Exchange& exchange, SourceLine at) {
  const Workspace workspace(layout, exchange.scratch, exchange.call, at);
  const ExchangeRanks ranks(layout, exchange);
  const int64_t count = std::ssize(own) * ranks.count;
  std::vector<Workspace::Array> wanted;
  for (const Operand& value : own[0].values) wanted.push_back({stored_type(value.type()), count});
  if (!std::ranges::all_of(own, [](const Partial& each) { return each.present.constant().has_value(); }))
    wanted.push_back({boolean, count});
  const std::vector<View> arrays = workspace.arrays(wanted);

  for (int item = 0; item < std::ssize(own); ++item) {
    const Index place{ranks.own + item * ranks.count};
    for (size_t which = 0; const Value& value : own[item].get())
      arrays[which++].store(place, to_stored(value), {.when = ranks.writes});
    if (!own[item].present.constant()) arrays.back().store(place, own[item].present, {.when = ranks.writes});
  }
  workspace.sync();
  std::vector<Partials> gathered(own.size());
  for (int item = 0; item < std::ssize(own); ++item) {
    for (const int partner : ranks.partners) {
      const Index place{ranks.first_partner + (item * ranks.count + partner)};
      Values values;
      for (const Operand& like : own[item].values)
        values.push_back(from_stored(arrays[values.size()].load(place), like.type()));
      const Operand& present = own[item].present;
      gathered[item].emplace_back(values, present.constant() ? present : Operand(arrays.back().load(place)));
    }
  }
  workspace.sync();
  return gathered;
}

}  // namespace heddle::detail
