#include "heddle/tile/fragment.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "heddle/dsl/library.h"
#include "heddle/dsl/packed.h"
#include "heddle/dsl/threads.h"
#include "runtime/support.h"
#include "src/tile/fragments/broadcasting.h"
#include "src/tile/layouts/digits.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle {

using namespace detail;

namespace {

int per_word(DType type) { return type == boolean ? 1 : std::max(1, 32 / type.bits()); }

std::vector<Value> to_words(const std::vector<Value>& values) {
  const size_t count = per_word(values[0].type());
  if (count == 1) return values;
  std::vector<Value> words;
  for (size_t first = 0; first < values.size(); first += count) {
    std::vector<Value> parts;
    for (size_t index = first; index < first + count; ++index)
      parts.push_back(values[std::min(index, values.size() - 1)]);
    words.push_back(pack(parts));
  }
  return words;
}

Variables declare(const Layout& layout, const std::vector<Value>& values, SourceLine at) {
  const CallSite site(at);
  if (std::ssize(values) != layout.slots())
    fail(site.line(), "{} has {} slots in each thread, but got {} values", layout, layout.slots(), values.size());
  for (const Value& value : values) {
    if (value.type() != values[0].type())
      fail(site.line(), "a fragment has one type, but got {} and {}", values[0].type(), value.type());
  }
  return {to_words(values), at};
}

/// Stores values in some slots. Only their own registers are touched, since a wgmma may hold the others.
void set_slots(const Registers& registers, const std::vector<int>& slots, const std::vector<Value>& values) {
  const DType type = values[0].type();
  const int count = per_word(type);
  std::map<int, std::map<int, Value>> words;
  for (size_t index = 0; index < slots.size(); ++index)
    words[slots[index] / count].emplace(slots[index] % count, values[index]);
  for (const auto& [word, given] : words) {
    std::vector<Value> parts;
    for (int part = 0; part < count; ++part)
      parts.push_back(given.contains(part) ? given.at(part) : unpack(registers.get(word), type)[part]);
    registers.set(word, to_words(parts));
  }
}

/// A range whose start is known only at run time, along a dimension that it cuts into blocks of threads.
struct OwnBlock {
  int dim;
  Operand start;
  int64_t size;
};

/// The layout of the block that this thread holds, over the threads that hold it. The digits that tell the blocks apart
/// must be the slowest of the thread's, so that those threads are consecutive.
Layout own_block(const Layout& layout, const std::vector<OwnBlock>& blocks, SourceLine at) {
  const auto refuse = [&] {
    fail(at,
         "{} can be cut only into ranges that are fixed while recording, or into the block that this thread's own warp "
         "holds, as x(chunk(warp, 16)) is of an accumulator of 64 rows; convert_layout can make it so",
         layout);
  };
  Shape shape = layout.shape();
  Shape covered = reach(layout);
  for (const OwnBlock& block : blocks) {
    if (layout.is_splat() || block.size < 1 || covered[block.dim] != shape[block.dim]) refuse();
    covered[block.dim] = shape[block.dim] = block.size;
  }
  const auto leaves = [&](const Digit& digit) {
    return digit.dim != Digit::kCopies && digit.stride * digit.extent > covered[digit.dim];
  };
  std::vector<Digit> threads = layout.thread_digits();
  while (!threads.empty() && leaves(threads.back()) && threads.back().stride >= covered[threads.back().dim])
    threads.pop_back();
  if (!threads.empty() && leaves(threads.back())) {
    Digit& cut = threads.back();
    if (covered[cut.dim] % cut.stride != 0 || cut.stride * cut.extent % covered[cut.dim] != 0) refuse();
    cut.extent = static_cast<int>(covered[cut.dim] / cut.stride);
  }
  if (std::ranges::any_of(threads, leaves) || std::ranges::any_of(layout.slot_digits(), leaves) ||
      !std::ranges::equal(shape, layout.shape(), std::less_equal())) {
    refuse();
  }
  const Index origin = layout.thread_offset(thread_in_role());
  for (const OwnBlock& block : blocks) {
    check_precondition(block.start == origin[block.dim] / block.size * block.size,
                       {.before = "this thread does not hold the block from position ",
                        .after = format(" along dimension {} of {}", block.dim, layout),
                        .fix = "take each warp's own block, or move the data with convert_layout"},
                       block.start, at);
  }
  return Layout(covered, threads, layout.slot_digits(), at).cropped(shape, at);
}

template <class Function, class... Operands>
Fragment map_elements(const Function& function, const Elements& first, const Operands&... rest) {
  const CallSite site(first.at());
  const Layout layout = common_layout({first, rest...});
  std::vector<Value> results;
  results.reserve(layout.slots());
  [&](const auto&... columns) {
    site.call_back([&] {
      for (int slot = 0, slots = layout.slots(); slot < slots; ++slot) results.push_back(function(columns[slot]...));
    });
  }(first.spread_over(layout), rest.spread_over(layout)...);
  return {layout, results};
}

}  // namespace

