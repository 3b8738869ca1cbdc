// The mainloop for any target. Every warp starts cp.async copies for a later step, and multiplies its own part of the
// tile with mma.sync. A step is cut into slices along K: while one slice is multiplied, the next is loaded into
// registers, so the block's one sync in each step comes before the last slice, with that slice's MMAs still to do.

#include <algorithm>

#include "runtime/support.h"
#include "src/blocks/aligned.h"
#include "src/blocks/mainloop/block_scales.h"
#include "src/blocks/mainloop/form.h"

namespace heddle::detail {

namespace {

/// How the warps share a tile.
struct WarpGrid {
  /// Of one warp's part. The columns are those of each b.
  int64_t rows = 0, columns = 0;
  int across = 1;
};

/// The squarest parts, which read the least shared memory.
WarpGrid share_tile(const MainloopPlan& plan) {
  WarpGrid best;
  const int warps = 4 * plan.warpgroups();
  const int64_t width = plan.columns() / plan.halves();
  const auto reads = [&](const WarpGrid& grid) { return grid.rows + grid.columns * plan.halves(); };
  // A transform is repeated by each warp across, so there one warp takes whole rows if it can.
  for (int across = 1; across <= warps && !(plan.transforms() && best.rows != 0); across *= 2) {
    const WarpGrid grid{plan.rows() * across / warps, width / across, across};
    if (grid.rows % 16 == 0 && width % (8 * across) == 0 && (best.rows == 0 || reads(grid) < reads(best))) best = grid;
  }
  return best;
}

/// A slice of a step, in registers.
struct Operands {
  Fragment a;
  std::vector<Fragment> b;

  /// Element by element, as variables that a loop carries must be.
  void assign(const Operands& other) {
    a = other.a;
    std::ranges::copy(other.b, b.begin());
  }
};

/// Part of a step's copies.
struct Copy {
  View from, to;
  bool is_async;
};

class Worker : public MainloopPosition {
 public:
  explicit Worker(const MainloopForm& form)
      : form_(form),
        plan_(form.plan),
        options_(plan_.options),
        grid_(share_tile(plan_)),
        rows_(chunk(warp_in_role() / grid_.across, grid_.rows)),
        columns_(chunk(warp_in_role() % grid_.across, grid_.columns)),
        // One MMA deep, or as much as gives each quad of lanes 16 bytes of a narrower `a`.
        slice_depth_(std::min(std::max(256 / plan_.b.type.bits(), 128 / plan_.a.type.bits()), options_.depth / 2)) {}

  void multiply(const Product& product, const FinishTile& finish) override {
    const Tile part{product.tile.rows(rows_), product.tile.cols(columns_), product.tile.layer};
    std::vector<Fragment> sums = zero_sums();
    profile("mainloop", [&] { sum_steps(sums, product, part); });
    Fragment whole = full(Layout::warp_accumulator(grid_.rows, grid_.columns * plan_.halves()), zero());
    for (int half = 0; half < plan_.halves(); ++half) whole(all, chunk(half, grid_.columns)) = sums[half];
    finish(part, whole);
  }

 private:
  Value zero() const { return constant(plan_.sum_type(), 0); }

  std::vector<Fragment> zero_sums() const {
    return {static_cast<size_t>(plan_.halves()), full(Layout::warp_accumulator(grid_.rows, grid_.columns), zero())};
  }

  // Copies for steps past the last clip to nothing, so the loop needs no test for them.
  void sum_steps(std::vector<Fragment>& sums, const Product& product, const Tile& part) const {
    const int stages = options_.stages;
    const int slices = options_.depth / slice_depth_;
    for_(stages - 1, [&](const Value& step) {
      for (const Copy& each : copies_of(product, step, step)) start(each);
      commit_copies();
    });
    TransformLoads ahead(options_.transform_a, {part, constant(i32, 0), sums[0].layout()});
    Var reading(0);
    Var filling(stages - 1);
    wait_copies(stages - 2);
    sync_role();
    Operands next = load_slice(reading, 0);

    for_(ceil_div(product.a.size(1), options_.depth), [&](const Value& step) {
      const std::vector<Copy> copies = copies_of(product, step + (stages - 1), filling.get());
      const std::vector<Fragment> loaded = ahead.advance(step);
      std::vector<Fragment> partial = options_.promote ? zero_sums() : std::vector<Fragment>();
      for (int slice = 0; slice < slices; ++slice) {
        const Operands present = next;
        if (slice + 1 == slices) {
          // Every warp has read all of this stage into registers, so the next step may fill it again.
          commit_copies();
          wait_copies(stages - 2);
          sync_role();
          filling = reading;
          reading = select(reading == stages - 1, 0, reading + 1);
        }
        next.assign(load_slice(reading, (slice + 1) % slices));
        const auto first_copy = [&](int of) { return std::min(copies.size(), copies.size() * of / (slices - 1)); };
        for (size_t index = first_copy(slice); index < first_copy(slice + 1); ++index) start(copies[index]);
        multiply_slice(options_.promote ? partial : sums, present, slice, loaded);
      }
      // No sooner, or they would take registers that the slices need.
      const std::vector<Fragment> factors = factors_of({part, step, sums[0].layout()});
      for (size_t half = 0; half < partial.size(); ++half)
        sums[half] = factors.empty() ? sums[half] + partial[half] : fma(partial[half], factors[half], sums[half]);
    });
    // The next tile may now fill any stage.
    wait_copies(0);
    sync_role();
  }

