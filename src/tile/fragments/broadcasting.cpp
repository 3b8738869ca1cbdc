#include "src/tile/fragments/broadcasting.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "heddle/dsl/control.h"
#include "runtime/support.h"
#include "src/tile/layouts/digits.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle::detail {

namespace {

/// Whether dimensions, matched from the right, are equal or 1 in `part`.
bool stretches_to(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                    [](int64_t own, int64_t wanted) { return own == 1 || own == wanted; });
}

/// `source_slots` for a part that lacks dimension `dim`, given its slots for the layout without it.
std::vector<int> repeated_along(const Layout& layout, int dim, const std::vector<int>& rest) {
  const Layout reduced = layout.without(dim);
  std::vector<int> slots;
  for (int slot = 0; !rest.empty() && slot < layout.slots(); ++slot) {
    Shape offset = layout.slot_offset(slot);
    offset.erase(offset.begin() + dim);
    slots.push_back(rest[reduced.slot_at(offset)]);
  }
  return slots;
}

/// `source_slots` for a part of the same shape, which may differ in the order of its slots.
std::vector<int> same_elements(const Layout& layout, const Layout& part) {
  if (layout.thread_digits() != part.thread_digits() || layout.is_splat()) return {};
  std::vector<int> slots(layout.slots());
  std::iota(slots.begin(), slots.end(), 0);
  if (layout == part) return slots;
  for (int& slot : slots) {
    const Shape offset = layout.slot_offset(slot);
    slot = is_inside(offset, layout.shape()) ? part.slot_at(offset) : 0;
    if (slot < 0) return {};
  }
  return slots;
}

/// A row or a column, with the dimension that it lost put back as 1.
std::optional<Layout> as_matrix(const Layout& line) {
  if (line.shape().size() != 1 || !line.reduced_dim()) return std::nullopt;
  Shape shape = line.shape();
  shape.insert(shape.begin() + *line.reduced_dim(), 1);
  return line.can_reshape(shape) ? std::optional(line.reshaped(shape)) : std::nullopt;
}

/// Thread digits that step along the dimensions of `a` as its own do, and along those in `from_b` as `b`'s do. Nothing
/// if the two use the same part of the thread's number.
std::optional<std::vector<Digit>> interleaved_threads(const Layout& a, const Layout& b,
                                                      const std::vector<bool>& from_b) {
  std::multimap<int, Digit> by_weight;
  for (const Layout* side : {&a, &b}) {
    for (int weight = 1; const Digit& digit : side->thread_digits()) {
      if (digit.dim != Digit::kCopies && from_b[digit.dim] == (side == &b)) by_weight.emplace(weight, digit);
      weight *= digit.extent;
    }
  }
  by_weight.emplace(a.threads(), Digit{});
  std::vector<Digit> digits;
  int reached = 1;
  for (const auto& [weight, digit] : by_weight) {
    if (weight % reached != 0) return std::nullopt;
    digits.push_back({weight / reached});
    digits.push_back(digit);
    reached = weight * digit.extent;
  }
  return digits;
}

/// The layout that has the dimensions of both, each of which has extent 1 where it lacks one.
std::optional<Layout> outer_product(const Layout& a, const Layout& b) {
  const size_t rank = a.shape().size();
  if (b.shape().size() != rank || a.threads() != b.threads()) return std::nullopt;
  Shape shape(rank);
  Shape covered(rank);
  std::vector<bool> from_b(rank);
  std::vector<Digit> slots;
  for (int dim = static_cast<int>(rank) - 1; dim >= 0; --dim) {
    from_b[dim] = b.shape()[dim] > a.shape()[dim];
    const Layout& side = from_b[dim] ? b : a;
    shape[dim] = side.shape()[dim];
    covered[dim] = reach(side)[dim];
    std::ranges::copy_if(side.slot_digits(), std::back_inserter(slots), [&](const Digit& d) { return d.dim == dim; });
  }
  const std::optional<std::vector<Digit>> threads = interleaved_threads(a, b, from_b);
  if (!threads) return std::nullopt;
  const Layout product = Layout(covered, *threads, slots).cropped(shape);
  if (source_slots(product, a).empty() || source_slots(product, b).empty()) return std::nullopt;
  return matrix_layout_like(product).value_or(product);
}

}  // namespace

const Fragment& widest_fragment(const std::vector<Elements>& operands) {
  const auto width = [](const Fragment& fragment) {
    return std::tuple(!fragment.layout().is_splat(), fragment.shape().size(), element_count(fragment.shape()));
  };
  const Fragment* widest = nullptr;
  for (const Elements& operand : operands) {
    if (operand.fragment() && (!widest || width(*operand.fragment()) > width(*widest))) widest = operand.fragment();
  }
  if (!widest) fail(CallSite(operands[0].at()).line(), "this call needs a fragment among its operands");
  return *widest;
}

Layout common_layout(const std::vector<Elements>& operands) {
  Layout common = widest_fragment(operands).layout();
  for (const Elements& operand : operands) {
    if (!operand.fragment()) continue;
    const Layout& other = operand.fragment()->layout();
    if (other == common || other.is_splat() || !source_slots(common, other).empty()) continue;
    common = outer_product(as_matrix(common).value_or(common), as_matrix(other).value_or(other)).value_or(common);
  }
  return common;
}

std::vector<int> source_slots(const Layout& layout, const Layout& part) {
  const Shape& shape = layout.shape();
  const auto rank = static_cast<int>(shape.size());
  if (part.is_splat()) return std::vector<int>(stretches_to(part.shape(), shape) ? layout.slots() : 0);
  if (part.shape() == shape) return same_elements(layout, part);
  if (std::ssize(part.shape()) == rank) {
    for (int dim = 0; dim < rank; ++dim) {
      if (part.shape()[dim] == 1 && shape[dim] != 1 && reach(part)[dim] == 1)
        return repeated_along(layout, dim, source_slots(layout.without(dim), part.without(dim)));
    }
  }
  // If it fits in two ways, the dimension that it lost decides.
  const int first = part.reduced_dim().value_or(0);
  for (int turn = 0; turn < rank && std::ssize(part.shape()) < rank; ++turn) {
    const int dim = (first + turn) % rank;
    std::vector<int> slots = repeated_along(layout, dim, source_slots(layout.without(dim), part));
    if (!slots.empty()) return slots;
  }
  return {};
}

std::string broadcasting_advice(const Layout& layout, const Layout& part) {
  if (part.shape().size() + 1 != layout.shape().size()) return conversion_advice(part, layout);
  std::string advice;
  for (int dim = 0; dim < std::ssize(layout.shape()); ++dim) {
    if (layout.without(dim).shape() == part.shape())
      advice += format("; to repeat it along dimension {0}, use convert_layout(x, other.layout().without({0}))", dim);
  }
  return advice;
}

}  // namespace heddle::detail
