// FlashAttention-2's forward pass, on cp.async and mma.sync, for any target. There is one buffer each for the keys and
// the values: the values land during QK, and the next keys during PV.

#include "src/kernels/attention/forward/parameters.h"

namespace heddle::kernels {

namespace {

class PortableForward {
 public:
  explicit PortableForward(const ForwardParameters& pass)
      : pass_(pass),
        in_(pass.in),
        form_(pass.form),
        rows_(form_.config.queries),
        q_(padded_tile("q", in_.form.type, form_.tile_rows(), in_.form.width())),
        k_(padded_tile("k", in_.form.type, form_.config.keys, in_.form.width())),
        v_(padded_tile("v", in_.form.type, form_.config.keys, in_.form.value_width())),
        epilogue_({.warpgroups = form_.config.warpgroups, .buffers = 1}, SourceLine()) {}

  void attend(const WorkTile& whole, const Value& group) {
    const QueryTile tile = pass_.queries_of(whole);
    const Sequence& sequence = tile.sequence;
    Fragment output = zeros(f32, {rows_, in_.form.value_width()});
    OnlineSoftmax softmax(Layout::accumulator(rows_, form_.config.keys), pass_.rule.exponent_scale());

    profile("mainloop", [&] {
      fetch_rows(head_of(in_.q, sequence, tile.head), sequence.first_query + tile.first_row,
                 sequence.queries - tile.first_row, q_);
      fetch_keys(in_, in_.k, pass_.step_of(tile, 0), k_);
      for_(tile.steps, [&](const Value& step) {
        // QK
        wait_and_sync();
        fetch_keys(in_, in_.v, pass_.step_of(tile, step), v_);
        Fragment scores = zeros(f32, {rows_, form_.config.keys});
        warpgroup_mma(scores, q_(chunk(group, rows_)), k_.transposed());
        wait_and_sync();
        // Softmax
        pass_.rule.apply(scores, pass_.place_of(tile, group * rows_, step));
        softmax.update(scores);
        const Fragment weights = scores.to(in_.form.type);
        // No sooner: while the scores are f32, no register is left for the addresses.
        // Nothing reads what the last step fetches, but a branch here would part the copies from the exponentials.
        fetch_keys(in_, in_.k, pass_.step_of(tile, step + 1), k_);
        softmax.rescale(output);
        // PV
        warpgroup_mma(output, weights, v_);
      });
      commit_copies();
      wait_copies(0);
    });

    profile("epilogue", [&] {
      const Fragment factors = pass_.finish(softmax, tile, group * rows_);
      // o may be q, whose reads must come before a store in the async proxy.
      if (target().has(Feature::tma)) fence_async_proxy(Space::global);
      epilogue_.store((output * factors).to(in_.form.type), pass_.output_of(tile, group * rows_));
    });
  }

 private:
  const ForwardParameters& pass_;
  const AttentionInputs& in_;
  const ForwardForm& form_;
  /// Of one warpgroup.
  const int64_t rows_;
  const View q_, k_, v_;
  Epilogue epilogue_;
};

}  // namespace

void portable_forward(Signature& sig, const ForwardForm& form) {
  const ForwardParameters pass(sig, form);
  PortableForward kernel(pass);
  const TileKind kind{form.tile_rows()};
  std::optional<EvenTiles> tiles;
  if (form.is_uneven()) {
    grid_of_tiles(pass.in, kind);
  } else {
    tiles.emplace(pass.in, kind.rows, 1);
  }
  role("attend", {.warps = 4 * form.config.warpgroups}, [&](const Value& group) {
    wait_for_previous_kernel();
    release_next_kernel();
    const auto attend = [&](const WorkTile& tile) { kernel.attend(tile, group); };
    if (tiles) return tiles->for_each(attend);
    with_own_tile(pass.in, kind, attend);
  });
}

}  // namespace heddle::kernels
