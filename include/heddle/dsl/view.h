#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/dsl/value.h"
#include "heddle/ir/modifiers.h"
#include "heddle/runtime/plan.h"
#include "heddle/runtime/tensor.h"

namespace heddle {

/// A position in each dimension, outermost first.
using Index = std::vector<Operand>;

namespace detail {

/// The edges of outer windows that a part is taken to keep within. Nothing clips there; the simulator checks accesses.
struct Bounds {
  std::optional<Operand> begin, end;
};

struct DeviceMap;

}  // namespace detail

/// What to take of one dimension: all of it, a range, or one position, which removes the dimension.
struct Slice {
  enum class Kind : uint8_t { unset, all, range, position };
  Kind kind = Kind::unset;
  Operand start = 0, size = 0;
  detail::Bounds bounds;

  Slice() = default;
  Slice(Kind kind, const Operand& start, const Operand& size) : kind(kind), start(start), size(size) {}
  /// One position. A negative C++ number counts from the end.
  template <class T>
    requires std::convertible_to<const T&, Operand>
  Slice(const T& position, SourceLine at = {}) : kind(Kind::position), start(position, at), size(1) {}
  Slice(const Operand& position) : kind(Kind::position), start(position), size(1) {}

  /// The part `inner` of this range.
  Slice operator()(const Slice& inner) const;
};

/// The whole dimension.
inline const Slice all{Slice::Kind::all, 0, 0};
/// `size` positions from `start`. A negative C++ number as the start counts from the end.
inline Slice range(const Operand& start, const Operand& size) { return {Slice::Kind::range, start, size}; }
/// Piece `index` of the pieces of `size` positions. A negative C++ number counts from the end.
Slice chunk(const Operand& index, int64_t size);

/// One dimension of the memory under a view, and the window that the view has on it.
struct Axis {
  /// Positions outside [0, extent) do not exist.
  Operand extent = 0;
  /// In elements.
  Operand stride = 1;
  Operand start = 0, size = 0;
  /// Positions from here on exist, but belong to no view that this one was cut from.
  std::optional<Operand> end;
  bool whole = true;
  /// One position was taken: the axis is no longer a dimension of the view.
  bool squeezed = false;
  /// Where it is not 0, every `panel` positions start a new panel, `panel_stride` elements after the last.
  int64_t panel = 0, panel_stride = 0;
  /// Its number in the declaration, for messages.
  int source = 0;
  detail::Bounds bounds;
};

/// What `View::tiled` does with a partial last tile: refuse it, or leave it out.
enum class Rounding : uint8_t { exact, down };

/// Whose copy of a symmetric tensor a view stands for.
enum class Reach : uint8_t { own, peer, all_devices };

struct AccessOptions {
  /// Threads where this is false touch nothing.
  Operand when = true;
  /// What a load gives where it touches nothing.
  Operand fill = 0;
  Order order = Order::weak;
  Scope scope = Scope::gpu;
  Eviction eviction = Eviction::normal;
};

/// Elements in global or shared memory. A view is a description: making and cutting one moves no data. Cuts
/// are const, so that `y[i] = x[i]`, which would move none either, does not compile: call `copy`.
struct View {
  std::string name;
  Space space = Space::global;
  DType type;
  Access access = Access::in_out;
  /// The byte address of position 0 of every axis.
  Operand base = 0;
  std::vector<Axis> axes;
  /// 32, 64 or 128 where 16-byte pieces are permuted as TMA and wgmma do it; otherwise 0.
  int swizzle = 0;
  /// Out of bounds, loads give their fill and stores do nothing. Global views clip. Shared ones do not: the
  /// simulator reports an access that leaves the buffer.
  bool clips = true;
  /// The kernel's number for the memory, or -1.
  int buffer = -1;
  Reach reach = Reach::own;
  detail::Origin origin;
  /// The descriptor that its TMA copies use, if it was cut from a `device_tensor_map`.
  std::shared_ptr<const detail::DeviceMap> device_map{};

