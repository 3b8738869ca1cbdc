// Fragments to and from memory.

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/threads.h"
#include "heddle/tile/fragment.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

void check_shape(const View& view, const Layout& layout, SourceLine at) {
  if (view.shape() != layout.shape()) fail(at, "{} and {} differ in shape", view, layout);
}

Index shifted(Index origin, const Shape& offset) {
  for (size_t dim = 0; dim < origin.size(); ++dim) origin[dim] = origin[dim] + offset[dim];
  return origin;
}

/// How many slots in a row are neighbours along the last dimension.
int run_length(const Layout& layout) {
  const std::vector<Layout::Digit>& slots = layout.slot_digits();
  return !slots.empty() && slots[0].dim + 1 == std::ssize(layout.shape()) && slots[0].stride == 1 ? slots[0].extent : 1;
}

/// One ldmatrix or stmatrix: the words that it moves, and this lane's address.
struct MatrixAccess {
  int first_word, words;
  bool transposed;
  Value address;
};

/// The accesses that move a whole fragment, if each of its words is a lane's part of an aligned 8x8 matrix.
std::vector<MatrixAccess> as_matrices(const View& view, const Layout& layout, const AccessOptions& options) {
  const std::vector<Layout::Digit>& threads = layout.thread_digits();
  if (view.space != Space::shared || view.type.bits() != 16 || view.clips || options.when.constant() != 1 ||
      options.order != Order::weak || view.rank() != 2 || threads.size() < 2 || run_length(layout) != 2 ||
      threads[0] != Layout::Digit{4, 1, 2} || threads[1].dim != 0 || threads[1].stride != 1 ||
      threads[1].extent % 8 != 0) {
    return {};
  }
  const bool transposed = view.axis(1).stride.constant() != 1;
  if (transposed && view.axis(0).stride.constant() != 1) return {};
  const Value lane = lane_index();
  Index origin = layout.thread_offset(thread_in_role() & ~(kWarpThreads - 1));
  origin[transposed ? 1 : 0] = origin[transposed ? 1 : 0] + (lane & 7);
  // The first lane of a warp starts a matrix in both directions.
  origin[transposed ? 0 : 1] = assume_multiple(origin[transposed ? 0 : 1], 8);

  std::vector<MatrixAccess> accesses;
  const int total = layout.slots() / 2;
  for (int first = 0, words = 0; first < total; first += words) {
    const auto step = [&](int to, int from, size_t dim) {
      return layout.slot_offset(2 * (first + to))[dim] - layout.slot_offset(2 * (first + from))[dim];
    };
    const bool is_grid = total - first >= 4 && step(3, 2, 0) == step(1, 0, 0) && step(3, 2, 1) == step(1, 0, 1);
    words = is_grid ? 4 : std::min(total - first, 2);
    Index index = origin;
    for (size_t dim = 0; dim < 2; ++dim) {
      if (words >= 2) index[dim] = index[dim] + (lane >> 3 & 1) * step(1, 0, dim);
      if (words == 4) index[dim] = index[dim] + (lane >> 4) * step(2, 0, dim);
    }
    accesses.push_back({first, words, transposed, view.address(shifted(index, layout.slot_offset(2 * first)))});
    if (known_multiple(accesses.back().address) % 16 != 0) return {};
  }
  return accesses;
}

/// Whether this thread is the first of those that hold the same elements.
Operand holds_original(const Layout& layout) {
  Operand original = true;
  int weight = 1;
  for (const Layout::Digit& digit : layout.thread_digits()) {
    if (digit.dim == Layout::Digit::kCopies) original = original & (thread_in_role() / weight % digit.extent == 0);
    weight *= digit.extent;
  }
  return original;
}

}  // namespace

Fragment load(const View& from, const Layout& layout, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  check_shape(from, layout, site.line());
  std::vector<Value> values;
  for (const MatrixAccess& access : as_matrices(from, layout, options)) {
    for (const Value& word :
         instruction("ldmatrix", {access.words, access.transposed}, {access.address}, {.buffer = from.buffer})) {
      for (const Value& element : unpack(word, from.type)) values.push_back(element);
    }
  }
  const Index origin = layout.thread_offset(thread_in_role());
  while (std::ssize(values) < layout.slots()) {
    const Index index = shifted(origin, layout.slot_offset(static_cast<int>(values.size())));
    for (const Value& element : from.load_run(index, run_length(layout), options)) values.push_back(element);
  }
  return {layout, values};
}

void store(const Fragment& from, const View& to, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  const Layout& layout = from.layout();
  check_shape(to, layout, site.line());
  if (from.type() != to.type) fail(site.line(), "cannot store {} in {}; convert it with .to({})", from, to, to.type);
  AccessOptions once = options;
  once.when = options.when & holds_original(layout);
  const std::vector<MatrixAccess> matrices =
      target().arch == Arch::sm_80 ? std::vector<MatrixAccess>() : as_matrices(to, layout, once);
  for (const MatrixAccess& access : matrices) {
    std::vector<Operand> operands{access.address};
    for (int word = 0; word < access.words; ++word)
      operands.emplace_back(from.registers().get(access.first_word + word));
    instruction("stmatrix", {access.words, access.transposed}, operands, {.buffer = to.buffer});
  }
  if (!matrices.empty()) return;
  const std::vector<Value> values = from.values();
  const Index origin = layout.thread_offset(thread_in_role());
  const int run = run_length(layout);
  for (int slot = 0; slot < layout.slots(); slot += run) {
    to.store_run(shifted(origin, layout.slot_offset(slot)), {values.begin() + slot, values.begin() + slot + run}, once);
  }
}

}  // namespace heddle
