#include "src/kernels/int4_gemm/repack.h"

#include "src/kernels/int4_gemm/form.h"

namespace heddle::kernels {

namespace {

constexpr int64_t kAny = TensorOptions::kAny;

/// Gives each element of a matrix a thread. Those past its end are outside it, and so clip.
std::pair<Value, Value> own_element(const Value& rows, const Value& columns) {
  constexpr int kThreads = 256;
  const Value across = from_host(ceil_div(columns, kThreads));
  block(kThreads);
  grid(rows.to(i64) * across);
  return {block_index() / across, block_index() % across * kThreads + thread_index()};
}

}  // namespace

Kernel record_repack_weights(const Target& target, bool are_signed, bool is_mx) {
  return record("int4_repack_weights", target, [&](Signature& sig) {
    const Value n = sig.dim("n");
    const Value bytes = sig.dim("bytes");
    const View plain = sig.input("w", u8, {n, bytes}, {.strides = {kAny, kAny}});
    const View repacked = sig.output("repacked_w", i32, {n, bytes / 4});
    const auto [row, column] = own_element(n, bytes / 4);
    Operand word = constant(i32, 0);
    for (int pair = 0; pair < 4; ++pair) {
      const Value byte = plain.load({row, column / 4 * 16 + 4 * pair + column % 4}).to(i32) ^ (are_signed ? 0x88 : 0);
      const Value both = (byte & 15) | byte >> 4 << 16;
      for (int bit = 0; bit < 4; ++bit) word = word | (both >> bit & 0x10001) << repacked_bit(is_mx, pair, bit);
    }
    repacked.store({row, column}, word);
  });
}

Kernel record_repack_factors(const Target& target, DType plain_type, DType repacked_type) {
  return record("int4_repack_factors", target, [&](Signature& sig) {
    const int per_word = 4 / repacked_type.bytes();
    const Value n = sig.dim("n");
    const Value groups = sig.dim("groups");
    const Value words = ceil_div(groups, per_word / 2);
    const View plain = sig.input("plain", plain_type, {n, groups}, {.strides = {kAny, kAny}});
    const View repacked = sig.output("repacked", repacked_type, {ceil_div(n, 16), words, 8 * per_word});
    const auto [band, column] = own_element(ceil_div(n, 16), words * (8 * per_word));
    const Value word = column / (8 * per_word);
    const Value place = column % (8 * per_word);
    const Value factor =
        plain.load({band * 16 + place / per_word + place % 2 * 8, word * (per_word / 2) + place % per_word / 2});
    repacked.store({band, word, place}, plain_type == repacked_type
                                            ? factor
                                            : (-unit_power(repacked_type) - factor.to(f32)).to(repacked_type));
  });
}

}  // namespace heddle::kernels