Fragment::Fragment(Layout layout, const std::vector<Value>& values, SourceLine at)
    : layout_(std::move(layout)),
      type_(values.empty() ? f32 : values[0].type()),
      variables_(declare(layout_, values, at)) {}

Fragment::Fragment(std::optional<Source> source, Layout layout, const std::vector<Value>& values)
    : Fragment(std::move(layout), values) {
  source_ = std::move(source);
}

// NOLINTBEGIN(performance-move-constructor-init): the source keeps its layout, so that it can be assigned again.
Fragment::Fragment(Fragment&& other) noexcept
    : layout_(other.layout_), type_(other.type_), variables_(std::move(other.variables_)) {}
// NOLINTEND(performance-move-constructor-init)

void Fragment::check_assignable(const Fragment& other, SourceLine at) const {
  if (other.layout_ != layout_ || other.type_ != type_)
    fail(at, "cannot assign {} to {}: the layouts and types must match{}", other, *this,
         conversion_advice(other.layout_, layout_));
}

Fragment& Fragment::operator=(const Fragment& other) & {
  if (this == &other) return *this;
  // An assignment operator cannot learn its own line; a temporary on its right was made on it.
  const CallSite site(other.variables_.made());
  check_assignable(other, site.line());
  if (!variables_.take_back(other.variables_)) registers().set(0, to_words(other.values()));
  return *this;
}

Fragment& Fragment::operator=(const Fragment& other) && {
  const CallSite site(variables_.made());
  check_assignable(other, site.line());
  if (!source_) {
    fail(site.line(),
         "this assigns to a temporary {}, so nothing would change; assign to a fragment itself, or to a slice of one "
         "that is neither const nor a splat",
         *this);
  }
  set_slots(source_->registers, source_->slots, other.values());
  return *this = other;
}

std::vector<Value> Fragment::values(SourceLine at) const {
  const CallSite site(at);
  const size_t slots = layout_.slots();
  std::vector<Value> values;
  values.reserve(slots);
  const Registers& words = registers();
  for (int word = 0; word < words.size(); ++word) {
    if (per_word(type_) == 1) {
      values.push_back(words.get(word));
      continue;
    }
    for (const Value& part : unpack(words.get(word), type_)) {
      if (values.size() < slots) values.push_back(part);
    }
  }
  return values;
}

Fragment Fragment::to(DType type, SourceLine at) const {
  const CallSite site(at);
  return {layout_, convert(values(), type)};
}

Fragment Fragment::bitcast(DType type, SourceLine at) const {
  const CallSite site(at);
  if (type.bits() != type_.bits())
    fail(site.line(), "cannot bitcast {} to {}: the widths differ; repacked changes the width", *this, type);
  return map(*this, [&](const Operand& element) { return element.value().bitcast(type); });
}

Fragment Fragment::repacked(DType type, SourceLine at) const {
  const CallSite site(at);
  if (type.bits() == type_.bits()) return bitcast(type);
  const Layout layout = layout_.repacked(type_, type);
  const std::vector<Value> given = values();
  // Parts narrower than a byte are packed a byte at a time.
  const int run = std::max({type.bits(), type_.bits(), 8}) / type_.bits();
  if (std::ssize(given) % run != 0) fail(site.line(), "cannot repack {}: each thread must hold whole bytes", *this);
  std::vector<Value> results;
  for (auto first = given.begin(); first != given.end(); first += run) {
    for (const Value& part : unpack(pack({first, first + run}), type)) results.push_back(part);
  }
  return {layout, results};
}

Fragment Fragment::reshaped(const Shape& shape, SourceLine at) const {
  return {layout_.reshaped(shape, at), values(at), at};
}

Fragment Fragment::transposed(SourceLine at) const { return {layout_.transposed(at), values(at), at}; }

Fragment Fragment::operator()(const Slice& a, const Slice& b, SourceLine at) const& { return cut(a, b, {}, at); }

Fragment Fragment::operator()(const Slice& a, const Slice& b, SourceLine at) & {
  Source whole{registers(), std::vector<int>(layout_.slots())};
  std::iota(whole.slots.begin(), whole.slots.end(), 0);
  return cut(a, b, whole, at);
}

Fragment Fragment::operator()(const Slice& a, const Slice& b, SourceLine at) && { return cut(a, b, source_, at); }

