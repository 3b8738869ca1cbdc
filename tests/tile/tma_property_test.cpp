// Random TMA loads and stores against a host model of the shared image and of the stored tensor.
// HEDDLE_PROPERTY_CASES and HEDDLE_PROPERTY_SEED set the number of cases and the seed of the first.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <random>
#include <sstream>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Bytes = std::vector<uint8_t>;

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// A permutation of `size` that moves only the first `moved`.
  std::vector<int> order(size_t size, size_t moved) {
    std::vector<int> made(size);
    std::iota(made.begin(), made.end(), 0);
    for (size_t index = 1; index < moved; ++index) std::swap(made[index], made[between(0, index)]);
    return made;
  }
  Bytes bytes(int64_t count) {
    Bytes made(count);
    for (uint8_t& byte : made) byte = static_cast<uint8_t>(random_());
    return made;
  }

 private:
  std::mt19937_64 random_;
};

struct Dimension {
  int64_t extent = 1, stride = 1, start = 0, size = 1;
  /// 0 where it is not tiled.
  int64_t tile = 0;
  bool squeezed = false, fixed_extent = false, fixed_start = false, from_the_end = false;
};

struct Case {
  DType type;
  /// The last has stride 1. The kernel's parameter has them in the order `declared`.
  std::vector<Dimension> dims;
  std::vector<int> declared;
  Shape tile;
  Rounding rounding = Rounding::exact;
  /// Of the dimensions that are left after slicing and tiling.
  std::vector<int> order;
  /// The shared buffer's.
  Shape shape;
  int swizzle = 0;
  std::array<int, 3> cluster{1, 1, 1};
  ClusterAxes multicast = ClusterAxes::none;
  int64_t elements = 0;

  /// The elements in 16 bytes.
  int64_t unit() const { return 128 / type.bits(); }
  int64_t bytes() const { return element_count(shape) * type.bits() / 8; }
  int blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
  int group() const {
    int size = 1;
    for (int axis = 0; axis < 3; ++axis) size *= (static_cast<int>(multicast) >> axis & 1) != 0 ? cluster[axis] : 1;
    return size;
  }
  int64_t axes() const { return std::ssize(dims) + std::ssize(tile); }
};

std::string describe(const Case& c) {
  std::ostringstream text;
  text << to_string(c.type) << " into " << to_string(c.shape) << ", swizzle " << c.swizzle << ", group " << c.group();
  for (const Dimension& d : c.dims) {
    text << "\n  extent " << d.extent << ", stride " << d.stride << ", start " << d.start << ", size " << d.size
         << ", tile " << d.tile << (d.squeezed ? ", squeezed" : "");
  }
  return text.str();
}

Dimension draw_dimension(Dice& dice, const Case& c, bool is_inner, bool squeezed, bool tiled) {
  Dimension d{.squeezed = squeezed, .fixed_extent = dice.one_in(3), .fixed_start = dice.one_in(2)};
  const int64_t unit = is_inner ? c.unit() : 1;
  const int64_t line = is_inner ? unit * std::max(1, c.swizzle / 16) : 1;
  const int64_t run = line * (is_inner ? dice.pick({1, 1, 2, 3, 8}) : dice.pick({1, 2, 2, 3, 4, 4, 8}));
  d.tile = tiled ? run : 0;
  d.size = squeezed ? 1 : run * (tiled ? dice.between(1, 3) : 1);
  if (c.dims.size() <= 2 && !squeezed && !tiled && dice.one_in(8)) d.size = is_inner ? 40 * c.unit() : 272;
  const int64_t step = tiled ? d.tile : unit;
  const int64_t smallest = is_inner ? std::max(1, 8 / c.type.bits()) : 1;
  d.extent = dice.between(std::max<int64_t>(1, d.size / 2 / smallest), (d.size + 2 * step) / smallest) * smallest;
  if (tiled && c.rounding == Rounding::exact && d.extent > d.tile) d.extent -= d.extent % d.tile;
  d.start = dice.between(0, std::max<int64_t>(0, d.extent - d.size / 2 - 1) / step) * step;
  if (dice.one_in(12)) d.start = d.fixed_start ? d.extent / step * step : -step;
  d.from_the_end = d.fixed_start && d.fixed_extent && d.start < d.extent && dice.one_in(2);
  // A slice may end in a partial tile, which rounding down drops.
  if (tiled && c.rounding == Rounding::down) d.size += dice.between(0, d.tile - 1);
  return d;
}

