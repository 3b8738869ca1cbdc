#include "heddle/tile/rearrange.h"

#include <algorithm>

#include "heddle/dsl/library.h"
#include "runtime/support.h"
#include "src/tile/collectives/conversion.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle {

using namespace detail;

namespace {

/// The layout with another extent along `dim`, which is a whole number of its threads' spans.
Layout resized(const Layout& layout, int dim, int64_t extent) {
  const int64_t span = thread_span(layout, dim);
  const auto repeats = [&](const Digit& digit) { return digit.dim == dim && digit.stride >= span; };
  std::vector<Digit> slots = layout.slot_digits();
  // The new digit goes where the old one was, or else where row-major order would have it.
  auto place = std::ranges::find_if(slots, repeats);
  if (place == slots.end())
    place = std::find_if(slots.rbegin(), slots.rend(), [&](const Digit& digit) { return digit.dim >= dim; }).base();
  const auto position = place - slots.begin();
  std::erase_if(slots, repeats);
  slots.insert(slots.begin() + position, {static_cast<int>(divide_up(extent, span)), dim, span});
  Shape shape = layout.shape();
  Shape covered = reach(layout);
  shape[dim] = extent;
  covered[dim] = round_up(extent, span);
  const Layout result = Layout(covered, layout.thread_digits(), slots).cropped(shape);
  return matrix_layout_like(layout) == layout ? matrix_layout_like(result).value_or(result) : result;
}

void check_part(const Fragment& part, const Fragment& first, int dim, bool is_last, SourceLine at) {
  check_spread(part, "concatenate", at);
  check_dimension(part.layout(), dim, at);
  if (part.type() != first.type())
    fail(at, "cannot concatenate {} and {}; convert it with .to({})", first, part, first.type());
  if (part.layout().without(dim).shape() != first.layout().without(dim).shape())
    fail(at, "cannot concatenate {} and {} along dimension {}: their other extents differ", first, part, dim);
  if (part.layout().thread_digits() != first.layout().thread_digits()) {
    fail(at, "cannot concatenate {} and {}: their threads are arranged differently{}", first, part,
         conversion_advice(part.layout(), resized(first.layout(), dim, part.shape()[dim])));
  }
  if (const int64_t span = thread_span(part.layout(), dim); !is_last && part.shape()[dim] % span != 0) {
    fail(at,
         "cannot concatenate anything after {}: along dimension {} it ends within the {} positions that its threads "
         "span; use convert_layout to reach a layout with no padding first",
         part, dim, span);
  }
}

}  // namespace

Fragment convert_layout(const Fragment& fragment, const Layout& layout, const ExchangeOptions& options, SourceLine at) {
  const CallSite site(at);
  const Layout& given = fragment.layout();
  if (given.shape() != layout.shape()) {
    fail(site.line(), "cannot convert {} to {}: the shapes differ; use reshaped, transposed or broadcast first",
         fragment, layout);
  }
  if (given == layout || given.is_splat()) return broadcast(fragment, layout);
  if (layout.is_splat() && element_count(layout.shape()) != 1)
    fail(site.line(), "cannot convert {} to {}, which has one slot for all its elements", fragment, layout);
  check_spread(fragment, "convert", site.line());
  if (given.threads() % layout.threads() != 0 && layout.threads() % given.threads() != 0) {
    fail(site.line(), "cannot convert {} to {}: they span {} and {} threads, and neither is a multiple of the other",
         fragment, layout, given.threads(), layout.threads());
  }
  if (recording_place().knows_threads && role_threads() < layout.threads()) {
    fail(site.line(), "cannot convert {} to {}, which is spread over {} threads: there are only {} here", fragment,
         layout, layout.threads(), role_threads());
  }
  if (const std::optional<Values> values = convert_in_registers(fragment, layout)) return {layout, *values};
  return {layout, convert_through_memory(fragment, layout, options, site.line())};
}

Fragment concatenate(const std::vector<Fragment>& parts, int dim, SourceLine at) {
  const CallSite site(at);
  if (parts.empty()) fail(site.line(), "cannot concatenate an empty list of fragments");
  int64_t extent = 0;
  std::map<Shape, Value> by_offset;
  for (const Fragment& part : parts) {
    check_part(part, parts[0], dim, &part == &parts.back(), site.line());
    for (int slot = 0; const Value& value : part.values()) {
      Shape offset = part.layout().slot_offset(slot++);
      if (!is_inside(offset, part.shape())) continue;
      offset[dim] += extent;
      by_offset.emplace(offset, value);
    }
    extent += part.shape()[dim];
  }
  const Layout layout = resized(parts[0].layout(), dim, extent);
  Values values;
  for (int slot = 0; slot < layout.slots(); ++slot) {
    const Shape offset = layout.slot_offset(slot);
    values.push_back(is_inside(offset, layout.shape()) ? by_offset.at(offset) : values[0]);
  }
  return {layout, values};
}

Fragment join(const Fragment& first, const Fragment& second, SourceLine at) {
  const CallSite site(at);
  const Layout& layout = first.layout();
  check_spread(first, "join", site.line());
  if (second.layout() != layout || second.type() != first.type()) {
    fail(site.line(), "cannot join {} to {}: the layouts and types must match{}", second, first,
         conversion_advice(second.layout(), layout));
  }
  Shape shape = layout.shape();
  Shape covered = reach(layout);
  std::vector<Digit> slots = layout.slot_digits();
  slots.insert(slots.begin(), {2, static_cast<int>(shape.size()), 1});
  shape.push_back(2);
  covered.push_back(2);
  const Values seconds = second.values();
  Values values;
  for (size_t slot = 0; const Value& value : first.values()) {
    values.push_back(value);
    values.push_back(seconds[slot++]);
  }
  return {Layout(covered, layout.thread_digits(), slots).cropped(shape), values};
}

std::pair<Fragment, Fragment> split(const Fragment& pairs, SourceLine at) {
  const CallSite site(at);
  const Layout& layout = pairs.layout();
  const int last = static_cast<int>(layout.shape().size()) - 1;
  check_spread(pairs, "split", site.line());
  if (last < 0 || layout.shape()[last] != 2)
    fail(site.line(), "cannot split {}: its last dimension must have 2 positions; use reshaped, or slices", pairs);
  if (thread_span(layout, last) != 1) {
    fail(site.line(), "cannot split {}: different threads hold the two halves of a pair{}", pairs,
         conversion_advice(layout, Layout::strided(layout.shape(), 2, layout.threads())));
  }
  const Layout halves = layout.without(last);
  const Values given = pairs.values();
  const auto half = [&](int which) {
    Values values;
    for (int slot = 0; slot < halves.slots(); ++slot) {
      Shape offset = halves.slot_offset(slot);
      offset.push_back(which);
      values.push_back(given[layout.slot_at(offset)]);
    }
    return Fragment(halves, values);
  };
  return {half(0), half(1)};
}

}  // namespace heddle
