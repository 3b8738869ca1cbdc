#include "heddle/tile/layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "heddle/dsl/control.h"
#include "runtime/support.h"
#include "src/tile/layouts/digits.h"
#include "src/tile/layouts/layout_names.h"

namespace heddle {

using namespace detail;

namespace {

/// One form for each map, so that equal maps compare equal.
std::vector<Digit> canonical(const std::vector<Digit>& digits) {
  std::vector<Digit> merged;
  for (Digit digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.dim == Digit::kCopies) digit.stride = 0;
    if (!merged.empty() && merged.back().dim == digit.dim &&
        merged.back().stride * merged.back().extent == digit.stride) {
      merged.back().extent *= digit.extent;
    } else {
      merged.push_back(digit);
    }
  }
  return merged;
}

int64_t product(const std::vector<Digit>& digits) {
  return std::accumulate(digits.begin(), digits.end(), int64_t{1}, [](int64_t total, const Digit& digit) {
    return std::min<int64_t>(total * digit.extent, INT32_MAX);
  });
}

Shape offset_of(const std::vector<Digit>& digits, size_t rank, int number) {
  Shape offset(rank);
  for (const Digit& digit : digits) {
    if (digit.dim != Digit::kCopies) offset[digit.dim] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
  return offset;
}

int checked_quotient(int64_t extent, int64_t unit, const char* what, SourceLine at) {
  if (extent < unit || extent % unit != 0 || extent > 65536)
    fail(CallSite(at).line(), "this layout needs {} in a positive multiple of {}, but got {}", what, unit, extent);
  return static_cast<int>(extent / unit);
}

int per_word(DType type) { return std::max(1, 32 / type.bits()); }

/// The matrix units' pattern: a quad of lanes spans 4 runs of `run` columns, and a warp two sets of 8 rows.
Layout matrix_layout(int64_t rows, int64_t columns, int run, int warps, SourceLine at) {
  return {{rows, columns},
          {{4, 1, run}, {8, 0, 1}, {warps, 0, 16}},
          {{run, 1, 1},
           {2, 0, 8},
           {checked_quotient(columns, int64_t{4} * run, "columns", at), 1, int64_t{4} * run},
           {checked_quotient(rows, int64_t{16} * warps, "rows", at), 0, int64_t{16} * warps}},
          at};
}

/// The digits with the row-major position as their only dimension.
std::vector<Digit> flattened(std::vector<Digit> digits, const Shape& shape) {
  for (Digit& digit : digits) {
    if (digit.dim == Digit::kCopies) continue;
    digit.stride *= element_count(std::span(shape).subspan(digit.dim + 1));
    digit.dim = 0;
  }
  return canonical(digits);
}

/// The inverse. It gives nothing if a digit straddles the end of a dimension unevenly.
std::optional<std::vector<Digit>> unflattened(const std::vector<Digit>& flat, const Shape& shape) {
  std::vector<Digit> digits;
  for (Digit digit : flat) {
    if (digit.dim == Digit::kCopies) {
      digits.push_back(digit);
      continue;
    }
    for (int dim = static_cast<int>(shape.size()) - 1; digit.extent > 1; --dim) {
      if (digit.stride < shape[dim]) {
        const int64_t taken = std::min<int64_t>(digit.extent, shape[dim] / digit.stride);
        if (shape[dim] % (digit.stride * taken) != 0 || digit.extent % taken != 0) return std::nullopt;
        digits.push_back({static_cast<int>(taken), dim, digit.stride});
        digit.extent /= static_cast<int>(taken);
        digit.stride *= taken;
      }
      if (digit.extent > 1 && digit.stride % shape[dim] != 0) return std::nullopt;
      digit.stride /= shape[dim];
    }
  }
  return digits;
}

void check_extents(const Shape& shape, SourceLine at) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; }))
    fail(CallSite(at).line(), "a fragment cannot have the shape {}: every extent must be positive", shape);
}

/// The digits under another shape, which differs from theirs only in dimensions of extent 1. Nothing if it differs in
/// more, or if it drops a dimension that has padding.
std::optional<std::vector<Digit>> renumbered(std::vector<Digit> digits, const Shape& from, const Shape& to) {
  const auto wide_dimensions = [](const Shape& shape) {
    std::vector<int> dims;
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] != 1) dims.push_back(dim);
    }
    return dims;
  };
  const std::vector<int> before = wide_dimensions(from);
  const std::vector<int> after = wide_dimensions(to);
  if (!std::ranges::equal(before, after, [&](int a, int b) { return from[a] == to[b]; })) return std::nullopt;
  for (Digit& digit : digits) {
    if (digit.dim == Digit::kCopies || from == to) continue;
    if (from[digit.dim] == 1) return std::nullopt;
    digit.dim = after[std::ranges::find(before, digit.dim) - before.begin()];
  }
  return digits;
}

