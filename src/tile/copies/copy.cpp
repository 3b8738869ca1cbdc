#include "heddle/tile/copy.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/threads.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"

namespace heddle {

using namespace detail;

namespace {

constexpr int kVectorBits = 128;
/// A thread loads this many vectors before it stores any, so that their latencies overlap.
constexpr size_t kLoadsInFlight = 8;

/// The most elements along `dim`, up to 16 bytes, that are adjacent and known to be aligned.
int64_t aligned_width(const View& view, int dim) {
  const Axis& inner = view.axis(dim);
  if (inner.stride.constant() != 1) return 1;
  int64_t width = std::max<int64_t>(1, std::gcd(known_multiple(view.base), kVectorBits / 8) * 8 / view.type.bits());
  for (const Axis& axis : view.axes) {
    const int64_t steps = &axis == &inner || axis.size.constant() == 1 ? known_multiple(axis.start) : 1;
    width = std::gcd(width, std::gcd(width, steps) * std::gcd(width, known_multiple(axis.stride)));
  }
  return width;
}

/// The shape that both sides have, but for the rows of one that is gathered or scattered.
Shape common_shape(const View& from, const View& to, const CopyOptions& options, SourceLine at) {
  if (options.from_rows && options.to_rows) fail(at, "a copy can gather or scatter, but not both");
  const View& tile = options.to_rows ? from : to;
  const View& other = options.to_rows ? to : from;
  const int first = options.from_rows || options.to_rows ? 1 : 0;
  if (tile.rank() <= first) fail(at, "this copy needs at least {} dimensions, but got {}", first + 1, tile);
  const Shape shape = tile.shape();
  bool same = other.rank() == tile.rank();
  for (int dim = first; same && dim < tile.rank(); ++dim) same = other.size(dim).constant() == shape[dim];
  if (!same) fail(at, "a copy needs one fixed shape on both sides, but got {} and {}", from, to);
  return shape;
}

/// One vector of a thread: where it starts in each view, and whether the thread touches it.
struct Vector {
  Index from, to;
  Value when;
};

/// How a copy is shared out. Its views have the dimension that vectors run along as their last.
class Division {
 public:
  Division(const View& source, const View& destination, const CopyOptions& options, SourceLine at)
      : from(source), to(destination), shape(common_shape(from, to, options, at)), options_(options), at_(at) {
    threads = options.threads == 0 ? role_threads() : options.threads;
    if (threads < 1 || role_threads() % threads != 0)
      fail(at, "a copy by groups of {} threads: they must divide the role's {}", threads, role_threads());
    const int last = from.rank() - 1;
    const View& leader = to.space == Space::global && from.space != Space::global ? to : from;
    along_ = last;
    for (int dim = options.from_rows || options.to_rows ? 1 : 0; dim <= last; ++dim) {
      if (leader.axis(dim).stride.constant() == 1 && shape[dim] > 1) along_ = dim;
    }
    const int64_t cuts = std::gcd(shape[along_], along_ == last ? options.where.columns : 0);
    const int widest = kVectorBits / std::max(from.type.bits(), to.type.bits());
    aligned = static_cast<int>(std::min(aligned_width(from, along_), aligned_width(to, along_)));
    width = options.vector == 0 ? static_cast<int>(std::gcd<int64_t>(cuts, aligned)) : options.vector;
    if (width < 1 || width > widest)
      fail(at, "a vector of {} elements: 16 bytes hold from 1 to {} of {}", width, widest, to);
    if (cuts % width != 0) {
      fail(at, "vectors of {} must divide the rows of {} and the limit of any mask, but only {} is known to", width, to,
           cuts);
    }
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[along_], order[last]);
    std::swap(shape[along_], shape[last]);
    from = from.permuted(order);
    to = to.permuted(order);
  }

