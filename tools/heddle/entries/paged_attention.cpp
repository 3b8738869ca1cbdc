#include "samples/kernels/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/support.h"
#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

struct Sizes {
  explicit Sizes(const Keys& keys)
      : batch(keys.count("batch")),
        heads(keys.count("heads")),
        kv_heads(keys.count("kv_heads")),
        dim(keys.count("dim")),
        pages(keys.count("pages")),
        page_size(keys.count("page_size")),
        max_pages(keys.count("max_pages")) {
    if (kv_heads == 0 || heads % kv_heads != 0)
      detail::fail("kv_heads is {}; it must divide heads, which is {}", kv_heads, heads);
    if (std::max({heads, dim, page_size}) > 65536) detail::fail("heads, dim and page_size must be at most 65536");
    if (pages == 0) detail::fail("pages is 0; the cache needs at least one");
  }

  int64_t batch, heads, kv_heads, dim, pages, page_size, max_pages;
};

TensorSpecs tensors(const Keys& keys) {
  const Sizes is(keys);
  const DType type = keys.type("dtype");
  const Shape queries{is.batch, is.heads, is.dim};
  const Shape cache{is.pages, is.page_size, is.kv_heads, is.dim};
  return {{"q", Access::in, type, queries},         {"k", Access::in, type, cache},
          {"v", Access::in, type, cache},           {"table", Access::in, i32, {is.batch, is.max_pages}},
          {"lengths", Access::in, i32, {is.batch}}, {"o", Access::out, type, queries}};
}

Kernel record_kernel(const Keys& keys, const Target& target) {
  const Sizes is(keys);
  return samples::paged_attention(
      target, keys.type("dtype"),
      {static_cast<int>(is.dim), static_cast<int>(is.heads / is.kv_heads), static_cast<int>(is.page_size)});
}

std::vector<Call> calls(const Keys& keys, const Tensors& given, const Target& target) {
  std::vector<Call> made = single_kernel(record_kernel, {"q", "k", "v", "table", "lengths", "o"})(keys, given, target);
  made[0].arguments.emplace_back(keys.count("splits"));
  return made;
}

/// The row of the cache, counted over all pages, that holds one of a sequence's keys.
int64_t cache_row(const Sizes& is, const HostTensor& table, int64_t sequence, int64_t key) {
  const auto page = static_cast<int64_t>(table[sequence * is.max_pages + key / is.page_size]);
  if (page < 0 || page >= is.pages) detail::fail("the table lists page {}, but the cache has {}", page, is.pages);
  return page * is.page_size + key % is.page_size;
}

/// Deals out the pages in a random order, and fills the rows that no sequence uses with NaN.
void draw_sequences(const Keys& keys, HostTensors& inputs) {
  const Sizes is(keys);
  std::mt19937_64 random(is.pages);
  std::vector<int64_t> order(is.pages);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  HostTensor& table = inputs.at("table");
  for (int64_t entry = 0; entry < table.size(); ++entry) table.set(entry, order[entry % is.pages]);
  std::vector<bool> used(is.pages * is.page_size);
  const int64_t most = is.max_pages * is.page_size;
  for (int64_t sequence = 0; sequence < is.batch; ++sequence) {
    const int64_t length = keys.flag("ragged") ? static_cast<int64_t>(random() % (most + 1)) : most;
    inputs.at("lengths").set(sequence, length);
    for (int64_t key = 0; key < length; ++key) used[cache_row(is, table, sequence, key)] = true;
  }
  for (HostTensor* cache : {&inputs.at("k"), &inputs.at("v")}) {
    const int64_t row_bytes = is.kv_heads * is.dim * cache->type.bits() / 8;
    for (int64_t row = 0; row < std::ssize(used); ++row) {
      if (!used[row]) std::fill_n(cache->bytes.begin() + row * row_bytes, row_bytes, 0xff);
    }
  }
}

/// One row of o, counted over all sequences and heads.
std::vector<double> attend(const Sizes& is, const HostTensors& inputs, int64_t row) {
  const auto [q, k, v] = std::array{&inputs.at("q"), &inputs.at("k"), &inputs.at("v")};
  const int64_t sequence = row / is.heads;
  const int64_t head = row % is.heads / (is.heads / is.kv_heads);
  const auto length = std::clamp<int64_t>(inputs.at("lengths")[sequence], 0, is.max_pages * is.page_size);
  std::vector<double> query(is.dim);
  for (int64_t at = 0; at < is.dim; ++at) query[at] = (*q)[row * is.dim + at] / std::sqrt(is.dim);
  std::vector<int64_t> starts(length);
  std::vector<double> weights(length);
  for (int64_t key = 0; key < length; ++key) {
    starts[key] = (cache_row(is, inputs.at("table"), sequence, key) * is.kv_heads + head) * is.dim;
    for (int64_t at = 0; at < is.dim; ++at) weights[key] += query[at] * (*k)[starts[key] + at];
  }
  const double top = length == 0 ? 0 : std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> result(is.dim);
  for (int64_t key = 0; key < length; ++key) {
    const double share = weights[key] / total;
    for (int64_t at = 0; at < is.dim; ++at) result[at] += share * (*v)[starts[key] + at];
  }
  return result;
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  return [is = Sizes(keys), &inputs, row = int64_t{-1}, kept = std::vector<double>()](const std::string&,
                                                                                      int64_t index) mutable {
    if (row != index / is.dim) {
      row = index / is.dim;
      kept = attend(is, inputs, row);
    }
    return kept[index % is.dim];
  };
}

Entry paged_attention() {
  return {.operation = {.name = "paged_attention",
                        .summary = "o[batch, heads, dim] = one token's attention to the pages of k and v in its table",
                        .keys = {{"batch", "3", "sequences"},
                                 {"heads", "8", "query heads"},
                                 {"kv_heads", "2", "heads of keys and values"},
                                 {"dim", "128", "a head's width: 64 or 128"},
                                 {"pages", "64", "pages in the cache"},
                                 {"page_size", "16", "keys in a page: a power of two, 8 or more"},
                                 {"max_pages", "20", "the most pages of one sequence"},
                                 {"ragged", "1", "1: random lengths; 0: every sequence fills its pages"},
                                 {"splits", "2", "blocks that share a sequence's keys"},
                                 {"dtype", "bf16", "bf16 or f16"}},
                        .inputs = {"q", "k", "v", "table", "lengths"},
                        .infer = keys_from_shapes({{"q", {"batch", "heads", "dim"}},
                                                   {"k", {"pages", "page_size", "kv_heads", "dim"}},
                                                   {"table", {"batch", "max_pages"}}}),
                        .tensors = tensors,
                        .calls = calls},
          .shape_inputs = draw_sequences,
          .reference = reference,
          .bench_cases = {"batch=16 heads=32 kv_heads=8 pages=4096 max_pages=256 ragged=0"}};
}

const Registration kPagedAttention(paged_attention);

}  // namespace
}  // namespace heddle::tool
