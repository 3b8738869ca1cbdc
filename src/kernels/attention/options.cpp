// The launcher's inputs and benchmark cases for the attention operations.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "src/kernels/attention/reference.h"

namespace heddle::kernels {
namespace {

/// Cuts the rows at random places. As many keys as queries are cut at the same ones.
void draw_offsets(HostTensor& offsets, int64_t rows) {
  std::mt19937_64 random(rows);
  std::vector<int64_t> cuts{0, rows};
  while (std::ssize(cuts) < offsets.size()) cuts.push_back(static_cast<int64_t>(random() % (rows + 1)));
  std::ranges::sort(cuts);
  for (int64_t index = 0; index < offsets.size(); ++index) offsets.set(index, static_cast<double>(cuts[index]));
}

/// Deals out the pages in a random order, and fills the rows that no sequence uses with NaN.
void draw_pages(const Keys& keys, HostTensors& inputs) {
  const int64_t pages = keys.count("pages"), page_size = keys.count("page_size"), max_pages = keys.count("max_pages");
  std::mt19937_64 random(pages);
  std::vector<int64_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  HostTensor& table = inputs.at("table");
  for (int64_t entry = 0; entry < table.size(); ++entry) table.set(entry, static_cast<double>(order[entry % pages]));
  std::vector<bool> used(pages * page_size);
  const int64_t most = max_pages * page_size;
  for (int64_t sequence = 0; sequence < keys.count("batch"); ++sequence) {
    const int64_t length = keys.flag("ragged") ? static_cast<int64_t>(random() % (most + 1)) : most;
    inputs.at("lengths").set(sequence, static_cast<double>(length));
    for (int64_t key = 0; key < length; ++key)
      used[order[(sequence * max_pages + key / page_size) % pages] * page_size + key % page_size] = true;
  }
  for (auto& [name, cache] : inputs) {
    if (!name.ends_with("cache")) continue;
    const int64_t row_bytes = std::ssize(cache.bytes) / std::ssize(used);
    for (int64_t row = 0; row < std::ssize(used); ++row) {
      if (!used[row]) std::fill_n(cache.bytes.begin() + row * row_bytes, row_bytes, 0xff);
    }
  }
}

void draw_inputs(const Keys& keys, HostTensors& inputs) {
  if (inputs.contains("table")) draw_pages(keys, inputs);
  for (auto& [name, tensor] : inputs) {
    if (name == "cu_seqlens_q" || name == "cu_seqlens_k")
      draw_offsets(tensor, inputs.at(name.substr(name.size() - 1)).shape[0]);
    std::mt19937_64 random(tensor.size());
    if (name == "mask" || name == "block_mask") std::ranges::generate(tensor.bytes, [&] { return random() % 3 != 0; });
    // The gradients are defined for any o and lse. This one gives weights of the usual size.
    for (int64_t index = 0; name == "lse" && index < tensor.size(); ++index)
      tensor.set(index, std::log1p(keys.real("kv_seq")) + tensor[index] / 4);
  }
}

/// Those of a ragged batch are as if its sequences were equally long.
double forward_flops(const Keys& keys) {
  const bool is_ragged = keys.text("offsets") != "none";
  const double batch = is_ragged ? std::max(keys.real("offsets") - 1, 1.0) : keys.real("batch");
  const double seq = keys.real("seq") / (is_ragged ? batch : 1);
  const double kv_seq = keys.real("kv_seq") / (is_ragged ? batch : 1);
  const auto causal_pairs = [&](double seen) {
    const double square = std::min(seq, seen);
    return square * (seen - square / 2);
  };
  double pairs = keys.flag("causal") ? causal_pairs(kv_seq) : seq * kv_seq;
  if (keys.count("window") > 0) pairs -= causal_pairs(std::max(kv_seq - keys.real("window"), 0.0));
  return 2 * batch * keys.real("heads") * (keys.real("dim") + keys.real("value_dim")) * pairs;
}

/// The weights are rounded to the type too, and in the backward pass their gradients as well.
double tolerance(const Keys& keys, DType output) {
  return output == f32 ? 1e-4 : (keys.type("dtype") == bf16 ? 0x1p-8 : 0x1p-11);
}

OperationOptions options_of(const std::string& summary, const std::vector<std::string>& cases) {
  return {.summary = summary,
          .reference = attention_reference,
          .shape_inputs = draw_inputs,
          .tolerance = tolerance,
          .bench_cases = cases};
}

}  // namespace

OperationOptions attention_options() {
  OperationOptions options = options_of(
      "o = softmax(scale * q * k^T) * v, for q[batch, seq, heads, dim] and k, v[batch, kv_seq, kv_heads, dim]", {});
  for (const char* sizes : {"batch=16 seq=1024 heads=16 dim=128", "batch=4 seq=4096 heads=16 dim=128",
                            "batch=1 seq=16384 heads=16 dim=128", "batch=4 seq=4096 heads=32 dim=64"}) {
    for (const char* causal : {" causal=0", " causal=1"}) options.bench_cases.push_back(std::string(sizes) + causal);
  }
  options.flops = forward_flops;
  options.gradient = "attention_backward";
  options.autocast = Autocast::lower_precision;
  options.single_launch = {{{"temporaries", "0"}}};
  return options;
}

OperationOptions attention_backward_options() {
  OperationOptions options =
      options_of("dq, dk and dv of attention, from its q, k, v, o and lse, and do",
                 {"batch=4 seq=4096 heads=16 dim=128", "batch=4 seq=4096 heads=16 dim=128 causal=1",
                  "batch=1 seq=16384 heads=16 dim=128 causal=1", "batch=4 seq=4096 heads=32 dim=64 causal=1"});
  options.flops = [](const Keys& keys) { return 2.5 * forward_flops(keys); };
  return options;
}

OperationOptions paged_attention_options() {
  OperationOptions options =
      options_of("o = the attention of each sequence's last tokens to the pages of k and v in its table",
                 {"batch=1 heads=32 kv_heads=8 pages=2048 max_pages=2048 ragged=0",
                  "batch=16 heads=32 kv_heads=8 pages=4096 max_pages=256 ragged=0",
                  "batch=64 heads=32 kv_heads=8 pages=8192 max_pages=128 ragged=0"});
  options.single_launch = {{{"temporaries", "0"}}};
  return options;
}

OperationOptions mla_decode_options() {
  return options_of(
      "the same for MLA: q[batch, heads, 576] and cache[pages, page_size, 576] give o[batch, heads, 512]",
      {"batch=128 heads=16 pages=8192 max_pages=64 ragged=0", "batch=128 heads=128 pages=8192 max_pages=64 ragged=0"});
}

}  // namespace heddle::kernels
