// A conversion through shared memory. The order of the elements there is chosen for the two layouts, so that both use
// wide accesses and neither meets a bank conflict.

#include <algorithm>
#include <numeric>

#include "runtime/support.h"
#include "src/tile/collectives/conversion.h"
#include "src/tile/collectives/workspace.h"
#include "src/tile/fragments/places.h"

namespace heddle::detail {

namespace {

constexpr int kBankBytes = 4, kLineBytes = 128, kVectorBytes = 16;

/// One bit of one coordinate.
struct Bit {
  int dim = 0, index = 0;
  bool operator==(const Bit&) const = default;
};
using Bits = std::vector<Bit>;

bool has(const Bits& bits, const Bit& bit) { return std::ranges::count(bits, bit) > 0; }

/// The bits that the slot alone decides, in the order of the slots.
Bits slot_bits(const Layout& layout) {
  Bits bits;
  for (const Digit& digit : layout.slot_digits()) {
    const auto stride = static_cast<uint64_t>(digit.stride);
    for (int index = 0; std::has_single_bit(stride) && digit.extent % (2 << index) == 0; ++index)
      bits.push_back({digit.dim, std::countr_zero(stride) + index});
  }
  return bits;
}

/// The bits that differ among the first `lanes` lanes, which the banks serve together.
Bits lane_bits(const Layout& layout, int lanes) {
  Bits bits;
  for (int lane = 1; lane < std::min(lanes, layout.threads()); lane *= 2) {
    const Shape offset = layout.thread_offset(lane);
    const auto moved = std::ranges::find_if(offset, [](int64_t steps) { return steps != 0; });
    if (moved == offset.end()) continue;
    const Bit bit{static_cast<int>(moved - offset.begin()), std::countr_zero(static_cast<uint64_t>(*moved))};
    if (!has(bits, bit)) bits.push_back(bit);
  }
  return bits;
}

/// Where each element lies. The array is cut into tiles whose sides are powers of two. From the lowest, the bits of a
/// position in a tile are: those that both layouts keep in slots, which make a vector; those of the writing lanes;
/// those of the reading lanes; and the rest. A reading lane's bit that lies too high to pick a bank also flips a bank's
/// bit that the readers do not use, which is the swizzle.
class Arrangement {
 public:
  Arrangement(const Layout& from, const Layout& to, int element_bytes, int64_t budget)
      : tile_bits_(from.shape().size()), within_tile_(from.shape().size()) {
    const Bits read_in_slots = slot_bits(to);
    const bool takes_passes = element_count(from.shape()) * element_bytes > budget;
    for (const Bit& bit : slot_bits(from)) {
      // A vector must not tie together the parts that passes would take in turn.
      if (takes_passes && int64_t{1} << bit.index >= std::max(thread_span(from, bit.dim), thread_span(to, bit.dim)))
        continue;
      if (has(read_in_slots, bit) && vector_length() * element_bytes < kVectorBytes) vector_.push_back(bit);
    }
    const int lanes = kLineBytes / std::max(kBankBytes, vector_length() * element_bytes);
    place_bits(lane_bits(from, lanes), lane_bits(to, lanes), element_bytes);
    choose_piece(from, to, budget / element_bytes);
  }

  /// The part of the array that one pass moves.
  const Shape& piece() const { return piece_; }
  int vector_length() const { return 1 << vector_.size(); }

  /// The slots of the vector that starts at an offset; none if no vector does.
  std::vector<int> vector_at(const Layout& layout, const Shape& offset) const {
    if (std::ranges::any_of(vector_, [&](const Bit& bit) { return (offset[bit.dim] >> bit.index & 1) != 0; }))
      return {};
    std::vector<int> slots;
    for (int element = 0; element < vector_length(); ++element) {
      Shape own = offset;
      for (size_t bit = 0; bit < vector_.size(); ++bit)
        own[vector_[bit].dim] += int64_t{element >> bit & 1} << vector_[bit].index;
      slots.push_back(layout.slot_at(own));
    }
    return slots;
  }

  /// The number of the vector at some coordinates of a piece, as a C++ integer or an `Operand`.
  template <class Number>
  Number position(const std::vector<Number>& coordinates) const {
    Number tile = 0;
    Number within = 0;
    for (size_t dim = 0; dim < coordinates.size(); ++dim) {
      const int64_t tiles = piece_[dim] >> tile_bits_[dim];
      if (tiles > 1) tile = tile * tiles + (coordinates[dim] >> tile_bits_[dim]);
      within = within ^ within_tile_[dim](coordinates[dim]);
    }
    return (tile << (std::reduce(tile_bits_.begin(), tile_bits_.end()) - std::ssize(vector_))) + within;
  }

 private:
  void place_bits(const Bits& writing, const Bits& reading, int element_bytes) {
    Bits order = vector_;
    const auto append = [&](const Bit& bit) {
      if (!has(order, bit)) order.push_back(bit);
    };
    std::ranges::for_each(writing, append);
    std::ranges::for_each(reading, append);
    for (const Bit& bit : order) tile_bits_[bit.dim] = std::max(tile_bits_[bit.dim], bit.index + 1);
    for (int dim = 0; dim < std::ssize(tile_bits_); ++dim) {
      for (int index = 0; index < tile_bits_[dim]; ++index) append({dim, index});
    }
    std::vector<int> spare_banks;
    for (size_t place = vector_.size(); place < order.size(); ++place) {
      const Bit& bit = order[place];
      const int64_t bytes = int64_t{element_bytes} << place;
      int flipped = 1 << (place - vector_.size());
      if (bytes >= kBankBytes && bytes < kLineBytes && !has(reading, bit)) spare_banks.push_back(flipped);
      if (bytes >= kLineBytes && has(reading, bit) && !spare_banks.empty()) {
        flipped |= spare_banks.back();
        spare_banks.pop_back();
      }
      within_tile_[bit.dim].add(bit.index, flipped);
    }
  }