  /// This thread's vectors.
  std::vector<Vector> vectors() const {
    Shape grid = shape;
    grid.back() /= width;
    const int64_t total = element_count(grid);
    // Where no pass straddles a row unevenly, passes differ by constants, and share their address arithmetic.
    bool carries = false;
    for (int64_t dim = std::ssize(grid) - 1, span = 1; total > 0 && dim > 0; --dim) {
      span *= grid[dim];
      carries |= span % threads != 0 && threads % span != 0;
    }
    const Value thread = threads == role_threads() ? thread_in_role() : thread_in_role() % threads;
    check_all_take_part(total);
    std::vector<Vector> all_vectors;
    for (int64_t first = 0; first < total; first += threads) {
      const bool is_partial = total - first < threads;
      const bool apart = !carries && !is_partial;
      Index index = position(grid, apart ? thread : min(thread + first, total - 1));
      if (apart) {
        const Index step = position(grid, first);
        for (size_t dim = 0; dim < index.size(); ++dim) index[dim] = index[dim] + step[dim];
      }
      const Value taken = is_partial ? takes_vector(index) & (thread < total - first) : takes_vector(index);
      all_vectors.push_back({through(options_.from_rows, index), through(options_.to_rows, index), taken});
    }
    return all_vectors;
  }

  /// The caller's number for a dimension of these views.
  int declared(int dim) const { return dim == along_ ? from.rank() - 1 : (dim == from.rank() - 1 ? along_ : dim); }

  View from, to;
  Shape shape;
  /// The threads of a group, the elements of a vector, and the most elements that one access could take.
  int threads = 0, width = 0, aligned = 0;

 private:
  Index position(const Shape& grid, Operand number) const {
    Index index(grid.size(), 0);
    for (size_t dim = grid.size() - 1; dim > 0; --dim) {
      index[dim] = number % grid[dim];
      number = number / grid[dim];
    }
    index[0] = number;
    index.back() = index.back() * width;
    return index;
  }

  Value takes(Index index) const {
    std::swap(index[along_], index.back());
    return options_.where.holds ? Operand(options_.where.holds(index)).as(boolean, "a mask") : constant(boolean, true);
  }

  /// The mask's answer for a vector's first element, which must be that for the others too.
  Value takes_vector(Index index) const {
    Operand answer = true;
    // Only a mask of plain arithmetic can be asked again at no cost to a GPU.
    const bool is_plain = records_only_arithmetic([&] { answer = takes(index); }, at_);
    const Value taken = answer.value();
    if (answer.constant() || !is_plain) return taken;
    const Operand first = index.back();
    Operand alike = true;
    for (int element = 1; element < width; ++element) {
      index.back() = first + element;
      alike = alike & (takes(index) == taken);
    }
    check_precondition(alike,
                       {.before = format("a mask changes within the vector of {} elements from position ", width),
                        .after = format(" of dimension {} of '{}'", along_, to.name),
                        .fix = "set the mask's `columns`, or the copy's `vector`, to what divides its edges",
                        .simulator_only = true},
                       first, at_);
    return taken;
  }

  void check_all_take_part(int64_t vectors) const {
    check_shared_work(
        {.threads = threads,
         .workers = std::min<int64_t>(vectors, threads),
         .views = {from, to},
         .message =
             format("nobody writes a part of '{}': {} threads share out this copy or fill, and not all asked for it",
                    to.name, threads),
         .fix = "have them all make the call, with the same views; or set the option `threads` to those that do"},
        at_);
  }

  static Index through(const Rows& rows, Index index) {
    if (rows) index[0] = rows(index[0]);
    return index;
  }

  const CopyOptions& options_;
  SourceLine at_;
  int along_ = 0;
};

/// How many bytes of a vector lie inside the tensor; or if that is all or none, whether it is none. cp.async writes
/// zeros for the rest.
Value source_size(const View& view, const Index& index, int width) {
  if (!view.clips) return constant(boolean, false);
  const Axis& inner = view.axis(-1);
  const Value limit = inner.end ? min(inner.extent, *inner.end) : inner.extent.value();
  if (known_multiple(limit) % width == 0) return !view.contains(index);
  const Value left = min(limit - inner.start - index.back(), width).to(i32);
  in_bytes(limit, view, "innermost extent");
  return select(view.contains(index), left * view.type.bits() / 8, 0);
}

}  // namespace

Mask columns_below(const Operand& limit) {
  return {.holds = [limit](const Index& index) { return index.back() < limit; }, .columns = known_multiple(limit)};
}

