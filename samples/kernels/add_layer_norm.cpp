// A residual add and a layer norm in one pass. A block holds one row in its registers, so each element is read once.
// The fragment is as wide as the widest row; the views clip it to the row that the launch has.

#include "samples/kernels/add_layer_norm.h"

#include <algorithm>
#include <bit>

namespace samples {

hd::Kernel add_layer_norm(const hd::Target& target, hd::DType type, const AddLayerNormConfig& config) {
  if (type != hd::bf16 && type != hd::f16 && type != hd::f32)
    throw hd::Error("add_layer_norm takes bf16, f16 or f32, not " + to_string(type));
  if (config.max_cols < 1 || config.max_cols > 16384)
    throw hd::Error("add_layer_norm: max_cols must be from 1 to 16384, but is " + std::to_string(config.max_cols));
  const int vector = config.aligned ? 16 / type.bytes() : 1;
  const int threads = std::max(32, static_cast<int>(std::bit_ceil(config.max_cols / 16U)));
  const int pass = threads * vector;
  const int width = (config.max_cols + pass - 1) / pass * pass;

  return hd::record("add_layer_norm", target, [&](hd::Signature& sig) {
    const hd::TensorOptions wide{.alignment = vector * type.bytes()};
    auto rows = sig.dim("rows");
    auto cols = sig.dim("cols", {.multiple_of = vector});
    auto x = sig.input("x", type, {rows, cols}, wide);
    auto residual = sig.in_out("residual", type, {rows, cols}, wide);
    auto weight = sig.input("weight", type, {cols}, wide);
    auto bias = sig.input("bias", type, {cols}, wide);
    auto y = sig.output("y", type, {rows, cols}, wide);
    auto eps = sig.scalar("eps", hd::f32);
    hd::require(cols <= config.max_cols, "cols is {}, but max_cols is " + std::to_string(config.max_cols), cols);
    hd::block(threads);
    hd::grid(rows);

    const auto layout = hd::Layout::strided({width}, vector, threads);
    const auto span = hd::range(0, width);
    const auto row = hd::block_index();
    const auto read = [&](const hd::View& line) { return hd::load(line(span), layout).to(hd::f32); };
    const auto mean = [&](const hd::Fragment& terms) { return hd::reduce(terms, hd::fold::sum) / cols.to(hd::f32); };

    // What is normalised is the rounded sum, as it would be if the add were a kernel of its own.
    auto stored = (read(x[row]) + read(residual[row])).to(type);
    hd::store(stored, residual(row, span));
    auto sum = stored.to(hd::f32);

    // Past the row's end the loads gave zeros. They add nothing to the mean, but would to the variance.
    auto centred = hd::select(hd::coordinates(layout, 0) < cols, sum - mean(sum), 0);
    auto normal = centred * hd::rsqrt(mean(centred * centred) + eps);
    hd::store(hd::fma(normal, read(weight), read(bias)).to(type), y(row, span));
  });
}

}  // namespace samples