Case draw_any(Dice& dice) {
  Case c{.type = dice.pick({i2, i4, e2m1, u8, i8, e4m3, e5m2, e8m0, i16, f16, bf16, i32, f32, i64, f64})};
  const int64_t rank = dice.pick({1, 2, 2, 2, 3, 3, 4, 5, 6, 7});
  c.dims.resize(rank);
  c.swizzle = dice.pick({0, 0, 16, 32, 64, 128, 128});
  c.rounding = dice.one_in(3) ? Rounding::down : Rounding::exact;
  int64_t tiles_left = dice.pick({0, 0, 1, 2});
  for (int64_t dim = rank - 1; dim >= 0; --dim) {
    const bool squeezed = dim + 1 < rank && dice.one_in(rank > 3 ? 2 : 4);
    const Dimension& d = c.dims[dim] =
        draw_dimension(dice, c, dim + 1 == rank, squeezed, !squeezed && tiles_left-- > 0);
    if (d.tile != 0) c.tile.insert(c.tile.begin(), d.tile);
  }
  // Outer dimensions lie in memory in any order, with padding.
  c.elements = (c.dims.back().extent / c.unit() + dice.between(1, 2)) * c.unit();
  for (const int dim : dice.order(rank - 1, rank - 1)) {
    c.dims[dim].stride = c.elements;
    c.elements = c.elements * c.dims[dim].extent + dice.between(0, 1) * c.unit();
  }
  c.declared = dice.order(rank, rank);
  Shape shape;
  for (const Dimension& d : c.dims) {
    if (!d.squeezed) shape.push_back(d.size / std::max<int64_t>(d.tile, 1));
  }
  shape.insert(shape.end(), c.tile.begin(), c.tile.end());
  c.order = dice.order(shape.size(), dice.one_in(2) ? shape.size() - 1 : 0);
  for (const int dim : c.order) c.shape.push_back(shape[dim]);
  if (dice.one_in(2)) {
    c.cluster = dice.pick<std::array<int, 3>>({{2, 1, 1}, {1, 2, 1}, {3, 1, 1}, {4, 1, 1}, {2, 2, 1}, {2, 2, 2}});
    c.multicast = static_cast<ClusterAxes>(dice.between(1, 7));
  }
  return c;
}

/// Where an element of the shared buffer lies, in bits, before the swizzle.
int64_t unswizzled_bit(const Case& c, const Shape& index) {
  int64_t position = 0;
  for (size_t dim = 0; dim < index.size(); ++dim) position = position * c.shape[dim] + index[dim];
  if (c.swizzle == 0) return position * c.type.bits();
  const int64_t line = c.swizzle * 8 / c.type.bits();
  const int64_t rows = c.shape[c.shape.size() - 2];
  const int64_t matrix = position - position % (rows * c.shape.back());
  return (matrix + (index.back() / line * rows + index[index.size() - 2]) * line + index.back() % line) * c.type.bits();
}

/// Whether every box, and every block's share of a multicast, starts on 128 bytes.
bool is_legal(const Case& c) {
  const auto rank = std::ssize(c.shape);
  if (c.bytes() > 8192 + (c.dims.size() <= 2 ? 16384 : 0) || c.elements * c.type.bits() > 1 << 20) return false;
  if (c.swizzle != 0 && (rank < 2 || c.shape.back() * c.type.bits() % (c.swizzle * 8) != 0)) return false;
  const auto steps_well = [&](int64_t dim, int64_t step) {
    Shape index(rank);
    index[dim] = step;
    return step >= c.shape[dim] || unswizzled_bit(c, index) % 1024 == 0;
  };
  if (c.swizzle != 0 && !steps_well(rank - 1, c.swizzle * 8 / c.type.bits())) return false;
  int64_t left = c.group();
  for (int64_t dim = 0; dim < rank; ++dim) {
    const bool is_fused = c.axes() > 5 && dim < rank - 4;
    const bool is_cut = c.swizzle == 0 && c.shape.back() > 256 && dim + 1 < rank;
    if ((is_fused || is_cut) && !steps_well(dim, 1)) return false;
    if (left == 1 || (dim + 1 == rank && c.swizzle != 0)) continue;
    const int64_t parts = std::min(left, c.shape[dim]);
    if (c.shape[dim] % parts != 0 || left % parts != 0 || !steps_well(dim, c.shape[dim] / parts)) return false;
    left /= parts;
  }
  return left == 1;
}