  /// For each `b`; none if the products are not scaled.
  std::vector<Fragment> factors_of(const MainloopStep& step) const {
    if (options_.scale) return {static_cast<size_t>(plan_.halves()), options_.scale(step)};
    return options_.block_scales ? load_block_scales(*options_.block_scales, step) : std::vector<Fragment>();
  }

  std::vector<Copy> copies_of(const Product& product, const Value& step, const Value& stage) const {
    std::vector<Copy> copies;
    const auto add = [&](const View& operand, const View& to) {
      const Major major = major_of(operand);
      const View from =
          (major == Major::none ? operand : with_aligned_rows(operand, false))(all, chunk(step, options_.depth));
      if (major == Major::none) return copies.push_back({from, to, false});
      // Each piece is one vector of 16 bytes for each thread, where the sizes allow.
      const View source = major == Major::k ? from : from.transposed();
      const View destination = major == Major::k ? to : to.transposed();
      const Shape shape = source.shape();
      const int64_t each = std::max<int64_t>(1, 128 * role_threads() / (shape[1] * from.type.bits()));
      const int64_t rows = shape[0] % each == 0 ? each : shape[0];
      for (int64_t first = 0; first < shape[0]; first += rows)
        copies.push_back({source(range(first, rows)), destination(range(first, rows)), true});
    };
    add(product.a, form_.a_stages[stage]);
    for (int half = 0; half < plan_.halves(); ++half) add(product.b[half], form_.b_stages(stage, form_.half(half)));
    return copies;
  }

  static void start(const Copy& copy) {
    if (copy.is_async) return copy_async(copy.from, copy.to);
    copy_by_threads(copy.from, copy.to);
  }

  Operands load_slice(const Var& stage, int slice) const {
    const DType type = plan_.b.type;
    const Slice depth = chunk(slice, slice_depth_);
    Operands operands{load(form_.a_stages(stage, rows_, depth),
                           Layout::warp_left_operand(plan_.layout_type_of_a(), grid_.rows, slice_depth_))};
    for (int half = 0; half < plan_.halves(); ++half) {
      operands.b.push_back(load(form_.b_stages(stage, form_.half(half)(columns_), depth).transposed(),
                                Layout::warp_right_operand(type, slice_depth_, grid_.columns)));
    }
    return operands;
  }

  void multiply_slice(std::vector<Fragment>& sums, const Operands& operands, int slice,
                      const std::vector<Fragment>& loaded) const {
    const Fragment a = plan_.transforms()
                           ? options_.transform_a.apply(operands.a, int64_t{slice} * slice_depth_, loaded)
                           : Fragment(operands.a);
    for (size_t half = 0; half < sums.size(); ++half) mma(sums[half], a, operands.b[half]);
  }

  const MainloopForm& form_;
  const MainloopPlan& plan_;
  const MainloopOptions& options_;
  const WarpGrid grid_;
  /// This warp's part of a tile.
  const Slice rows_, columns_;
  const int slice_depth_;
};

class MmaSyncForm : public MainloopForm {
 public:
  explicit MmaSyncForm(const MainloopPlan& settled) : MainloopForm(settled, 0) {}

  std::vector<MainloopRole> roles() const override { return {{"multiply", {4 * plan.warpgroups()}, true, true}}; }
  std::shared_ptr<MainloopPosition> start(const MainloopRole&) const override {
    return std::make_shared<Worker>(*this);
  }
};

}  // namespace

std::shared_ptr<MainloopForm> make_mma_sync_form(const MainloopPlan& plan) {
  if (share_tile(plan).rows == 0) {
    fail(plan.at, "{} warps cannot share a tile of {} x {} in parts of 16 x 8; take more rows, or a rounder width",
         4 * plan.warpgroups(), plan.rows(), plan.columns());
  }
  return std::make_shared<MmaSyncForm>(plan);
}

}  // namespace heddle::detail