/// Row-major order, if the threads share the elements evenly and straddle no row unevenly.
std::optional<Layout> in_row_major_order(const Shape& shape, int vector, int threads, SourceLine at) {
  const int64_t count = element_count(shape);
  const int64_t pass = int64_t{vector} * threads;
  if (count % pass != 0) return std::nullopt;
  const auto passes = static_cast<int>(std::min<int64_t>(count / pass, INT32_MAX));
  const Layout line({count}, {{threads, 0, vector}}, {{vector, 0, 1}, {passes, 0, pass}}, at);
  return line.can_reshape(shape) ? std::optional(line.reshaped(shape, at)) : std::nullopt;
}

/// How many threads lie along each dimension of a block of them, and the passes in which it covers a shape.
struct ThreadBlock {
  Shape threads;
  int64_t passes = INT64_MAX;
};

/// The block that covers `cells` in the fewest passes, and of those the widest. It is at least `least_width` wide.
ThreadBlock best_block(std::span<const int64_t> cells, int threads, int64_t least_width) {
  if (cells.size() == 1) return {{threads}, divide_up(cells[0], threads)};
  ThreadBlock best;
  for (int width = threads; width >= std::min<int64_t>(least_width, threads); --width) {
    if (threads % width != 0) continue;
    ThreadBlock block = best_block(cells.first(cells.size() - 1), threads / width, 1);
    block.threads.push_back(width);
    block.passes *= divide_up(cells.back(), width);
    if (block.passes < best.passes) best = block;
  }
  return best;
}

}  // namespace

Layout::Layout(Shape shape, const std::vector<Digit>& thread_digits, const std::vector<Digit>& slot_digits,
               SourceLine at)
    : shape_(std::move(shape)) {
  const auto refuse = [&](const char* rule) {
    fail(CallSite(at).line(), "no layout of {} has threads ({}) and slots ({}): {}", shape_, show(thread_digits),
         show(slot_digits), rule);
  };
  std::vector<Digit> digits = thread_digits;
  digits.insert(digits.end(), slot_digits.begin(), slot_digits.end());
  if (std::ranges::any_of(digits, [&](const Digit& d) {
        return d.extent < 1 || d.dim < Digit::kCopies || d.dim >= std::ssize(shape_);
      })) {
    refuse("each digit needs a positive extent and one of the dimensions");
  }
  if (product(thread_digits) > 1024 || product(slot_digits) > 4096)
    refuse("it can have at most 1024 threads and 4096 slots");
  thread_digits_ = canonical(thread_digits);
  slot_digits_ = canonical(slot_digits);
  if (std::ranges::count(slot_digits_, Digit::kCopies, &Digit::dim) > 0) refuse("only threads can hold copies");
  std::ranges::sort(digits, {}, &Digit::stride);
  Shape reached(shape_.size(), 1);
  for (const Digit& digit : digits) {
    if (digit.dim != Digit::kCopies && digit.extent > 1)
      reached[digit.dim] = digit.stride == reached[digit.dim] ? digit.stride * digit.extent : -1;
  }
  if (reached != shape_) refuse("along each dimension, the digits must reach every position exactly once");
}

Layout Layout::accumulator(int64_t rows, int64_t columns, SourceLine at) {
  return matrix_layout(rows, columns, 2, 4, at);
}
Layout Layout::warp_accumulator(int64_t rows, int64_t columns, SourceLine at) {
  return matrix_layout(rows, columns, 2, 1, at);
}
Layout Layout::warp_left_operand(DType type, int64_t rows, int64_t depth, SourceLine at) {
  return matrix_layout(rows, depth, per_word(type), 1, at);
}
Layout Layout::warp_right_operand(DType type, int64_t depth, int64_t columns, SourceLine at) {
  const int run = per_word(type);
  return {{depth, columns},
          {{4, 0, run}, {8, 1, 1}},
          {{run, 0, 1},
           {2 * checked_quotient(depth, int64_t{8} * run, "depth", at), 0, int64_t{4} * run},
           {checked_quotient(columns, 8, "columns", at), 1, 8}},
          at};
}
Layout Layout::warp_right_operand(int64_t depth, int64_t columns, SourceLine at) {
  return warp_right_operand(f16, depth, columns, at);
}
Layout Layout::operand(DType type, int64_t rows, int64_t depth, SourceLine at) {
  return matrix_layout(rows, depth, per_word(type), 4, at);
}
Layout Layout::row(int64_t rows, SourceLine at) { return accumulator(rows, 8, at).without(1); }
Layout Layout::column(int64_t columns, SourceLine at) { return accumulator(64, columns, at).without(0); }

