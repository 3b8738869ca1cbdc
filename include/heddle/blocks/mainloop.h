#pragma once

// The mainloop of a matrix product: the loads, the pipeline and the MMAs of a[m, k] * b[n, k]^T, a tile at a time.

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/blocks/epilogue.h"
#include "heddle/tile/scheduler.h"
#include "heddle/tile/tcgen05.h"

namespace heddle {

/// The instructions that multiply.
enum class MatrixUnit : uint8_t {
  /// Any target. Every warp loads with cp.async, and multiplies.
  mma_sync,
  /// Hopper. One warp loads with TMA, and up to three warpgroups multiply.
  wgmma,
  /// Blackwell's data-centre GPUs. One warp loads with TMA, one multiplies, and a warpgroup drains tensor memory.
  tcgen05,
};

/// A hook's view of one step along K.
struct MainloopStep {
  /// The part of the tile that the calling threads multiply.
  Tile part;
  /// The step covers `MainloopOptions::depth` positions along K, from `index` times that.
  Value index;
  /// Of the part's accumulator. A value for each row goes in `layout.without(1)`.
  Layout layout;
};

/// Takes `a` through registers on its way to the MMAs, to dequantise it for example.
struct OperandTransform {
  /// Gets a slice of a step of `a` as it is stored, which starts `offset` positions into the step, and what `load` gave
  /// for that step. Returns it in the type of `b`, in the layout that the MMAs take for that type.
  std::function<Fragment(const Fragment& a, int64_t offset, const std::vector<Fragment>& loaded)> apply;
  /// Optional: loads scales and the like. To hide its latency it runs a step ahead, and so for one step past the last.
  /// That fails if it computes with what it loads, as a fragment of elements under 32 bits does to pack them.
  std::function<std::vector<Fragment>(const MainloopStep&)> load;
  /// `a` comes in the operand layout of its own type, not of `b`'s: each thread gets whole words of a row, which suits
  /// weights that were shuffled ahead of time.
  bool takes_words = false;
};

/// The f32 factors of each step's product, as block-scaled fp8 has them. They may have any strides, and a first
/// dimension more, which a tile's layer picks from. With wgmma, `a` is fastest by column: with the fixed stride 1 along
/// m, and then its address and its other strides in multiples of 16 bytes.
struct BlockScales {
  /// The rows of `b` that share a scale.
  static constexpr int kRows = 128;
  /// [m, steps] and [ceil(n / 128), steps]; and the same for `MainloopOptions::second_b`.
  View a, b;
  std::optional<View> second_b;
};

/// What is left unset, or 0, is chosen to suit the target. `Mainloop::options` tells what was.
struct MainloopOptions {
  /// A block's accumulator: 64, 128, 192 or 256 rows, by a multiple of 8 columns up to 256.
  std::array<int64_t, 2> tile{};
  /// The K of one step.
  int depth = 0;
  /// The most stages to have. Fewer are taken if no more fit in the shared memory that is left.
  int stages = 0;
  /// Blocks along x share their `b`, those along y their `a`, and those along z split K and add their sums in a fixed
  /// order. wgmma takes any such cluster, tcgen05 a pair along x, and mma.sync none.
  std::optional<ClusterShape> cluster;
  /// By default, the best of the target's that can serve the types and the other options.
  std::optional<MatrixUnit> unit;
  /// With wgmma: two warpgroups take whole tiles in turn, so that one's epilogue hides behind the other's MMAs.
  bool ping_pong = false;
  /// Each step's product is added in f32 registers. The tensor cores keep fewer bits of a sum of fp8 products.
  bool promote = false;
  /// Gives the factors by which a step's product is multiplied before it is promoted.
  std::function<Fragment(const MainloopStep&)> scale;
  /// The same from tensors. With wgmma they come through shared memory, which hides their latency.
  std::optional<BlockScales> block_scales;
  OperandTransform transform_a;
  /// A second matrix like `b`, as a gated activation needs. Each fills half of the accumulator's columns, side by side,
  /// so a tile of the output is half as wide as `tile`.
  std::optional<View> second_b;
  /// The buffers of 2 KB that each warp has for `Mainloop::store`. With 0, it stores straight from registers.
  std::optional<int> store_buffers;
  /// With tcgen05: twice the tile's columns. A kernel declares tensor memory only once, so one that has several
  /// mainloops, or other uses for it, gives each its part.
  std::optional<TensorMemory> tensor_memory;
};

/// One of the roles among which a mainloop shares its work.
struct MainloopRole {
  std::string name;
  RoleOptions options;
  /// Whether it reads the operands, and whether it runs the epilogue.
  bool loads = false, finishes = false;
};

/// Gets sums, which are f32 or for integers i32, and the part of the tile that they cover. It is recorded once, and the
/// threads that hold each part run it. The layout and the size of a part depend on the unit, so load what goes with it
/// in `accumulator.layout()`.
using FinishTile = std::function<void(const Tile& part, const Fragment& accumulator)>;

namespace detail {
class MainloopForm;
class MainloopPosition;
}  // namespace detail

/// One role's position in a mainloop. All of a mainloop's roles multiply the same tiles in the same order, each doing
/// its own share of that.
class MainloopWorker {
 public:
  /// All the role's threads call it.
  void multiply(const Tile& tile, const FinishTile& finish, SourceLine at = {}) const;
  /// The same for other operands, whose types and major dimensions are those of the mainloop's own.
  void multiply(const View& a, const View& b, const Tile& tile, const FinishTile& finish, SourceLine at = {}) const;

 private:
  friend class Mainloop;
  std::shared_ptr<const detail::MainloopForm> form_;
  std::shared_ptr<detail::MainloopPosition> position_;
};

/// It declares neither the kernel's parameters nor its grid, so a kernel may have several, and roles of its own.
class Mainloop {
 public:
  /// All threads declare it, at the kernel's top level. It sets the cluster, and takes its shared memory.
  /// `a` is [m, k] and `b` [n, k], both bf16, f16, f32 (cut to tf32) or i8, or each e4m3 or e5m2. Either may have a
  /// first dimension more, which a tile's layer picks from. An operand that has the fixed stride 1 along K (it is
  /// K-major), or with 16 bits along its rows, needs its address and its other strides in multiples of 16 bytes. Any
  /// other is loaded element by element.
  Mainloop(const View& a, const View& b, const MainloopOptions& options = {}, SourceLine at = {});

  /// With all that was left to choose filled in.
  const MainloopOptions& options() const;
  /// The rows and columns of the output that one `multiply` covers.
  std::array<int64_t, 2> tile() const;
  /// The scheduler for the whole of the product, and all its layers.
  TileScheduler dense_tiles(int group = 16, SourceLine at = {}) const;

  /// Records all its roles, which multiply each tile of the scheduler's.
  void run(const Scheduler& tiles, const FinishTile& finish, SourceLine at = {}) const;
  /// `Epilogue::store`, for `finish` to call.
  void store(const Fragment& from, const View& to, SourceLine at = {}) const;

  /// In place of `run`, record a `role` for each of these, and call `start` at its top.
  std::vector<MainloopRole> roles() const;
  MainloopWorker start(const MainloopRole& role, SourceLine at = {}) const;

 private:
  std::shared_ptr<detail::MainloopForm> form_;
};

}  // namespace heddle
