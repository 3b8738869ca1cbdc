// A GEMM whose weights stay 4 bits wide until they are in registers, where the mainloop's hook converts and scales
// them.

#include "src/kernels/int4_gemm/form.h"

namespace heddle::kernels {

namespace {

Value both_halves(DType type, double number) {
  return constant(u32, static_cast<uint32_t>(encode(type, number)) * 0x10001);
}

class Dequantizer {
 public:
  Dequantizer(const Int4Form& form, std::vector<View> factors) : form_(form), factors_(std::move(factors)) {}

  /// For the scales and then the zeros: a word for each row and each group of the step, as it lies in memory.
  std::vector<Fragment> load(const MainloopStep& step) const {
    const Layout layout = step.layout.without(1);
    const std::vector<Value> rows = (coordinates(layout, 0) + step.part.rows.start).values();
    std::vector<Fragment> loaded;
    for (const View& factors : factors_) {
      for (int word = 0; word < words_per_step(); ++word) {
        const Value position = step.index * words_per_step() + word;
        std::vector<Value> words;
        for (size_t slot = 0; slot < rows.size(); ++slot) {
          const Value& row = rows[slot];
          if (form_.is_repacked) {
            words.push_back(slot % 2 == 0 ? factors.load({row >> 4, position, row & 7}) : words.back());
          } else {
            words.push_back(factors.load({row, position}).bitcast(unsigned_type(factors.type.bits())).to(u32));
          }
        }
        loaded.emplace_back(layout, words);
      }
    }
    return loaded;
  }

  Fragment apply(const Fragment& stored, int64_t offset, const std::vector<Fragment>& loaded) const {
    const Fragment weights = form_.is_repacked ? unshuffled(stored) : stored.to(form_.type);
    const int64_t width = std::min<int64_t>(form_.group, weights.shape()[1]);
    std::vector<Fragment> groups;
    for (int64_t first = 0; first < weights.shape()[1]; first += width) {
      const auto group = static_cast<int>((offset + first) / form_.group);
      const int word = group / form_.groups_per_word();
      Fragment part = weights(all, range(first, width));
      if (form_.has_zeros) part += zero_terms(loaded[words_per_step() + word]);
      if (form_.is_repacked && !form_.has_zeros && !form_.is_mx) part += -unit_power(form_.type) - 8;
      groups.push_back(part * scales(loaded[word], group));
    }
    return concatenate(groups, 1);
  }

 private:
  int words_per_step() const { return form_.config.depth / form_.group / form_.groups_per_word(); }

  /// Each row's own half of its word.
  Fragment halves(const Fragment& words) const {
    std::vector<Value> values;
    for (const Value& word : words.values())
      values.push_back(unpack(word, form_.type)[form_.is_repacked ? values.size() % 2 : 0]);
    return {words.layout(), values};
  }

  Fragment zero_terms(const Fragment& words) const {
    return form_.is_repacked ? halves(words) : (-words.to(f32)).to(form_.type);
  }

  /// An e8m0 is the exponent of a bf16.
  Fragment scales(const Fragment& words, int group) const {
    if (!form_.is_mx) return halves(words);
    const int selector = form_.is_repacked && group % 2 == 1 ? 0x4342 : 0x4140;
    return halves(map(words, [&](const Operand& word) { return permute_bytes(word, 0U, selector) << 7; }));
  }

  /// Pair `index` of a word's four. Integers come with `unit_power` added.
  Value pair_of(const Value& word, int index) const {
    constexpr int kMaskThenSet = (0xf0 & 0xcc) | 0xaa;
    if (!form_.is_mx)
      return bitwise(word >> 4 * index, 0x000f000fU, both_halves(form_.type, unit_power(form_.type)), kMaskThenSet);
    // An e2m1's exponent and fraction, at the low end of a bf16's exponent, are that number over 2^126.
    const Value tiny =
        index < 3 ? word << 3 * index & 0x81c081c0U
                  : bitwise(word >> 7, 0x00400040U,
                            bitwise(word >> 3, 0x01800180U, word << 1 & 0x80008000U, kMaskThenSet), kMaskThenSet);
    return pairs::multiply(bf16, tiny, both_halves(bf16, 0x1p126));
  }

  Fragment unshuffled(const Fragment& stored) const {
    const int64_t rows = stored.shape()[0], depth = stored.shape()[1];
    const Layout wanted = stored.layout().threads() == kWarpThreads ? Layout::warp_left_operand(form_.type, rows, depth)
                                                                    : Layout::operand(form_.type, rows, depth);
    std::vector<Value> values;
    for (int slot = 0; slot < wanted.slots(); slot += 2) {
      const Shape at = wanted.slot_offset(slot);
      const Value word = stored.registers().get(stored.layout().slot_at({at[0], at[1] / 32 * 32}) / 8);
      for (const Value& half : unpack(pair_of(word, static_cast<int>(at[1] % 32 / 8)), form_.type))
        values.push_back(half);
    }
    return {wanted, values};
  }

  const Int4Form& form_;
  const std::vector<View> factors_;
};

}  // namespace

Kernel record_int4_gemm(const Target& target, const Int4Form& form) {
  return record("int4_gemm", target, [&](Signature& sig) {
    constexpr int64_t kAny = TensorOptions::kAny;
    const Value m = sig.dim("m");
    const Value n = sig.dim("n");
    const Value k = sig.dim("k", {.multiple_of = form.group});
    const View a = sig.input("a", form.type, {m, k});
    const View w = sig.input("w", form.weight_type(), {n, k});
    const auto declare_factors = [&](const char* name, DType plain_type) {
      if (!form.is_repacked) return sig.input(name, plain_type, {n, k / form.group}, {.strides = {kAny, kAny}});
      const Value words = ceil_div(k / form.group, form.groups_per_word());
      return sig.input(name, u32, {ceil_div(n, 16), words, 8}, {.strides = {kAny, 8, 1}});
    };
    std::vector<View> factors{declare_factors("scales", form.is_mx ? u8 : form.type)};
    if (form.has_zeros) factors.push_back(declare_factors("zeros", u8));
    const View c = sig.output("c", form.type, {m, n}, {.strides = {kAny, form.has_aligned_output ? 1 : kAny}});

    const Dequantizer dequantizer(form, factors);
    const Int4Config& config = form.config;
    // A tile of a few tokens has little to store, and keeps the room for its stages.
    const bool stages_output = form.has_aligned_output && config.tokens > 32;
    const Mainloop loop(w, a,
                        {.tile = {config.weights, config.tokens},
                         .depth = config.depth,
                         .stages = config.stages,
                         .cluster = ClusterShape{.x = config.cluster, .z = config.splits},
                         .transform_a = {std::bind_front(&Dequantizer::apply, &dequantizer),
                                         std::bind_front(&Dequantizer::load, &dequantizer), form.is_repacked},
                         .store_buffers = stages_output ? 1 : 0});
    const TileScheduler tiles = loop.dense_tiles();
    for (const MainloopRole& each : loop.roles()) {
      role(each.name, each.options, [&] {
        const MainloopWorker worker = loop.start(each);
        wait_for_previous_kernel();
        if (each.loads) release_next_kernel();
        tiles.for_each([&](const Tile& tile) {
          worker.multiply(tile, [&](const Tile& part, const Fragment& sum) {
            loop.store(sum.to(form.type), c.transposed()(part.rows, part.cols));
          });
        });
      });
    }
  });
}

}  // namespace heddle::kernels