Layout Layout::strided(const Shape& shape, int vector, int threads, SourceLine at) {
  check_extents(shape, at);
  if (vector < 1 || threads < 1 || threads > 1024 || (shape.empty() && (vector > 1 || threads > 1))) {
    fail(CallSite(at).line(),
         "{} threads cannot take {} in vectors of {}: it needs a dimension, a positive vector, and 1 to 1024 threads",
         threads, shape, vector);
  }
  if (const std::optional<Layout> plain = in_row_major_order(shape, vector, threads, at)) return *plain;

  // Neighbouring threads cover at least a sector of f32, even at the price of padding, so that accesses coalesce.
  constexpr int64_t kLeastRun = 8;
  const int last = static_cast<int>(shape.size()) - 1;
  Shape cells = shape;
  cells[last] = divide_up(shape[last], vector);
  const ThreadBlock block = best_block(cells, threads, divide_up(std::min(shape[last], kLeastRun), vector));
  std::vector<Digit> thread_digits;
  std::vector<Digit> slot_digits{{vector, last, 1}};
  Shape covered(shape.size());
  for (int dim = last; dim >= 0; --dim) {
    const int64_t cell = dim == last ? vector : 1;
    const int64_t passes = std::min<int64_t>(divide_up(cells[dim], block.threads[dim]), INT32_MAX);
    thread_digits.push_back({static_cast<int>(block.threads[dim]), dim, cell});
    slot_digits.push_back({static_cast<int>(passes), dim, cell * block.threads[dim]});
    covered[dim] = cell * block.threads[dim] * passes;
  }
  return Layout(covered, thread_digits, slot_digits, at).cropped(shape, at);
}

Layout Layout::strided(const Shape& shape, DType type, int threads, SourceLine at) {
  check_extents(shape, at);
  if (threads < 1 || shape.empty()) return strided(shape, 1, threads, at);
  const int64_t each = std::max<int64_t>(1, element_count(shape) / threads);
  const int64_t longest = 64 / type.bits();
  const auto even = static_cast<int>(each < longest ? each : std::gcd(each, longest));
  if (const std::optional<Layout> plain = in_row_major_order(shape, even, threads, at)) return *plain;
  const auto filling = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(each)));
  return strided(shape, static_cast<int>(std::gcd(std::min(longest, filling), shape.back())), threads, at);
}

Layout Layout::splat(const Shape& shape, SourceLine at) {
  check_extents(shape, at);
  Layout made;
  made.shape_ = shape;
  return made;
}

int Layout::threads() const { return static_cast<int>(product(thread_digits_)); }
int Layout::slots() const { return static_cast<int>(product(slot_digits_)); }
bool Layout::is_ragged() const { return reach(*this) != shape_; }
Shape Layout::thread_offset(int thread) const { return offset_of(thread_digits_, shape_.size(), thread); }
Shape Layout::slot_offset(int slot) const { return offset_of(slot_digits_, shape_.size(), slot); }

Index Layout::thread_offset(const Value& thread, SourceLine at) const {
  const CallSite site(at);
  Index offset(shape_.size(), constant(i32, 0));
  int weight = 1;
  for (const Digit& digit : thread_digits_) {
    if (digit.dim != Digit::kCopies)
      offset[digit.dim] = offset[digit.dim] + thread / weight % digit.extent * digit.stride;
    weight *= digit.extent;
  }
  return offset;
}

int Layout::slot_at(const Shape& offset) const {
  int slot = 0;
  int weight = 1;
  for (const Digit& digit : slot_digits_) {
    slot += static_cast<int>(offset[digit.dim] / digit.stride % digit.extent) * weight;
    weight *= digit.extent;
  }
  return slot >= 0 && slot_offset(slot) == offset ? slot : -1;
}

Layout Layout::without(int dim, SourceLine at) const {
  check_dimension(*this, dim, at);
  Layout result = *this;
  result.shape_.erase(result.shape_.begin() + dim);
  std::erase_if(result.slot_digits_, [&](const Digit& digit) { return digit.dim == dim; });
  for (std::vector<Digit>* digits : {&result.thread_digits_, &result.slot_digits_}) {
    for (Digit& digit : *digits) digit.dim = digit.dim == dim ? Digit::kCopies : digit.dim - (digit.dim > dim ? 1 : 0);
    *digits = canonical(*digits);
  }
  result.reduced_dim_ = dim;
  return result;
}

Layout Layout::narrowed(int dim, int64_t size, SourceLine at) const {
  check_dimension(*this, dim, at);
  const int64_t unit = thread_span(*this, dim);
  if (size < 1 || size > shape_[dim] || (size % unit != 0 && size != shape_[dim])) {
    fail(CallSite(at).line(),
         "cannot take {} positions along dimension {} of {}: threads share them out in units of {}", size, dim, *this,
         unit);
  }
  Shape shape = shape_;
  shape[dim] = size;
  const Layout part = cropped(shape, at);
  if (size != shape_[dim] && reach(part)[dim] != size)
    fail(CallSite(at).line(), "{} positions along dimension {} are not whole slots of {}", size, dim, *this);
  return part;
}

