// What the launcher checks and times int4_gemm and int4_repack by.

#include <algorithm>
#include <cmath>
#include <random>

#include "src/kernels/int4_gemm/form.h"

namespace heddle::kernels {

namespace {

void draw_weights(const Keys& keys, HostTensors& inputs) {
  std::vector<uint8_t>& bytes = inputs.at("w").bytes;
  std::minstd_rand random(bytes.size());
  std::ranges::generate(bytes, [&] { return random() >> 8; });
  if (keys.text("format") == "mxfp4")
    std::ranges::generate(inputs.at("scales").bytes, [&] { return 124 + random() % 6; });
  if (!inputs.contains("zeros")) return;
  HostTensor& zeros = inputs.at("zeros");
  for (int64_t index = 0; index < zeros.size(); ++index) {
    const auto zero = static_cast<double>(random() % 16);
    zeros.set(index, zeros.type == u8 ? zero : -unit_power(zeros.type) - zero);
  }
}

int nibble(const HostTensor& tensor, int64_t index) { return tensor.bytes[index / 2] >> (index % 2 * 4) & 15; }

/// The weight that has this index before repacking.
int repacked_nibble(const HostTensor& w, bool is_mx, int64_t index) {
  const auto word = static_cast<int64_t>(w[index / 32 * 4 + index % 8 / 2]);
  int bits = 0;
  for (int bit = 0; bit < 4; ++bit)
    bits |= static_cast<int>(word >> (index % 2 * 16 + repacked_bit(is_mx, static_cast<int>(index % 32 / 8), bit)) & 1)
            << bit;
  return bits;
}

/// A scale or a zero, wherever its tensor has it.
double factor(const HostTensor& tensor, int64_t row, int64_t group) {
  if (tensor.shape.size() == 2) return tensor[row * tensor.shape[1] + group];
  const int64_t together = tensor.shape[2] / 16;
  const int64_t word = (row / 16 * tensor.shape[1] + group / together) * 8 + row % 8;
  return tensor[(word * together + group % together) * 2 + row % 16 / 8];
}

Reference gemm_reference(const Keys& keys, const HostTensors& inputs) {
  const HostTensor* zeros = inputs.contains("zeros") ? &inputs.at("zeros") : nullptr;
  const auto weight = [&w = inputs.at("w"), &scales = inputs.at("scales"), zeros, k = keys.count("k"),
                       group = keys.count("group")](int64_t row, int64_t at) {
    const bool is_repacked = w.type == i32;
    const int bits = is_repacked ? repacked_nibble(w, scales.type == u8, row * k + at) : nibble(w, row * k + at);
    const double scale = factor(scales, row, at / group);
    if (scales.type == u8) return decode(e2m1, bits) * std::exp2(scale - 127);
    if (!zeros) return ((is_repacked ? bits : bits ^ 8) - 8) * scale;
    const double zero = factor(*zeros, row, at / group);
    return (bits - (is_repacked ? -zero - unit_power(zeros->type) : zero)) * scale;
  };
  return [&a = inputs.at("a"), weight, n = keys.count("n"), k = keys.count("k")](const std::string&, int64_t index) {
    double sum = 0;
    for (int64_t at = 0; at < k; ++at) sum += a[index / n * k + at] * weight(index % n, at);
    return sum;
  };
}

Reference repack_reference(const Keys& keys, const HostTensors& inputs) {
  const bool is_mx = keys.text("format") == "mxfp4";
  return [&inputs, is_mx, n = keys.count("n"), groups = keys.count("groups")](const std::string& output,
                                                                              int64_t index) -> double {
    if (output == "repacked_w") {
      uint32_t word = is_mx || inputs.contains("zeros") ? 0 : 0x88888888;
      for (int place = 0; place < 8; ++place) {
        const int pair = place / 2, half = place % 2;
        const int bits = nibble(inputs.at("w"), index / 4 * 32 + index % 4 * 2 + (pair * 8 + half));
        for (int bit = 0; bit < 4; ++bit) word ^= (bits >> bit & 1U) << (16 * half + repacked_bit(is_mx, pair, bit));
      }
      return static_cast<int32_t>(word);
    }
    const int64_t together = is_mx ? 2 : 1;
    const int64_t words = (groups + together - 1) / together;
    const int64_t word = index / (2 * together);
    const int64_t row = word / 8 / words * 16 + word % 8 + index % 2 * 8;
    const int64_t group = word / 8 % words * together + index / 2 % together;
    const bool is_scale = output == "repacked_scales";
    const double plain = row < n && group < groups ? factor(inputs.at(is_scale ? "scales" : "zeros"), row, group) : 0;
    return is_scale ? plain : -unit_power(inputs.at("scales").type) - plain;
  };
}

}  // namespace

OperationOptions int4_gemm_options() {
  return {.summary = "c[m, n] = a[m, k] * (w * scales[n, k / group])^T; u8 w[n, k / 2] holds pairs of 4-bit weights",
          .reference = gemm_reference,
          .shape_inputs = draw_weights,
          .bench_cases = {"m=16 n=28672 k=8192", "m=16 n=28672 k=8192 repacked=1"}};
}

OperationOptions int4_repack_options() {
  return {.summary = "int4_gemm's w, scales and zeros, in the order in which it converts them fastest",
          .reference = repack_reference,
          .shape_inputs = draw_weights,
          .tolerance = [](const Keys&, DType) { return 0.0; }};
}

}  // namespace heddle::kernels