  int rank() const;
  /// The axis behind a dimension; -1 is the last.
  const Axis& axis(int dim, SourceLine at = {}) const;
  Operand size(int dim, SourceLine at = {}) const { return axis(dim, at).size; }
  /// The sizes, which must be known while recording.
  Shape shape(SourceLine at = {}) const;

  /// Cuts the leading dimensions; the rest stay whole.
  const View operator()(const Slice& a, const Slice& b = {}, const Slice& c = {}, const Slice& d = {},
                        const Slice& e = {}, SourceLine at = {}) const;
  const View operator[](const Slice& first) const { return slice({first}, first.start.at()); }
  const View slice(const std::vector<Slice>& slices, SourceLine at = {}) const;
  /// Dimension j of the result is dimension `order[j]` of this.
  const View permuted(const std::vector<int>& order, SourceLine at = {}) const;
  /// The last two dimensions swapped.
  const View transposed(SourceLine at = {}) const;
  /// The last dimensions cut into tiles, with all the counts before the tile's own dimensions: [3, 256, 64] by
  /// [64, 32] gives [3, 4, 2, 64, 32]. A tensor shorter than a tile is one tile, which clips.
  const View tiled(const Shape& tile, Rounding rounding = Rounding::exact, SourceLine at = {}) const;
  /// The same view without clipping, for accesses known to be inside.
  const View unchecked() const;
  /// Of shared memory: the same elements in block `rank` of the cluster (distributed shared memory).
  const View in_block(const Operand& rank) const;
  /// Of a symmetric tensor: the same elements on the device with this i32 id. A launch checks an id that is a host
  /// value, which TMA needs; any other is asserted here, unless the view is `unchecked`.
  View on_device(const Operand& id) const;
  /// Of a symmetric tensor: the same elements on every device, for `tma_store`, `send_signal`, and weak stores of 4, 8
  /// or 16 bytes. Launches need the tensor's multicast address.
  View on_all_devices(SourceLine at = {}) const;

  /// The byte address of an element, unchecked.
  Value address(const Index& index, SourceLine at = {}) const;
  /// Whether an element is within the view and the memory under it.
  Value contains(const Index& index, SourceLine at = {}) const;

  /// Any thread calls these. The forms with several elements run along the last dimension, in the widest accesses
  /// that alignment and bounds are known to allow.
  Value load(const Index& index, const AccessOptions& options = {}, SourceLine at = {}) const;
  std::vector<Value> load_run(const Index& first, int count, const AccessOptions& options = {},
                              SourceLine at = {}) const;
  void store(const Index& index, const Operand& value, const AccessOptions& options = {}, SourceLine at = {}) const;
  void store_run(const Index& first, const std::vector<Value>& values, const AccessOptions& options = {},
                 SourceLine at = {}) const;
  /// Any thread calls it. Combines `value` into an element and returns what was there. It is at least relaxed.
  /// Floats of 16 to 64 bits take `add`, `min`, `max` and `exchange`; in `min` and `max` a NaN loses to a number.
  Value atomic(Combine combine, const Index& index, const Operand& value, const AccessOptions& options = {},
               SourceLine at = {}) const;
  /// The same for adjacent elements, each atomic on its own. 16-bit floats go in pairs where alignment and bounds are
  /// known to allow it.
  std::vector<Value> atomic_run(Combine combine, const Index& first, const std::vector<Value>& values,
                                const AccessOptions& options = {}, SourceLine at = {}) const;
  /// Stores `value` if the element equals `expected`, and returns what was there.
  Value compare_exchange(const Index& index, const Operand& expected, const Operand& value,
                         const AccessOptions& options = {}, SourceLine at = {}) const;
};

/// "shared bf16[128, 64] 'a'".
std::string to_string(const View& view);

/// A view of global memory at an address that the kernel computed or loaded. With no strides it is dense.
/// `assume_multiple` on the address and the strides allows wide accesses.
View global_view(const std::string& name, DType type, const Operand& address, const Index& extents,
                 const Index& strides = {}, SourceLine at = {});

}  // namespace heddle
