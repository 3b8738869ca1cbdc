// Decoding on cp.async and mma.sync, for any target: memory bounds it, and not the tensor cores. Each warp has
// a ring of its own, so it waits for no other.

#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

/// One of the ring's buffers. ldmatrix moves 16-bit elements, so e4m3 is read in pairs, and comes as two matrices: of
/// the even columns, and of the odd ones.
class CacheTiles {
 public:
  CacheTiles(const char* name, const DecodeForm& form, int width)
      : stages_(shared_tiles(name, form.attention.cache_type, form.units_of_block() * form.config.stages,
                             form.config.keys, width)),
        type_(form.attention.type),
        words_(stages_.type == type_ ? stages_
                                     : shared(name, u16, {stages_.shape()[0], form.config.keys, width / 2},
                                              {.swizzle = stages_.swizzle, .over = stages_})),
        first_stage_(form.units_of_block() == 1 ? constant(i32, 0) : warp_index() * form.config.stages) {}

  View operator[](const Cursor& stage) const { return stages_[first_stage_ + stage.index()]; }

  /// The right operands of an MMA over these words of a stage's rows.
  std::vector<Fragment> operands(const Cursor& stage, const Slice& words, bool transposed) const {
    const View rows = words_(first_stage_ + stage.index(), all, words);
    const View part = transposed ? rows.transposed() : rows;
    const Fragment loaded = load(part, Layout::warp_right_operand(part.shape()[0], part.shape()[1]));
    if (stages_.type == type_) return {loaded};
    std::vector<Fragment> halves;
    for (const int shift : {0, 8}) {
      std::vector<Value> bytes;
      for (const Value& word : loaded.values()) bytes.push_back((word >> shift).to(u8).bitcast(e4m3));
      halves.emplace_back(loaded.layout(), convert(bytes, type_));
    }
    return halves;
  }

 private:
  const View stages_;
  const DType type_;
  const View words_;
  const Value first_stage_;
};

Fragment interleaved(const std::vector<Fragment>& halves) {
  if (halves.size() == 1) return halves[0];
  return join(halves[0], halves[1]).reshaped({halves[0].shape()[0], 2 * halves[0].shape()[1]});
}

class Decoder {
 public:
  explicit Decoder(const DecodeParameters& decode)
      : decode_(decode),
        form_(decode.form.attention),
        config_(decode.form.config),
        warps_(warps_of_unit(form_)),
        halves_(form_.cache_type == form_.type ? 1 : 2),
        key_words_(shared_width(form_, form_.width()) / warps_ / halves_),
        value_words_(shared_width(form_, form_.value_width()) / warps_ / halves_),
        warp_(warps_ == 1 ? constant(i32, 0) : warp_index()),
        k_("k", decode.form, shared_width(form_, form_.width())),
        v_(form_.is_latent ? k_ : CacheTiles("v", decode.form, shared_width(form_, form_.value_width()))),
        parts_of_scores_(warps_ == 1 ? View() : shared("scores", f32, {warps_, config_.rows, config_.keys + 8})) {}

  void attend(const Segment& segment) const {
    Cursor filled(config_.stages);
    const auto fetch = [&](const Operand& step) {
      if_(step < segment.steps, [&] {
        fetch_keys(decode_.in, decode_.in.k, decode_.step_of(segment, step), k_[filled], warps_ * kWarpThreads);
        if (!form_.is_latent)
          fetch_keys(decode_.in, decode_.in.v, decode_.step_of(segment, step), v_[filled], warps_ * kWarpThreads);
      });
      commit_copies();
      ++filled;
    };
    for_(config_.stages - 1, fetch);

    const std::vector<Fragment> queries = load_queries(segment);
    std::vector<Fragment> sums(halves_, full(Layout::warp_accumulator(config_.rows, value_words_), 0.0F));
    OnlineSoftmax softmax(Layout::warp_accumulator(config_.rows, config_.keys), decode_.rule.exponent_scale());
    Cursor stage(config_.stages);
    profile("mainloop", [&] {
      for_(segment.steps, [&](const Value& step) {
        wait_copies(config_.stages - 2);
        sync();
        fetch(step + (config_.stages - 1));
        Fragment scores = multiply_keys(queries, stage);
        decode_.score(scores, segment, step);
        softmax.update(scores);
        for (Fragment& sum : sums) softmax.rescale(sum);
        add_values(sums, scores.to(form_.type), stage);
        ++stage;
      });
    });
    sync();
    const Fragment factors = decode_.finish(softmax, segment, warp_ == 0);
    const Value column = warp_ * (value_words_ * halves_);
    if_(
        segment.is_whole, [&] { decode_.store_output((interleaved(sums) * factors).to(form_.type), segment, column); },
        [&] { decode_.store_partial(interleaved(sums), segment, column); });
  }