Case draw(Dice& dice) {
  const bool multicasts = dice.one_in(3);
  const bool fuses = dice.one_in(5);
  for (;;) {
    Case c = draw_any(dice);
    if (is_legal(c) && (c.group() > 1) == multicasts && (c.axes() > 5) == fuses) return c;
  }
}

/// The stored tensor: TMA stores need whole units of 16 bytes, and starts that are not negative.
Case for_storing(Case c) {
  c.dims.back().extent = (c.dims.back().extent + c.unit() - 1) / c.unit() * c.unit();
  for (Dimension& d : c.dims) d.start = std::max<int64_t>(d.start, 0);
  return c;
}

/// The element of the tensor that an element of the shared buffer stands for, or -1.
int64_t tensor_element(const Case& c, const Shape& index) {
  Shape plain(index.size());
  for (size_t dim = 0; dim < index.size(); ++dim) plain[c.order[dim]] = index[dim];
  size_t next = 0;
  size_t next_within = plain.size() - c.tile.size();
  int64_t element = 0;
  for (const Dimension& d : c.dims) {
    int64_t position = d.squeezed ? 0 : plain[next++];
    if (d.tile != 0) position = position * d.tile + plain[next_within++];
    position += d.start;
    if (position < 0 || position >= (d.tile != 0 && d.extent > d.tile ? d.extent / d.tile * d.tile : d.extent))
      return -1;
    element += position * d.stride;
  }
  return element;
}

void move_bits(const Bytes& from, int64_t source, Bytes& to, int64_t destination, int bits) {
  for (int bit = 0; bit < bits; bit += 8) {
    const int mask = ((1 << std::min(bits, 8)) - 1) << destination % 8;
    uint8_t& byte = to[(destination + bit) / 8];
    byte = static_cast<uint8_t>((byte & ~mask) | (from[(source + bit) / 8] >> source % 8 << destination % 8 & mask));
  }
}

/// The shared image of `x`; and `y` gets what a store of it writes.
Bytes model(const Case& loaded, const Case& stored, const Bytes& x, Bytes& y) {
  Bytes image(loaded.bytes());
  const int bits = loaded.type.bits();
  Shape index(loaded.shape.size());
  for (int64_t count = 0; count < element_count(loaded.shape); ++count) {
    for (int64_t dim = std::ssize(index) - 1, rest = count; dim >= 0; rest /= loaded.shape[dim--])
      index[dim] = rest % loaded.shape[dim];
    int64_t bit = unswizzled_bit(loaded, index);
    if (loaded.swizzle > 16) bit ^= (bit / 1024 % (loaded.swizzle / 16)) * 128;
    if (const int64_t source = tensor_element(loaded, index); source >= 0)
      move_bits(x, source * bits, image, bit, bits);
    if (const int64_t goal = tensor_element(stored, index); goal >= 0) move_bits(image, bit, y, goal * bits, bits);
  }
  return image;
}

/// Declares a tensor, and returns the view of it that matches the shared buffer.
View declare(Signature& sig, const std::string& name, const Case& c) {
  Index extents;
  Index strides;
  std::vector<int> back(c.dims.size());
  for (const int dim : c.declared) {
    const Dimension& d = c.dims[dim];
    back[dim] = static_cast<int>(extents.size());
    extents.push_back(d.fixed_extent ? Operand(d.extent) : Operand(sig.dim(name + std::to_string(dim))));
    strides.emplace_back(d.fixed_extent || d.stride == 1 ? d.stride : TensorOptions::kAny);
  }
  std::vector<Slice> slices;
  for (const Dimension& d : c.dims) {
    // The grid has one cluster, so the division gives 0, but only the device knows.
    const Operand start = d.fixed_start ? Operand(d.start - (d.from_the_end ? d.extent : 0))
                                        : Operand(block_index() / 8 * std::max<int64_t>(d.tile, 1) + d.start);
    slices.push_back(d.squeezed ? Slice(start) : range(start, d.size));
  }
  const View tensor = sig.in_out(name, c.type, extents, {.strides = strides});
  return tensor.permuted(back).slice(slices).tiled(c.tile, c.rounding).permuted(c.order);
}

