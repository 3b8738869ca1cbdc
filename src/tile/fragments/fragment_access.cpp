// Fragments to and from memory.

#include <algorithm>
#include <array>
#include <map>

#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/packed.h"
#include "heddle/dsl/threads.h"
#include "heddle/tile/fragment.h"
#include "src/tile/fragments/places.h"

namespace heddle {

using namespace detail;

namespace {

/// Whether the layout is a stack of matrices, each of which is spread over the threads alike.
bool is_stack(const Layout& layout) {
  return layout.shape().size() > 2 && !layout.is_ragged() &&
         std::ranges::count(layout.thread_digits(), 0, &Layout::Digit::dim) == 0;
}

/// Whether a thread's neighbouring slots run down a column, or else a quad's single elements do. Accesses then work on
/// the transposes.
bool runs_down(const Layout& layout) {
  const std::vector<Layout::Digit>& slots = layout.slot_digits();
  if (layout.shape().size() != 2 || slots.empty()) return false;
  return slots[0].dim == 0 && (slots[0].stride == 1 || has_quads(layout.transposed(), 1));
}

/// One ldmatrix or stmatrix: the words that it moves, and this lane's address.
struct MatrixAccess {
  int first_word, words;
  bool transposed;
  Value address;
};

/// Whether every thread makes an ordinary access to shared memory, with nothing to test first.
bool is_plain_shared(const View& view, const AccessOptions& options) {
  return view.space == Space::shared && !view.clips && options.when.constant() == 1 && options.order == Order::weak;
}

/// The accesses that move a whole fragment, if each of its words is a lane's part of an aligned 8x8 matrix.
std::vector<MatrixAccess> as_matrices(const View& view, const Layout& layout, const AccessOptions& options) {
  const int per_word = 32 / view.type.bits();
  if (!is_plain_shared(view, options) || view.type == boolean || !has_quads(layout, per_word)) return {};
  const bool transposed = view.axis(1).stride.constant() != 1;
  if (transposed && (view.axis(0).stride.constant() != 1 || per_word != 2)) return {};
  const Value lane = lane_index();
  Index origin = layout.thread_offset(thread_in_role() & ~(kWarpThreads - 1));
  origin[transposed ? 1 : 0] = origin[transposed ? 1 : 0] + (lane & 7);
  // The first lane of a warp starts a matrix in both directions.
  origin[transposed ? 0 : 1] = with_multiple(origin[transposed ? 0 : 1], 4 * per_word);

  std::vector<MatrixAccess> accesses;
  const int total = layout.slots() / per_word;
  for (int first = 0, words = 0; first < total; first += words) {
    const auto step = [&](int to, int from, size_t dim) {
      return layout.slot_offset(per_word * (first + to))[dim] - layout.slot_offset(per_word * (first + from))[dim];
    };
    const bool is_grid = total - first >= 4 && step(3, 2, 0) == step(1, 0, 0) && step(3, 2, 1) == step(1, 0, 1);
    words = is_grid ? 4 : std::min(total - first, 2);
    Index index = origin;
    for (size_t dim = 0; dim < 2; ++dim) {
      if (words >= 2) index[dim] = index[dim] + (lane >> 3 & 1) * step(1, 0, dim);
      if (words == 4) index[dim] = index[dim] + (lane >> 4) * step(2, 0, dim);
    }
    accesses.push_back({first, words, transposed, view.address(added(index, layout.slot_offset(per_word * first)))});
    if (known_multiple(accesses.back().address) % 16 != 0) return {};
  }
  check_bounds(view, true, {});
  return accesses;
}

std::vector<Value> read_layers(const View& from, const Layout& stack, const AccessOptions& options) {
  std::vector<std::vector<Value>> layers;
  for (int64_t index = 0; index < stack.shape()[0]; ++index)
    layers.push_back(load(from[index], stack.without(0), options).values());
  // Removing a dimension keeps the order of the other digits, so each layer's slots come up in order.
  std::vector<size_t> taken(layers.size());
  std::vector<Value> values;
  for (int slot = 0; slot < stack.slots(); ++slot) {
    const int64_t index = stack.slot_offset(slot)[0];
    values.push_back(layers[index][taken[index]++]);
  }
  return values;
}

void write_layers(const Fragment& from, const View& to, const AccessOptions& options) {
  const Layout layer = from.layout().without(0);
  const std::vector<Value> values = from.values();
  std::vector<std::vector<Value>> layers(from.shape()[0]);
  for (int slot = 0; slot < std::ssize(values); ++slot)
    layers[from.layout().slot_offset(slot)[0]].push_back(values[slot]);
  for (int64_t index = 0; index < std::ssize(layers); ++index) store({layer, layers[index]}, to[index], options);
}

/// Reads 4-bit elements in the layout of a 16-bit operand, where each lane of a quad holds one byte of every word. All
/// four lanes load the same 16 bytes and pick out their own, which takes a quarter of the loads. Empty for any other.
std::vector<Value> read_quad_bytes(const View& from, const Layout& layout, const AccessOptions& options) {
  constexpr int kPerWord = 8, kPerVector = 32;
  if (!is_plain_shared(from, options) || from.type.bits() != 4 || !has_quads(layout, 2) ||
      std::ranges::count(layout.thread_digits(), 1, &Layout::Digit::dim) != 1 || layout.shape()[1] % kPerVector != 0 ||
      from.axis(1).stride.constant() != 1 || known_multiple(from.axis(1).start) % kPerVector != 0) {
    return {};
  }
  const Operand row = layout.thread_offset(thread_in_role())[0];
  std::map<Shape, std::vector<Value>> vectors;
  const auto word_of = [&](int slot) {
    const Shape offset = layout.slot_offset(slot);
    const int64_t within = offset[1] % kPerVector;
    std::vector<Value>& vector = vectors[{offset[0], offset[1] - within}];
    if (vector.empty()) vector = from.load_run({row + offset[0], offset[1] - within}, kPerVector);
    return pack({vector.begin() + within, vector.begin() + within + kPerWord});
  };
  const Value own_bytes = (lane_index() & 3) * 0x11 + 0x40;
  std::vector<Value> values;
  // A lane may write its own elements just before or after, and its neighbours read those too.
  sync_warp();
  for (int slot = 0; slot < layout.slots(); slot += kPerWord) {
    const std::array words{word_of(slot), word_of(slot + 2), word_of(slot + 4), word_of(slot + 6)};
    const Value low = permute_bytes(words[0], words[1], own_bytes);
    const Value high = permute_bytes(words[2], words[3], own_bytes);
    for (const Value& element : unpack(permute_bytes(low, high, 0x5410), from.type)) values.push_back(element);
  }
  sync_warp();
  return values;
}

std::vector<Value> read(const View& from, const Layout& layout, const AccessOptions& options) {
  std::vector<Value> values;
  for (const MatrixAccess& access : as_matrices(from, layout, options)) {
    for (const Value& word :
         instruction("ldmatrix", {access.words, access.transposed}, {access.address}, {.buffer = from.buffer})) {
      for (const Value& element : unpack(word, from.type)) values.push_back(element);
    }
  }
  if (values.empty()) values = read_quad_bytes(from, layout, options);
  if (!values.empty()) return values;
  Places places(from, layout);
  places.avoid_bank_conflicts(from);
  for (int slot = 0; slot < layout.slots(); slot += places.run) {
    for (const Value& element : from.load_run(places.index(slot), places.run, places.options(slot, options)))
      values.push_back(element);
  }
  return places.reordered(values);
}

void write(const Fragment& from, const Layout& layout, const View& to, const AccessOptions& options) {
  const std::vector<MatrixAccess> matrices =
      target().has(Feature::stmatrix) ? as_matrices(to, layout, options) : std::vector<MatrixAccess>();
  for (const MatrixAccess& access : matrices) {
    std::vector<Operand> operands{access.address};
    for (int word = 0; word < access.words; ++word)
      operands.emplace_back(from.registers().get(access.first_word + word).bitcast(u32));
    instruction("stmatrix", {access.words, access.transposed}, operands, {.buffer = to.buffer});
  }
  if (!matrices.empty()) return;
  Places places(to, layout);
  places.avoid_bank_conflicts(to);
  const std::vector<Value> values = places.reordered(from.values());
  for (int slot = 0; slot < layout.slots(); slot += places.run)
    to.store_run(places.index(slot), {values.begin() + slot, values.begin() + slot + places.run},
                 places.options(slot, options));
}

}  // namespace

Fragment load(const View& from, const Layout& layout, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  check_shape(from, layout, site.line());
  if (is_stack(layout)) return {layout, read_layers(from, layout, options)};
  return {layout,
          runs_down(layout) ? read(from.transposed(), layout.transposed(), options) : read(from, layout, options)};
}

Fragment load(const View& from, SourceLine at) {
  const CallSite site(at);
  Layout layout = Layout::strided({element_count(from.shape())}, from.type);
  if (layout.is_ragged() && from.rank() > 0) return load(from, Layout::strided(from.shape(), from.type));
  if (layout.can_reshape(from.shape())) layout = layout.reshaped(from.shape());
  return load(from, layout);
}

void store(const Fragment& from, const View& to, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  const AccessOptions once = store_options(from, to, options, site.line());
  const Layout& layout = from.layout();
  if (is_stack(layout)) return write_layers(from, to, options);
  runs_down(layout) ? write(from, layout.transposed(), to.transposed(), once) : write(from, layout, to, once);
}

Fragment load_where(const View& from, const Fragment& mask, const AccessOptions& options, SourceLine at) {
  const CallSite site(at);
  check_shape(from, mask.layout(), site.line());
  const Places places(from, mask.layout());
  std::vector<Value> values;
  for (const Value& wanted : mask.values()) {
    const auto slot = static_cast<int>(values.size());
    values.push_back(from.load(places.index(slot), places.options(slot, only_where(wanted, options))));
  }
  return {mask.layout(), values};
}

void store_where(const Fragment& from, const View& to, const Fragment& mask, const AccessOptions& options,
                 SourceLine at) {
  const CallSite site(at);
  const AccessOptions once = store_options(from, to, options, site.line());
  const Places places(to, from.layout());
  const std::vector<Operand> wanted = Elements(mask).spread_over(from.layout());
  const std::vector<Value> values = from.values();
  for (int slot = 0; slot < std::ssize(values); ++slot)
    to.store(places.index(slot), values[slot], places.options(slot, only_where(wanted[slot], once)));
}

}  // namespace heddle
