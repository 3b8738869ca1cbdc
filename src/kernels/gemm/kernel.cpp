// The GEMM's kernel: one mainloop, and what is fused into its epilogue. The mainloop's "a" runs along the tensor cores'
// rows. It is the GEMM's a, or its b where the config is swapped.

#include "src/kernels/gemm/fusion.h"

namespace heddle::kernels {

namespace {

MainloopOptions mainloop_options(const GemmForm& form, const GemmOperandViews& views) {
  MainloopOptions options{
      .unit = form.unit, .promote = form.promotes, .block_scales = views.block_scales, .second_b = views.b_up};
  if (form.grouped && options.block_scales) options.block_scales->a = options.block_scales->a[0];
  if (form.unit == MatrixUnit::tcgen05) return options;
  const GemmConfig& config = form.config;
  options.tile = {config.tile_m, config.tile_n};
  // Where partial sums are promoted must not depend on the tile.
  if (form.promotes) options.depth = kScaleBlock;
  options.stages = form.unit == MatrixUnit::wgmma ? form.stages(target()) : config.stages;
  options.cluster = {config.cluster_m, config.cluster_n, config.splits};
  options.ping_pong = config.ping_pong;
  if (form.unit == MatrixUnit::wgmma || !form.stages_output()) options.store_buffers = form.store_buffers();
  return options;
}

class GemmKernel {
 public:
  GemmKernel(Signature& sig, const GemmForm& form, const GemmEpilogue& custom)
      : form_(form),
        swapped_(form.config.swapped),
        extents_(sig, form),
        views_(sig, form, extents_),
        // Swapped, the columns are spread over the warps, and each thread has few.
        fusion_(sig, form, custom, extents_, !swapped_),
        left_(swapped_ ? views_.b : (form.grouped ? views_.a[0] : views_.a)),
        right_(swapped_ ? views_.a : views_.b),
        loop_(left_, right_, mainloop_options(form, views_)) {}

  Operand groups() const { return views_.b.size(0); }

  void over_dense_tiles() const {
    const TileScheduler tiles = loop_.dense_tiles(form_.config.group);
    record_roles([&](const MainloopRole& role, const MainloopWorker& worker, const std::optional<Value>& factor) {
      tiles.for_each([&](const Tile& tile) {
        worker.multiply(tile,
                        [&](const Tile& part, const Fragment& sums) { finish(part, sums, factor, store_whole()); });
        // The loader is some stages ahead of the epilogue.
        if (role.loads && !role.finishes) fusion_.prefetch(swapped_ ? Tile{tile.cols, tile.rows, tile.layer} : tile);
      });
    });
  }

  /// The tiles of each part of K are a layer.
  void over_parts(const Value& splits) const {
    const TileScheduler tiles({left_.size(1), right_.size(1)}, loop_.tile(),
                              {*loop_.options().cluster, form_.config.group, views_.c.size(0)});
    const int depth = loop_.options().depth;
    const Value steps = ceil_div(left_.size(2), depth);
    const Value share = from_host(ceil_div(steps, max(splits, 1)));
    record_roles([&](const MainloopRole&, const MainloopWorker& worker, const std::optional<Value>&) {
      tiles.for_each([&](const Tile& tile) {
        const Value first = min(tile.layer % splits * share, steps);
        const Slice own = range(first * depth, min(share, steps - first) * depth);
        worker.multiply(left_(all, all, own), right_(all, all, own), {tile.rows, tile.cols, tile.layer / splits},
                        [&](const Tile& part, const Fragment& sums) {
                          finish({part.rows, part.cols, tile.layer}, sums, {}, store_whole());
                        });
      });
    });
  }

  /// A group's last tile loads rows of the next group too, which reach only rows of the sums that are never stored.
  void over_groups(const View& sizes) const {
    const GroupedScheduler tiles(sizes, {extents_.m, extents_.n}, loop_.tile(), *loop_.options().cluster);
    record_roles([&](const MainloopRole&, const MainloopWorker& worker, const std::optional<Value>& factor) {
      tiles.for_each([&](const Tile& tile, const Value& end) {
        worker.multiply(tile, [&](const Tile& part, const Fragment& sums) {
          finish({part.rows, part.cols, constant(i32, 0)}, sums, factor, store_above(end));
        });
      });
    });
  }

 private:
  using Store = std::function<void(const Fragment& result, const Tile& place)>;
  using RoleBody = std::function<void(const MainloopRole&, const MainloopWorker&, const std::optional<Value>& factor)>;

  void record_roles(const RoleBody& body) const {
    for (const MainloopRole& each : loop_.roles()) {
      role(each.name, each.options, [&] {
        const MainloopWorker worker = loop_.start(each);
        if (each.loads || each.finishes || form_.grouped) wait_for_previous_kernel();
        if (each.loads) release_next_kernel();
        body(each, worker, each.finishes ? fusion_.factor() : std::nullopt);
      });
    }
  }

  Store store_whole() const {
    return [this](const Fragment& result, const Tile& place) {
      loop_.store(result, views_.c(place.layer, place.rows, place.cols));
    };
  }

  /// TMA cannot stop at an edge that the kernel computed, so threads store the strips that cross it.
  Store store_above(const Value& end) const {
    return [this, end](const Fragment& result, const Tile& place) {
      const auto clipped = [&] { loop_.store(result, views_.c(0, range(0, end))(place.rows, place.cols)); };
      if (!target().has(Feature::tma) || loop_.options().store_buffers == 0) return clipped();
      if_(place.rows.start + place.rows.size <= end, [&] { store_whole()(result, place); }, clipped);
    };
  }

  /// Takes a part of a tile through all that is fused in, and stores it.
  void finish(const Tile& part, const Fragment& sums, const std::optional<Value>& factor, const Store& store) const {
    // Strips of the accumulator's rows go one after another, so that few registers are live beside it.
    const int64_t height = form_.unit == MatrixUnit::tcgen05 ? sums.shape()[0] : sums.layout().threads() / 2;
    std::vector<Tile> places;
    std::vector<Fragment> strips;
    for (int64_t strip = 0; strip < sums.shape()[0] / height; ++strip) {
      const Slice across = part.rows(chunk(strip, height));
      const Fragment own = sums(chunk(strip, height));
      places.push_back(swapped_ ? Tile{part.cols, across, part.layer} : Tile{across, part.cols, part.layer});
      strips.push_back(fusion_.scale_rows(swapped_ ? own.transposed() : Fragment(own), factor, places.back()));
    }
    if (!swapped_) fusion_.shift_columns(strips, part.cols);
    for (size_t strip = 0; strip < strips.size(); ++strip) {
      std::vector<Fragment> own{strips[strip]};
      if (swapped_) fusion_.shift_columns(own, places[strip].cols);
      store(fusion_.finish(own[0], places[strip]), places[strip]);
    }
  }

  const GemmForm& form_;
  const bool swapped_;
  const GemmExtents extents_;
  const GemmOperandViews views_;
  const Fusion fusion_;
  const View left_, right_;
  const Mainloop loop_;
};

}  // namespace

Kernel record_gemm(const GemmForm& form, const GemmEpilogue& custom, const Target& target) {
  return record(form.grouped ? "grouped_gemm" : "gemm", target, [&](Signature& sig) {
    const GemmKernel kernel(sig, form, custom);
    if (form.writes_parts) return kernel.over_parts(sig.scalar("splits", i32));
    if (form.grouped)
      return kernel.over_groups(sig.input("sizes", i32, {kernel.groups()}, {.strides = {TensorOptions::kAny}}));
    kernel.over_dense_tiles();
  });
}

}  // namespace heddle::kernels
