// Attention of one token, written for latency. A block takes one head and a part of its keys, and a few lanes share
// each key. The earlier tokens' keys and values do not depend on the previous kernel, so the first of them are in
// registers before the query exists.

#include <bit>
#include <cmath>
#include <numbers>

#include "samples/llama/kernels.h"
#include "samples/llama/matvec.h"

namespace llama {

namespace {

constexpr int kWarps = 8, kThreads = kWarps * hd::kWarpThreads;
/// The score of a key that does not exist. It is finite, so that the difference of two is no NaN.
constexpr float kNoScore = -1e30F;

/// One lane's elements of a key and its value, two in each register.
struct Entry {
  Values key, value;
  hd::Value exists;
};

Values packed(const Values& elements) {
  Values words;
  for (size_t index = 0; index < elements.size(); index += 2)
    words.push_back(hd::pack({elements[index], elements[index + 1]}));
  return words;
}

Values unpacked(const Values& words, hd::DType type) {
  Values elements;
  for (const hd::Value& word : words) {
    for (const hd::Value& element : convert(unpack(word, type), hd::f32)) elements.push_back(element);
  }
  return elements;
}

/// The online softmax of one warp, in base 2. All its lanes have the same `row_max`.
struct Softmax {
  hd::Var row_max{kNoScore}, row_sum{0.0F};
  std::vector<hd::Var> output = std::vector(kVector, hd::Var(0.0F));