Mask operator!(const Mask& mask) {
  return {
      .holds = [holds = mask.holds](const Index& index) { return holds ? !holds(index) : constant(boolean, false); },
      .columns = mask.columns};
}

Rows listed_in(const View& indices, SourceLine at) {
  if (indices.rank() != 1 || !indices.type.is_integer() || indices.type.bits() < 8)
    fail(CallSite(at).line(), "rows are listed in one dimension of integers of 8 bits or more, not in {}", indices);
  return [indices](const Operand& row) {
    const Value listed = indices.load({row}).to(indices.type == i32 || indices.type.bits() < 32 ? i32 : i64);
    return indices.clips ? select(indices.contains({row}), listed, -1) : listed;
  };
}

void copy(const View& from, const View& to, const CopyOptions& options, SourceLine at) {
  const CallSite site(at);
  const Division division(from, to, options, site.line());
  const std::vector<Vector> vectors = division.vectors();
  for (size_t first = 0; first < vectors.size(); first += kLoadsInFlight) {
    std::vector<std::vector<Value>> loaded;
    for (size_t next = first; next < std::min(first + kLoadsInFlight, vectors.size()); ++next)
      loaded.push_back(division.from.load_run(vectors[next].from, division.width, {.when = vectors[next].when}));
    for (size_t next = 0; next < loaded.size(); ++next) {
      std::vector<Value> converted;
      for (const Value& element : loaded[next]) converted.push_back(element.to(to.type));
      division.to.store_run(vectors[first + next].to, converted, {.when = vectors[first + next].when});
    }
  }
}

void fill(const View& to, const Operand& value, const CopyOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.from_rows || options.to_rows) fail(site.line(), "only a copy can gather or scatter");
  const Division division(to, to, options, site.line());
  const std::vector<Value> elements(division.width, value.as(to.type, "the value of a fill"));
  for (const Vector& vector : division.vectors()) division.to.store_run(vector.to, elements, {.when = vector.when});
}

Layout copy_layout(const View& view, const CopyOptions& options, SourceLine at) {
  const CallSite site(at);
  const Division division(view, view, options, site.line());
  const Layout strided = Layout::strided(division.shape, division.width, division.threads);
  std::array digits{strided.thread_digits(), strided.slot_digits()};
  for (std::vector<Layout::Digit>& list : digits) {
    for (Layout::Digit& digit : list) digit.dim = division.declared(digit.dim);
  }
  return {view.shape(), digits[0], digits[1]};
}

void copy_async(const View& from, const View& to, const CopyOptions& options, SourceLine at) {
  const CallSite site(at);
  if (from.space != Space::global || to.space != Space::shared || from.type != to.type || options.to_rows) {
    fail(site.line(),
         "an asynchronous copy goes from global memory to this block's shared memory, and neither converts nor "
         "scatters, but got {} and {}; use copy",
         from, to);
  }
  const Division division(from, to, options, site.line());
  const int bits = division.width * from.type.bits();
  if (division.aligned % division.width != 0 || bits < 32) {
    fail(site.line(),
         "an asynchronous copy moves aligned vectors of 4, 8 or 16 bytes, but from {} to {} a vector has {} elements, "
         "and {} are known to be adjacent and aligned; declare the tensor's alignment, or use copy",
         from, to, division.width, division.aligned);
  }
  for (const Vector& vector : division.vectors()) {
    check_bounds(division.from, vector.from, 1, vector.when & division.from.contains(vector.from), at);
    check_bounds(division.to, vector.to, division.width, vector.when, at);
    const Value size = source_size(division.from, vector.from, division.width);
    instruction("cp_async", {bits / 8, size.type() == boolean},
                {division.to.address(vector.to), division.from.address(vector.from), size},
                {.when = vector.when, .buffer = to.buffer});
  }
}

void commit_copies(SourceLine at) { instruction("cp_async.commit", {}, {}, {}, at); }
void wait_copies(int pending, SourceLine at) { instruction("cp_async.wait", {pending}, {}, {}, at); }

void arrive_after_copies(const Barrier& barrier, SourceLine at) {
  instruction("cp_async.arrive", {}, {barrier.address()}, {}, at);
}

}  // namespace heddle