Tensor tensor_over(const Buffer& memory, const Case& c) {
  Shape extents;
  Shape strides;
  for (const int dim : c.declared) {
    extents.push_back(c.dims[dim].extent);
    strides.push_back(c.dims[dim].stride);
  }
  return {memory.data, c.type, extents, strides, memory.device};
}

Kernel round_trip(const Case& loaded, const Case& stored, Dice& dice) {
  return kernel([&](Signature& sig) {
    cluster(loaded.cluster[0], loaded.cluster[1], loaded.cluster[2]);
    block(32);
    // Both sides of a copy may be permuted alike, to no effect.
    const std::vector<int> both = dice.order(loaded.shape.size(), loaded.shape.size() - 1);
    const View x = declare(sig, "x", loaded).permuted(both);
    const View y = declare(sig, "y", stored).permuted(both);
    const int64_t words = loaded.bytes() / 4;
    const View images = sig.output("images", u32, {loaded.blocks(), words}, {.alignment = 16});
    const View buffer = shared("tile", loaded.type, loaded.shape, swizzle(loaded.swizzle));
    const View raw = shared("raw", u32, {words}, {.over = buffer});
    const Barriers landed("landed", 1, 1);
    if (dice.one_in(4)) tma_prefetch(x, buffer.permuted(both), {.multicast = loaded.multicast});
    tma_load(x, buffer.permuted(both), landed[0], {.multicast = loaded.multicast});
    landed[0].wait(0);
    for_(thread_index() * 4, words, 128, [&](Value word) {
      const Value first = assume_multiple(word, 4);
      images.store_run({cluster_rank(), first}, raw.load_run({first}, 4));
    });
    tma_store(buffer.permuted(both), y, {.when = cluster_rank() == loaded.blocks() - 1});
    wait_stores(0);
    sync_cluster();
  });
}

Buffer upload(const Bytes& bytes) {
  Buffer buffer = device().allocate(u8, {std::ssize(bytes)});
  buffer.write_bytes(bytes);
  return buffer;
}

/// The first byte that differs, or -1.
int64_t difference(const Bytes& found, const Bytes& expected) {
  return found == expected ? -1 : std::ranges::mismatch(found, expected).in1 - found.begin();
}

int64_t setting(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text ? std::stoll(text) : usual;
}

}  // namespace

TEST_CASE("random TMA copies give the shared image and the stored tensor of the host model") {
  const int64_t first = setting("HEDDLE_PROPERTY_SEED", 0);
  const int64_t count = setting("HEDDLE_PROPERTY_CASES", 200);
  int64_t with_data = 0;
  for (int64_t seed = first; seed < first + count; ++seed) {
    Dice dice(seed);
    const Case loaded = draw(dice);
    const Case stored = for_storing(loaded);
    INFO("seed " << seed << ": " << describe(loaded));
    const Bytes x = dice.bytes(loaded.elements * loaded.type.bits() / 8);
    Bytes y = dice.bytes(std::ssize(x));
    const Buffer x_memory = upload(x);
    const Buffer y_memory = upload(y);
    const Buffer images = poisoned(u32, {loaded.blocks(), loaded.bytes() / 4});
    const Bytes image = model(loaded, stored, x, y);
    with_data += image != Bytes(image.size()) ? 1 : 0;
    Bytes all_images;
    for (int rank = 0; rank < loaded.blocks(); ++rank) all_images.insert(all_images.end(), image.begin(), image.end());
    try {
      const Kernel recorded = round_trip(loaded, stored, dice);
      if (seed % 25 == 0) compile(recorded);  // The simulator alone never meets the assembler.
      compile(recorded, device())({}, tensor_over(x_memory, loaded), tensor_over(y_memory, stored), images);
      device().synchronize();
    } catch (const Error& error) {
      FAIL_CHECK(error.what());
      continue;
    }
    CHECK(difference(images.read_bytes(), all_images) == -1);
    CHECK(difference(y_memory.read_bytes(), y) == -1);
  }
  if (count >= 100) CHECK(with_data > count / 2);
}
