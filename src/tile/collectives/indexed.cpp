#include "heddle/tile/indexed.h"

#include <algorithm>
#include <map>
#include <utility>

#include "heddle/dsl/library.h"
#include "runtime/support.h"
#include "src/tile/collectives/workspace.h"
#include "src/tile/fragments/broadcasting.h"
#include "src/tile/fragments/places.h"
#include "src/tile/layouts/digits.h"

namespace heddle {

using namespace detail;

namespace {

/// Beyond so many slots in a line, shared memory is cheaper than a shuffle and a select for each.
constexpr int kMostSlotsToSelect = 8;

void check_integers(const Fragment& fragment, const char* what, SourceLine at) {
  if (!fragment.type().is_integer() || fragment.type().bits() < 8)
    fail(at, "{} must be integers of 8 bits or more, but got {}; convert it with .to(i32)", what, fragment);
}

/// An integer as a signed one that holds it, or at least stays outside every range.
Value as_position(const Operand& integer) {
  return integer.value().to(integer.type().bits() < 32 || integer.type() == i32 ? i32 : i64);
}

/// Where each slot of a layout lies in a view.
class Positions {
 public:
  /// `others` are further operands that the layout must suit.
  Positions(const View& view, const Indices& indices, Indices others, SourceLine at)
      : layout_(layout_of(view, indices, std::move(others), at)), indices_(layout_.slots()) {
    for (const Elements& along : indices) {
      if (along.fragment()) check_integers(*along.fragment(), "indices", at);
      for (size_t slot = 0; const Operand& position : along.spread_over(layout_))
        indices_[slot++].emplace_back(along.fragment() ? as_position(position) : position);
    }
    inside_ = holds_elements(layout_);
    for (int slot = 0; !view.clips && slot < layout_.slots(); ++slot)
      inside_[slot] = inside_[slot] & view.contains(indices_[slot]);
  }

  const Layout& layout() const { return layout_; }
  const Index& index(int slot) const { return indices_[slot]; }
  AccessOptions options(int slot, const AccessOptions& given) const { return only_where(inside_[slot], given); }

 private:
  static Layout layout_of(const View& view, const Indices& indices, Indices operands, SourceLine at) {
    if (std::ssize(indices) != view.rank() || indices.empty())
      fail(at, "{} takes an index for each of its {} dimensions, but got {}", view, view.rank(), indices.size());
    operands.insert(operands.end(), indices.begin(), indices.end());
    check_spread(widest_fragment(operands), "index with", at);
    return common_layout(operands);
  }