 private:
  /// The columns of one ldmatrix.
  static constexpr int kSlice = 16;

  void sync() const { warps_ == 1 ? sync_warp() : sync_block(); }

  std::vector<Fragment> load_queries(const Segment& segment) const {
    const Layout layout = Layout::warp_accumulator(config_.rows, key_words_);
    if (halves_ == 1) return {decode_.load_queries(segment, layout, warp_ * key_words_)};
    const Fragment half = full(layout, 0);
    const auto [even, odd] =
        split(decode_.load_queries(segment, interleaved({half, half}).layout(), warp_ * (2 * key_words_))
                  .reshaped({config_.rows, key_words_, 2}));
    return {even, odd};
  }

  Fragment multiply_keys(const std::vector<Fragment>& queries, const Cursor& stage) const {
    Fragment scores = full(Layout::warp_accumulator(config_.rows, config_.keys), 0.0F);
    for (int first = 0; first < key_words_; first += kSlice) {
      const std::vector<Fragment> keys = k_.operands(stage, range(warp_ * key_words_ + first, kSlice), true);
      for (int half = 0; half < halves_; ++half) mma(scores, queries[half](all, range(first, kSlice)), keys[half]);
    }
    if (warps_ == 1) return scores;
    const View parts = parts_of_scores_(all, all, range(0, config_.keys));
    store(scores, parts[warp_]);
    sync();
    scores = load(parts[0], scores.layout());
    for (int other = 1; other < warps_; ++other) scores += load(parts[other], scores.layout());
    return scores;
  }

  void add_values(std::vector<Fragment>& sums, const Fragment& weights, const Cursor& stage) const {
    for (int first = 0; first < value_words_; first += kSlice) {
      const std::vector<Fragment> values = v_.operands(stage, range(warp_ * value_words_ + first, kSlice), false);
      for (int half = 0; half < halves_; ++half) {
        Fragment part = sums[half](all, range(first, kSlice));
        mma(part, weights, values[half]);
        sums[half](all, range(first, kSlice)) = part;
      }
    }
  }

  const DecodeParameters& decode_;
  const AttentionForm& form_;
  const DecodeConfig& config_;
  const int warps_, halves_;
  /// The 16-bit words of a row that each warp multiplies.
  const int key_words_, value_words_;
  const Value warp_;
  const CacheTiles k_, v_;
  const View parts_of_scores_;
};

}  // namespace

Kernel record_decode(const Target& target, const DecodeForm& form) {
  return record("attention_decode", target, [&](Signature& sig) {
    const DecodeParameters decode(sig, form, Access::out);
    const int warps = warps_of_unit(form.attention) * form.units_of_block();
    const int blocks_of_sm = form.config.units / form.units_of_block();
    block(warps * kWarpThreads, {.per_sm = blocks_of_sm});
    decode.set_grid();
    const Decoder decoder(decode);
    // A launch that overlaps the one before would put more blocks on some SMs than on others, if there were room.
    const int64_t unused = target.shared_bytes / (blocks_of_sm + 1) - (target.shared_bytes - shared_bytes_left());
    if (unused > 0) shared("padding", u8, {unused + 512});
    if (!form.joins_itself) {
      wait_for_previous_kernel();
      release_next_kernel();
    }
    decode.for_each_segment(warp_index() % warps_of_unit(form.attention) == 0,
                            [&](const Segment& segment) { decoder.attend(segment); });
    if (!form.joins_itself) return;
    sync_grid();
    const Value sharing = max(grid_size() / decode.entries(), 1);
    for_(block_index() / sharing, decode.entries(), grid_size(), [&](const Value& entry) {
      decode.join(entry, block_index() % sharing * warps + warp_index(), sharing * warps);
    });
  });
}

}  // namespace heddle::kernels