  void add(const Values& query, const std::vector<Entry>& entries, hd::DType type, int lanes) {
    Values scores;
    hd::Var greatest(row_max);
    for (const Entry& entry : entries) {
      const Values key = unpacked(entry.key, type);
      hd::Var dot(0.0F);
      for (int index = 0; index < kVector; ++index) dot = fma(query[index], key[index], dot);
      scores.push_back(select(entry.exists, reduce_lanes(dot, hd::fold::sum, lanes), kNoScore));
      greatest = max(greatest, scores.back());
    }
    for (int distance = lanes; distance < hd::kWarpThreads; distance *= 2)
      greatest = max(greatest, shuffle(greatest, distance, hd::Shuffle::butterfly));
    const hd::Value correction = hd::approx::exp2(row_max - greatest);
    row_max = greatest;
    row_sum *= correction;
    for (hd::Var& each : output) each *= correction;
    for (size_t step = 0; step < entries.size(); ++step) {
      const hd::Value weight = select(entries[step].exists, hd::approx::exp2(scores[step] - row_max), 0);
      const Values value = unpacked(entries[step].value, type);
      for (int index = 0; index < kVector; ++index) output[index] = fma(weight, value[index], output[index]);
      row_sum += weight;
    }
  }
};

/// Adds up the block's results, and stores their normalized output and its log-sum-exp.
void merge_warps(const Softmax& softmax, int lanes, const hd::View& output, const hd::View& lse) {
  const auto over_keys = [&](hd::Var sum) {
    for (int distance = lanes; distance < hd::kWarpThreads; distance *= 2)
      sum += shuffle(sum, distance, hd::Shuffle::butterfly);
    return sum.get();
  };
  const hd::View outputs = hd::shared("outputs", hd::f32, {kWarps, lanes * kVector});
  const hd::View statistics = hd::shared("statistics", hd::f32, {2, kWarps});
  Values own;
  for (const hd::Var& each : softmax.output) own.push_back(over_keys(each));
  outputs.store_run({hd::warp_index(), hd::lane_index() * kVector}, own, {.when = hd::lane_index() < lanes});
  statistics.store({0, hd::warp_index()}, softmax.row_max, {.when = hd::lane_index() == 0});
  statistics.store({1, hd::warp_index()}, over_keys(softmax.row_sum), {.when = hd::lane_index() == 0});
  hd::sync_block();

  hd::if_(hd::thread_index() < output.size(0), [&] {
    const Values maxima = statistics.load_run({0, 0}, kWarps);
    const Values sums = statistics.load_run({1, 0}, kWarps);
    hd::Var greatest(kNoScore);
    for (const hd::Value& each : maxima) greatest = max(greatest, each);
    hd::Var total(0.0F);
    hd::Var weighted(0.0F);
    for (int warp = 0; warp < kWarps; ++warp) {
      const hd::Value weight = hd::approx::exp2(maxima[warp] - greatest);
      total = fma(weight, sums[warp], total);
      weighted = fma(weight, outputs.load({warp, hd::thread_index()}), weighted);
    }
    // The greatest score adds 1, so this changes only a block that had no key.
    total = max(total, 1);
    output.store({hd::thread_index()}, (weighted * hd::approx::reciprocal(total)).to(output.type));
    lse.store({}, greatest + hd::approx::log2(total), {.when = hd::thread_index() == 0});
  });
}

}  // namespace

hd::Kernel attend(const hd::Target& target, const Config& config) {
  return hd::record("attend", target, [&](hd::Signature& sig) {
    const int dim = config.head_dim;
    const hd::Value capacity = sig.dim("capacity");
    const hd::View q = sig.input("q", hd::f32, {config.heads, dim}, kAligned);
    const hd::View k_cache = declare_cache(sig, "k_cache", config, capacity);
    const hd::View v_cache = declare_cache(sig, "v_cache", config, capacity);
    const hd::View position = sig.input("position", hd::i32, {1});
    const hd::View outputs = sig.output("partial_outputs", config.type, {kSplits, config.heads * dim});
    const hd::View lse = sig.output("partial_lse", hd::f32, {config.heads, kSplits});
    const int lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(dim / kVector)));
    const int keys_per_step = kThreads / lanes;
    // As many steps at once as the registers hold.
    const int steps = lanes <= 8 ? 5 : 9;
    hd::block(kThreads, {.per_sm = lanes <= 8 ? 3 : 2});
    // Every SM gets a block, though some have no head. One with none would have room for two blocks of the next kernel,
    // and each kernel after that would then wait for its slowest SMs.
    hd::grid(hd::ceil_div(config.heads * kSplits, hd::sm_count()) * hd::sm_count());
    hd::release_next_kernel();

    const hd::Value head = hd::block_index() / kSplits;
    const hd::Value split = hd::block_index() % kSplits;
    const hd::Value kv_head = head / (config.heads / config.kv_heads);
    const hd::Value column = hd::thread_index() % lanes * kVector;
    const hd::Value own_key = hd::thread_index() / lanes;
    const hd::Value newest = position.load({0});
    const hd::Value first = newest * split / kSplits;
    const hd::Value end = newest * (split + 1) / kSplits;
    const auto load_entry = [&](const hd::Value& key, const hd::Value& exists) {
      return Entry{packed(k_cache.load_run({key, kv_head, column}, kVector, {.when = exists})),
                   packed(v_cache.load_run({key, kv_head, column}, kVector, {.when = exists})), exists};
    };
    const auto load_steps = [&](const hd::Value& start) {
      std::vector<Entry> entries;
      for (int step = 0; step < steps; ++step) {
        const hd::Value key = start + step * keys_per_step + own_key;
        entries.push_back(load_entry(key, key < end));
      }
      return entries;
    };
    std::vector<Entry> entries = load_steps(first);

    hd::wait_for_previous_kernel();
    Values query;
    for (const hd::Value& each : q.load_run({head, column}, kVector))
      query.push_back(each * (std::numbers::log2e / std::sqrt(dim)));
    entries.push_back(load_entry(newest, (split == 0) & (own_key == 0)));
    Softmax softmax;
    softmax.add(query, entries, config.type, lanes);
    hd::for_(first + steps * keys_per_step, end, steps * keys_per_step,
             [&](const hd::Value& start) { softmax.add(query, load_steps(start), config.type, lanes); });
    merge_warps(softmax, lanes, outputs(split, hd::chunk(head, dim)), lse(head, split));
  });
}

}  // namespace llama