  Layout layout_;
  std::vector<Index> indices_;
  std::vector<Operand> inside_;
};

void check_type(const Elements& from, const View& to, SourceLine at) {
  if (from.fragment() && from.fragment()->type() != to.type)
    fail(at, "cannot store {} in {}; convert it with .to({})", *from.fragment(), to, to.type);
}

void check_no_copies(const Layout& layout, SourceLine at) {
  if (std::ranges::count(layout.thread_digits(), Digit::kCopies, &Digit::dim) == 0) return;
  fail(at,
       "atomic_fetch cannot take {}: several threads hold each element, and only one would learn what it found; "
       "convert it with convert_layout(x, Layout::strided({{{}}}, 1, {}))",
       layout, detail::join(layout.shape()), layout.threads());
}

Fragment combine_into(Combine combine, const Fragment& from, const View& to, const AccessOptions& options,
                      SourceLine at) {
  const AccessOptions once = store_options(from, to, options, at);
  const Places places(to, from.layout());
  const Values values = from.values();
  Values found;
  for (int slot = 0; slot < std::ssize(values); ++slot)
    found.push_back(to.atomic(combine, places.index(slot), values[slot], places.options(slot, once)));
  return {from.layout(), found};
}

Fragment combine_at(Combine combine, const Elements& from, const View& to, const Positions& positions,
                    const AccessOptions& options, SourceLine at) {
  check_type(from, to, at);
  const AccessOptions once = by_first_holder(positions.layout(), to, options, at);
  Values found;
  for (int slot = 0; const Operand& value : from.spread_over(positions.layout())) {
    found.push_back(to.atomic(combine, positions.index(slot), value, positions.options(slot, once)));
    ++slot;
  }
  return {positions.layout(), found};
}

/// Whether each thread's own warp holds the lines that its indices pick from, in a few slots.
bool can_gather_in_warp(const Layout& source, int dim, const Layout& wanted) {
  const Layout lines = source.without(dim);
  return lines.thread_digits() == wanted.without(dim).thread_digits() &&
         (thread_span(source, dim) == 1 || source.slots() <= kMostSlotsToSelect * lines.slots()) &&
         std::ranges::all_of(weighted_digits(source),
                             [&](const ThreadDigit& digit) { return digit.dim != dim || digit.in_warp; });
}

Values gather_in_warp(const Fragment& fragment, int dim, const Layout& wanted, const Values& picks) {
  const Layout& layout = fragment.layout();
  // The slots of each line, with their offsets along it.
  std::map<Shape, std::map<int64_t, Value>> lines;
  for (int slot = 0; const Value& value : fragment.values()) {
    Shape offset = layout.slot_offset(slot++);
    const int64_t along = std::exchange(offset[dim], 0);
    lines[offset].emplace(along, value);
  }
  const std::vector<ThreadDigit> digits = weighted_digits(layout);
  const bool spans_lanes = thread_span(layout, dim) > 1;
  Values results;
  for (const Value& pick : picks) {
    Shape offset = wanted.slot_offset(static_cast<int>(results.size()));
    offset[dim] = 0;
    if (!is_inside(offset, wanted.shape())) {
      results.push_back(results[0]);
      continue;
    }
    Operand lane = lane_index();
    Operand in_slots = pick;
    for (const ThreadDigit& digit : digits) {
      if (digit.dim != dim) continue;
      const Value steps = pick / digit.stride & (digit.extent - 1);
      lane = lane + (steps - digit.own()) * digit.weight;
      in_slots = in_slots - steps * digit.stride;
    }
    std::optional<Operand> result;
    for (const auto& [along, value] : lines.at(offset)) {
      const Value candidate = spans_lanes ? shuffle(value, lane) : value;
      result = result ? select(in_slots == along, candidate, *result) : candidate;
    }
    results.push_back(result->value());
  }
  return results;
}

Operand row_major(const Index& index, const Shape& shape) {
  Operand position = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) position = position * shape[dim] + index[dim];
  return position;
}

Values gather_through_memory(const Fragment& fragment, int dim, const Layout& wanted, const Values& picks,
                             const Workspace& workspace) {
  const Layout& layout = fragment.layout();
  const Shape& shape = fragment.shape();
  const View memory = workspace.array(stored_type(fragment.type()), element_count(shape));
  const Values given = fragment.values();
  const Operand original = holds_original(layout);
  const Index origin = layout.thread_offset(thread_in_role());
  for (int slot = 0; const Operand& holds : holds_elements(layout)) {
    memory.store({row_major(added(origin, layout.slot_offset(slot)), shape)}, to_stored(given[slot]),
                 {.when = original & holds});
    ++slot;
  }
  workspace.sync();
  const Index reader = wanted.thread_offset(thread_in_role());
  Values results;
  for (const Operand& holds : holds_elements(wanted)) {
    Index index = added(reader, wanted.slot_offset(static_cast<int>(results.size())));
    index[dim] = picks[results.size()];
    const Value stored = memory.load({row_major(index, shape)}, {.when = holds, .fill = to_stored(given[0])});
    results.push_back(from_stored(stored, fragment.type()));
  }
  workspace.sync();
  return results;
}

}  // namespace

