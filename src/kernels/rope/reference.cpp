// What the launcher checks and times RoPE by.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "src/kernels/rope/form.h"

namespace heddle::kernels {
namespace {

/// An element of x[tokens, heads, dim], rotated in `direction`, which is 1 or -1.
double rotated(const HostTensor& x, int64_t index, const HostTensors& inputs, bool interleaved, double direction) {
  const HostTensor& cos = inputs.at("cos");
  const int64_t dim = x.shape.back();
  const int64_t pairs = cos.shape[1];
  const int64_t column = index % dim;
  if (column >= 2 * pairs) return x[index];
  const auto position = static_cast<int64_t>(inputs.at("positions")[index / dim / x.shape.end()[-2]]);
  if (position < 0 || position >= cos.shape[0]) return NAN;
  const int64_t angle = position * pairs + (interleaved ? column / 2 : column % pairs);
  const int64_t distance = interleaved ? 1 : pairs;
  const bool is_first = column / distance % 2 == 0;
  return x[index] * cos[angle] +
         direction * inputs.at("sin")[angle] * (is_first ? -x[index + distance] : x[index - distance]);
}

Reference append_reference(const Keys& keys, const HostTensors& inputs) {
  std::map<int64_t, int64_t> token_in;
  const HostTensor& slots = inputs.at("slots");
  for (int64_t token = 0; token < slots.size(); ++token) token_in[static_cast<int64_t>(slots[token])] = token;
  return
      [&inputs, token_in, interleaved = keys.flag("interleaved"), width = keys.count("kv_heads") * keys.count("dim"),
       k_scale = keys.real("k_scale", 1), v_scale = keys.real("v_scale", 1)](const std::string& output, int64_t index) {
        if (output == "q_out") return rotated(inputs.at("q"), index, inputs, interleaved, 1);
        const auto token = token_in.find(index / width);
        if (token == token_in.end()) return inputs.at(output)[index];
        const int64_t source = token->second * width + index % width;
        return output == "v_cache" ? inputs.at("v")[source] / v_scale
                                   : rotated(inputs.at("k"), source, inputs, interleaved, 1) / k_scale;
      };
}

/// Positions in order, and slots in no order, of which any that the cache has no room for are -1.
void draw_indices(const Keys& keys, HostTensors& inputs) {
  const int64_t tokens = keys.count("tokens");
  for (int64_t token = 0; token < tokens; ++token)
    inputs.at("positions").set(token, static_cast<double>(token % std::max<int64_t>(keys.count("max_positions"), 1)));
  if (!inputs.contains("slots")) return;
  std::vector<double> slots(keys.count("pages") * keys.count("page_size"));
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::shuffle(slots, std::mt19937_64(tokens));
  slots.resize(tokens, -1);
  for (int64_t token = 0; token < tokens; ++token) inputs.at("slots").set(token, slots[token]);
}

/// Of the cache, only the new tokens' rows move.
double appended_bytes(const Keys& keys) {
  const int64_t own = keys.type("dtype").bytes();
  const int64_t cached = keys.text("cache_dtype") == "auto" ? own : keys.type("cache_dtype").bytes();
  return static_cast<double>(2 * keys.count("tokens") * keys.count("dim") *
                             (keys.count("heads") * own + keys.count("kv_heads") * (own + cached)));
}

}  // namespace

OperationOptions rope_options(RopeKind kind) {
  const std::string sizes = "tokens=32768 heads=32 kv_heads=8 max_positions=4096";
  if (kind == RopeKind::append) {
    return {.summary = "rope, with the rotated keys and the values put into a paged KV cache at slots[tokens]",
            .reference = append_reference,
            .shape_inputs = draw_indices,
            .bytes = appended_bytes,
            .bench_cases = {sizes + " pages=2048", sizes + " pages=2048 cache_dtype=e4m3"}};
  }
  const bool is_backward = kind == RopeKind::backward;
  return {.summary = is_backward
                         ? "the gradient of rope: the rotation back"
                         : "rotary position embedding (RoPE) of q[tokens, heads, dim] and k[tokens, kv_heads, dim]",
          .reference = [=](const Keys& keys, const HostTensors& inputs) -> Reference {
            return [=, &inputs, interleaved = keys.flag("interleaved")](const std::string& output, int64_t index) {
              const HostTensor& x = inputs.at(is_backward ? output + "_out" : output.substr(0, 1));
              return rotated(x, index, inputs, interleaved, is_backward ? -1 : 1);
            };
          },
          .shape_inputs = draw_indices,
          .bench_cases = {sizes, sizes + " interleaved=1", sizes + " dim=64 pairs=32"},
          .gradient = is_backward ? "" : "rope_backward"};
}

}  // namespace heddle::kernels