Fragment Fragment::cut(const Slice& a, const Slice& b, const std::optional<Source>& whole, SourceLine at) const {
  const CallSite site(at);
  Layout part = layout_;
  Shape origin(shape().size());
  std::vector<OwnBlock> blocks;
  for (const auto& [dim, slice] : {std::pair(0, &a), std::pair(1, &b)}) {
    if (slice->kind <= Slice::Kind::all) continue;
    const std::optional<int64_t> start = slice->start.constant();
    const std::optional<int64_t> size = slice->size.constant();
    if (slice->kind != Slice::Kind::range || !size)
      fail(site.line(), "{} can be cut only into ranges whose sizes are fixed while recording", *this);
    check_dimension(layout_, dim, site.line());
    if (!start) {
      blocks.push_back({dim, slice->start, *size});
      continue;
    }
    part = part.narrowed(dim, *size);
    origin[dim] = *start < 0 ? *start + shape()[dim] : *start;
    if (origin[dim] < 0 || origin[dim] + *size > shape()[dim])
      fail(site.line(), "{} positions from {} lie outside dimension {} of {}", *size, *start, dim, *this);
  }
  if (!blocks.empty()) part = own_block(part, blocks, site.line());
  if (layout_.is_splat()) return {part, values()};
  const std::vector<Value> given = values();
  std::vector<Value> picked;
  std::vector<int> slots;
  for (int slot = 0; slot < part.slots(); ++slot) {
    const int source = layout_.slot_at(added(part.slot_offset(slot), origin));
    if (source < 0)
      fail(site.line(), "the part {} from {} is not made of whole slots of {}", part.shape(), origin, *this);
    picked.push_back(given[source]);
    if (whole) slots.push_back(whole->slots[source]);
  }
  return {whole ? std::optional(Source{whole->registers, slots}) : std::nullopt, part, picked};
}

std::string to_string(const Fragment& fragment) { return format("{} {}", fragment.type(), fragment.layout()); }

Fragment full(const Layout& layout, const Operand& value) { return broadcast(value, layout); }

Fragment full(const Shape& shape, const Operand& value) { return full(Layout::splat(shape, value.at()), value); }

Fragment zeros(DType type, const Shape& shape, SourceLine at) {
  const CallSite site(at);
  if (shape.size() != 2)
    fail(site.line(), "zeros makes an accumulator, which has two dimensions, not {}; use full for other layouts",
         shape);
  return full(Layout::accumulator(shape[0], shape[1]), constant(type, 0));
}

Fragment coordinates(const Layout& layout, int dim, SourceLine at) {
  const CallSite site(at);
  check_dimension(layout, dim, site.line());
  if (layout.is_splat()) fail(site.line(), "{} has one slot for all its elements, so it has no coordinates", layout);
  const Operand origin = layout.thread_offset(thread_in_role())[dim];
  std::vector<Value> values;
  values.reserve(layout.slots());
  for (int slot = 0; slot < layout.slots(); ++slot) values.push_back(origin + layout.slot_offset(slot)[dim]);
  return {layout, values};
}

const Fragment* Elements::fragment() const { return source_.index() == 0 ? std::get<0>(source_) : nullptr; }

std::vector<Operand> Elements::spread_over(const Layout& layout) const {
  std::vector<Operand> spread;
  if (!fragment()) {
    spread.assign(layout.slots(), std::get<Operand>(source_));
    return spread;
  }
  const CallSite site(at_);
  const std::vector<Value> values = fragment()->values();
  for (const int slot : source_slots(layout, fragment()->layout())) spread.emplace_back(values[slot], site.line());
  if (spread.empty())
    fail(site.line(),
         "{} does not fit {}: the layouts must match, or one be the other with dimensions reduced away, or a splat "
         "whose dimensions, from the right, are 1 or the other's{}",
         *fragment(), layout, broadcasting_advice(layout, fragment()->layout()));
  return spread;
}

Fragment map(const Elements& a, const std::function<Value(const Operand&)>& function) {
  return map_elements(function, a);
}

Fragment map(const Elements& a, const Elements& b,
             const std::function<Value(const Operand&, const Operand&)>& function) {
  return map_elements(function, a, b);
}

Fragment map(const Elements& a, const Elements& b, const Elements& c,
             const std::function<Value(const Operand&, const Operand&, const Operand&)>& function) {
  return map_elements(function, a, b, c);
}

Fragment broadcast(const Elements& source, const Layout& layout) {
  const CallSite site(source.at());
  return {layout, values_of(source.spread_over(layout))};
}

}  // namespace heddle