Layout Layout::cropped(const Shape& shape, SourceLine at) const {
  check_extents(shape, at);
  if (!std::ranges::equal(shape, shape_, std::less_equal()))
    fail(CallSite(at).line(), "cannot crop {} to {}: it needs as many dimensions, and none larger", *this, shape);
  Layout result = *this;
  result.shape_ = shape;
  for (Digit& digit : result.slot_digits_) {
    if (digit.stride >= thread_span(*this, digit.dim))
      digit.extent = static_cast<int>(std::min<int64_t>(divide_up(shape[digit.dim], digit.stride), digit.extent));
  }
  result.slot_digits_ = canonical(result.slot_digits_);
  return result;
}

Layout Layout::padded() const {
  Layout result = *this;
  result.shape_ = reach(*this);
  return result;
}

bool Layout::can_reshape(const Shape& shape) const {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; })) return false;
  if (is_ragged()) return renumbered(thread_digits_, shape_, shape) && renumbered(slot_digits_, shape_, shape);
  return element_count(shape) == element_count(shape_) && unflattened(flattened(thread_digits_, shape_), shape) &&
         unflattened(flattened(slot_digits_, shape_), shape);
}

Layout Layout::reshaped(const Shape& shape, SourceLine at) const {
  check_extents(shape, at);
  if (element_count(shape) != element_count(shape_))
    fail(CallSite(at).line(), "cannot reshape {} to {}, which has another number of elements", *this, shape);
  if (is_splat()) return splat(shape);
  if (!can_reshape(shape) && is_ragged()) {
    fail(CallSite(at).line(),
         "cannot reshape {} to {}: it is ragged, so it can only gain or lose dimensions of extent 1; use "
         "convert_layout to reach a layout with no padding first",
         *this, shape);
  }
  if (!can_reshape(shape)) {
    fail(CallSite(at).line(), "the threads of {} straddle the rows of {} unevenly; keep it in one dimension", *this,
         shape);
  }
  if (is_ragged()) {
    Layout result;
    result.shape_ = shape;
    result.thread_digits_ = *renumbered(thread_digits_, shape_, shape);
    result.slot_digits_ = *renumbered(slot_digits_, shape_, shape);
    return result;
  }
  return {shape, *unflattened(flattened(thread_digits_, shape_), shape),
          *unflattened(flattened(slot_digits_, shape_), shape), at};
}

Layout Layout::transposed(SourceLine at) const {
  const int last = static_cast<int>(shape_.size()) - 1;
  if (last < 1) fail(CallSite(at).line(), "cannot transpose {}: it needs two dimensions", *this);
  Layout result = *this;
  result.reduced_dim_.reset();
  std::swap(result.shape_[last - 1], result.shape_[last]);
  for (std::vector<Digit>* digits : {&result.thread_digits_, &result.slot_digits_}) {
    for (Digit& digit : *digits) digit.dim = digit.dim < last - 1 ? digit.dim : 2 * last - 1 - digit.dim;
  }
  return result;
}

Layout Layout::repacked(DType from, DType to, SourceLine at) const {
  if (from.bits() == to.bits()) return *this;
  const int last = static_cast<int>(shape_.size()) - 1;
  std::vector<Digit> threads = thread_digits_;
  std::vector<Digit> slots = slot_digits_;
  if (slots.empty() || slots[0].dim != last || slots[0].stride != 1) slots.insert(slots.begin(), {1, last, 1});
  if (is_splat() || last < 0 || std::gcd<int64_t>(slots[0].extent, shape_[last]) * from.bits() % to.bits() != 0) {
    fail(CallSite(at).line(), "cannot repack {} {} as {}: a thread's neighbours along a row must fill whole elements",
         from, *this, to);
  }
  const auto rescaled = [&](int64_t count) { return count * from.bits() / to.bits(); };
  for (std::vector<Digit>* digits : {&threads, &slots}) {
    for (Digit& digit : *digits) digit.stride = digit.dim == last ? rescaled(digit.stride) : digit.stride;
  }
  slots[0] = {static_cast<int>(rescaled(slots[0].extent)), last, 1};
  Shape shape = shape_;
  Shape covered = reach(*this);
  shape[last] = rescaled(shape[last]);
  covered[last] = rescaled(covered[last]);
  return Layout(covered, threads, slots, at).cropped(shape, at);
}

bool Layout::operator==(const Layout& other) const {
  return shape_ == other.shape_ && thread_digits_ == other.thread_digits_ && slot_digits_ == other.slot_digits_;
}

}  // namespace heddle