  /// Halves the array until it is within the budget, for as long as the halves are whole tiles and whole slots.
  void choose_piece(const Layout& from, const Layout& to, int64_t budget) {
    for (size_t dim = 0; dim < tile_bits_.size(); ++dim)
      piece_.push_back(round_up(from.shape()[dim], int64_t{1} << tile_bits_[dim]));
    for (int dim = 0; dim < std::ssize(piece_); ++dim) {
      const int64_t unit =
          std::lcm(int64_t{1} << tile_bits_[dim], std::lcm(thread_span(from, dim), thread_span(to, dim)));
      while (element_count(piece_) > budget && piece_[dim] > unit)
        piece_[dim] = round_up(divide_up(piece_[dim], 2), unit);
    }
  }

  Bits vector_;
  std::vector<int> tile_bits_;
  std::vector<XorMap> within_tile_;
  Shape piece_;
};

/// One thread's store or load.
struct VectorAccess {
  std::vector<int> slots;
  Operand position, when;
};

/// A layout's accesses, under the origin of the piece that they belong to.
std::map<Shape, std::vector<VectorAccess>> accesses_of(const Layout& layout, const Arrangement& arrangement) {
  std::vector<Shape> origins;
  for (int thread = 0; thread < layout.threads(); ++thread) origins.push_back(layout.thread_offset(thread));
  const Index own_origin = layout.thread_offset(thread_in_role());
  const std::vector<Operand> holds = holds_elements(layout);
  // Accesses whose positions differ by the same amount in all threads share a register for their address.
  std::map<Shape, Value> bases;
  std::map<Shape, std::vector<VectorAccess>> accesses;
  for (int slot = 0; slot < layout.slots(); ++slot) {
    Shape offset = layout.slot_offset(slot);
    const std::vector<int> slots = arrangement.vector_at(layout, offset);
    if (slots.empty() || holds[slot].constant() == 0) continue;
    Shape piece = offset;
    for (size_t dim = 0; dim < offset.size(); ++dim) {
      offset[dim] %= arrangement.piece()[dim];
      piece[dim] -= offset[dim];
    }
    const int64_t first = arrangement.position(offset);
    Shape pattern;
    for (const Shape& origin : origins) pattern.push_back(arrangement.position(added(origin, offset)) - first);
    if (!bases.contains(pattern)) bases.emplace(pattern, arrangement.position(added(own_origin, offset)) - first);
    const int length = arrangement.vector_length();
    accesses[piece].push_back({slots, bases.at(pattern) * length + first * length, holds[slot]});
  }
  return accesses;
}

/// Whether ldmatrix and stmatrix can move a fragment of 16-bit elements, one way round or the other.
bool is_in_matrices(const Layout& layout) {
  return layout.shape().size() == 2 && (has_quads(layout, 2) || has_quads(layout.transposed(), 2));
}

}  // namespace

Values convert_through_memory(const Fragment& from, const Layout& to, const ExchangeOptions& options, SourceLine at) {
  const Workspace workspace(from.layout(), options.scratch, "conversion", at);
  const DType type = stored_type(from.type());
  const Shape& shape = from.shape();
  if (type.bits() == 16 && !options.scratch && is_in_matrices(from.layout()) && is_in_matrices(to) &&
      shape[1] % 16 == 0 && element_count(shape) * 2 <= workspace.budget()) {
    const View tile = workspace.swizzled(type, shape, static_cast<int>(std::gcd<int64_t>(2 * shape[1], kLineBytes)));
    store(from, tile);
    workspace.sync();
    Values values = load(tile, to).values();
    workspace.sync();
    return values;
  }

  const Arrangement arrangement(from.layout(), to, type.bytes(), workspace.budget());
  const View memory = workspace.array(type, element_count(arrangement.piece()));
  const Values given = from.values();
  const Operand original = holds_original(from.layout());
  const auto loads = accesses_of(to, arrangement);
  std::vector<Operand> results(to.slots(), given[0]);
  for (const auto& [piece, stores] : accesses_of(from.layout(), arrangement)) {
    for (const VectorAccess& access : stores) {
      Values vector;
      for (const int slot : access.slots) vector.push_back(to_stored(given[slot]));
      memory.store_run({access.position}, vector, {.when = original & access.when});
    }
    workspace.sync();
    for (const VectorAccess& access : loads.at(piece)) {
      const Values vector = memory.load_run({access.position}, arrangement.vector_length(),
                                            {.when = access.when, .fill = to_stored(given[0])});
      for (size_t index = 0; index < vector.size(); ++index)
        results[access.slots[index]] = from_stored(vector[index], from.type());
    }
    workspace.sync();
  }
  return values_of(results);
}

}  // namespace heddle::detail