Fragment gather(const Fragment& fragment, int dim, const Fragment& indices, const ExchangeOptions& options,
                SourceLine at) {
  const CallSite site(at);
  const Layout& wanted = indices.layout();
  check_spread(fragment, "gather from", site.line());
  check_spread(indices, "index with", site.line());
  check_integers(indices, "indices", site.line());
  if (fragment.layout().without(dim).shape() != wanted.without(dim).shape())
    fail(site.line(), "cannot gather along dimension {} of {} by {}: their other extents differ", dim, fragment,
         indices);
  const int64_t length = fragment.shape()[dim];
  const std::vector<Operand> holds = holds_elements(wanted);
  Values picks;
  for (const Value& index : indices.values()) {
    const Value pick = as_position(index);
    check_precondition((!holds[picks.size()]) | ((pick >= 0) & (pick < length)),
                       {.before = "this gather has the index ",
                        .after = format(", outside the {} positions along dimension {} of {}", length, dim, fragment),
                        .fix = "clamp the indices, and select a fill afterwards",
                        .kind = Precondition::Kind::bounds},
                       pick);
    picks.push_back(pick.to(i32));
  }
  if (can_gather_in_warp(fragment.layout(), dim, wanted)) return {wanted, gather_in_warp(fragment, dim, wanted, picks)};
  const Workspace workspace(fragment.layout(), options.scratch, "gather", site.line());
  return {wanted, gather_through_memory(fragment, dim, wanted, picks, workspace)};
}

Fragment gather(const View& from, const Indices& indices, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  const Positions positions(from, indices, {}, site.line());
  Values values;
  for (int slot = 0; slot < positions.layout().slots(); ++slot)
    values.push_back(from.load(positions.index(slot), positions.options(slot, options)));
  return {positions.layout(), values};
}

void scatter(const Elements& from, const View& to, const Indices& indices, const AccessOptions& options,
             SourceLine at) {
  const CallSite site(at);
  check_type(from, to, site.line());
  const Positions positions(to, indices, {from}, site.line());
  const AccessOptions once = by_first_holder(positions.layout(), to, options, site.line());
  for (int slot = 0; const Operand& value : from.spread_over(positions.layout())) {
    to.store(positions.index(slot), value, positions.options(slot, once));
    ++slot;
  }
}

void atomic_update(Combine combine, const Fragment& from, const View& to, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  combine_into(combine, from, to, options, site.line());
}

void atomic_update(Combine combine, const Elements& from, const View& to, const Indices& indices,
                   const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  combine_at(combine, from, to, Positions(to, indices, {from}, site.line()), options, site.line());
}

Fragment atomic_fetch(Combine combine, const Fragment& from, const View& to, const AccessOptions& options,
                      SourceLine at) {
  const CallSite site(at);
  check_no_copies(from.layout(), site.line());
  return combine_into(combine, from, to, options, site.line());
}

Fragment atomic_fetch(Combine combine, const Elements& from, const View& to, const Indices& indices,
                      const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  const Positions positions(to, indices, {from}, site.line());
  check_no_copies(positions.layout(), site.line());
  return combine_at(combine, from, to, positions, options, site.line());
}

Fragment histogram(const Fragment& integers, int bins, const ExchangeOptions& options, SourceLine at) {
  const CallSite site(at);
  check_spread(integers, "count", site.line());
  check_integers(integers, "what a histogram counts", site.line());
  if (bins < 1) fail(site.line(), "a histogram needs at least one bin, but got {}", bins);
  const Layout layout = Layout::strided({bins}, 1, integers.layout().threads());
  const Workspace workspace(integers.layout(), options.scratch, "histogram", site.line());
  const View counts = workspace.array(i32, bins)(range(0, bins));
  store(full(layout, 0), counts);
  workspace.sync();
  atomic_update(Combine::add, 1, counts, {integers}, {.scope = Scope::block});
  workspace.sync();
  Fragment result = load(counts, layout);
  workspace.sync();
  return result;
}

}  // namespace heddle
