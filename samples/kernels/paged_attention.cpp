// Decode attention over a paged cache. A block takes one split of one sequence's keys, for all the query heads that
// share them; those heads are wgmma's rows, padded to 64 with zeros. The last block to finish combines the splits.
//
// Masking the scores is not enough for unused rows, since 0 * NaN is NaN. So they are never read: each page is cut to
// its live rows, and cp.async, unlike TMA, gives zeros past an edge that the kernel computed.

#include "samples/kernels/paged_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace samples {
namespace {

constexpr int kKeys = 64;

/// For each row: the sum of values weighted by 2^(score - top), and the total of those weights.
struct Softmax {
  explicit Softmax(int dim) : sum(hd::zeros(hd::f32, {64, dim})) {}

  /// Rescales both to a top that is at least `bound`.
  void raise_top(const hd::Fragment& bound) {
    auto raised = hd::max(top, bound);
    auto factor = hd::approx::exp2(top - raised);
    sum *= factor;
    total *= factor;
    top = raised;
  }

  hd::Fragment sum;
  hd::Fragment total = hd::full(hd::Layout::row(64), 0.0F);
  /// Finite, so that two with no keys combine without a NaN.
  hd::Fragment top = hd::full(hd::Layout::row(64), std::numeric_limits<float>::lowest());
};

}  // namespace

hd::Kernel paged_attention(const hd::Target& target, hd::DType type, const PagedAttentionConfig& config) {
  if (type != hd::bf16 && type != hd::f16) throw hd::Error("paged_attention takes bf16 or f16, not " + to_string(type));
  const int dim = config.dim;
  const int group = config.group;
  const int page_size = config.page_size;
  if ((dim != 64 && dim != 128) || group < 1 || group > 64 || page_size < 8 || !std::has_single_bit(page_size * 1U))
    throw hd::Error("paged_attention: dim must be 64 or 128, group from 1 to 64, and page_size a power of two from 8");

  return hd::record("paged_attention", target, [&](hd::Signature& sig) {
    auto batch = sig.dim("batch");
    auto kv_heads = sig.dim("kv_heads");
    auto pages = sig.dim("pages");
    auto max_pages = sig.dim("max_pages");
    auto q = sig.input("q", type, {batch, kv_heads * group, dim}, {.alignment = 16});
    auto k = sig.input("k", type, {pages, page_size, kv_heads, dim}, {.alignment = 16});
    auto v = sig.input("v", type, {pages, page_size, kv_heads, dim}, {.alignment = 16});
    auto table = sig.input("table", hd::i32, {batch, max_pages});
    auto lengths = sig.input("lengths", hd::i32, {batch});
    auto o = sig.output("o", type, {batch, kv_heads * group, dim}, {.alignment = 16});
    auto splits = sig.scalar("splits", hd::i32);
    hd::require(splits > 0, "splits is {}, but must be positive", splits);
    hd::grid(kv_heads, splits, batch);

    auto head = hd::block_index(0);
    auto split = hd::block_index(1);
    auto sequence = hd::block_index(2);
    auto sums = hd::scratch("sums", hd::f32, {batch, kv_heads, splits, group, dim})(sequence, head);
    auto totals = hd::scratch("totals", hd::f32, {batch, kv_heads, splits, group})(sequence, head);
    auto tops = hd::scratch("tops", hd::f32, {batch, kv_heads, splits, group})(sequence, head);
    auto finished = hd::scratch("finished", hd::i32, {batch, kv_heads}, {.zeroed = true})(sequence, head);
    auto ticket = hd::shared("ticket", hd::i32, {});
    auto ks = hd::shared("k", type, {config.stages, kKeys, dim}, hd::swizzle(128));
    auto vs = hd::shared("v", type, {config.stages, kKeys, dim}, hd::swizzle(128));
    const hd::Pipeline ring("cache", {.producer = hd::async_copiers(4, ks, vs), .consumer = hd::wgmma_readers(1)});

    auto length = hd::min(hd::max(lengths.load({sequence}), 0), max_pages * page_size);
    auto share = hd::ceil_div(length, splits * kKeys) * kKeys;
    auto begin = split * share;
    auto end = hd::min(begin + share, length);

    // The two budgets add up to half an SM's registers, so that one block's start and end hide behind another's work.
    hd::role("load", {.warps = 4, .registers = 56}, [&] {
      auto slot = ring.producer();
      const int piece = std::min(page_size, kKeys);
      hd::for_(begin, end, kKeys, [&](hd::Value first) {
        auto listed = table.load_run({sequence, first / page_size}, kKeys / piece);
        slot.acquire();
        for (int row = 0; row < kKeys; row += piece) {
          auto key = first + row;
          auto page = listed[row / piece];
          auto live = hd::range(key % page_size, hd::max(end - key, 0));
          hd::copy_async(k(page, live, head)(hd::range(0, piece)), ks[slot](hd::range(row, piece)));
          hd::copy_async(v(page, live, head)(hd::range(0, piece)), vs[slot](hd::range(row, piece)));
        }
        slot.commit();
        ++slot;
      });
    });

    hd::role("attend", {.warps = 4, .registers = 200}, [&] {
      auto slot = ring.consumer();
      auto heads = hd::chunk(head, group);
      auto padded = hd::range(0, 64);
      auto queries = hd::load(q(sequence, heads)(padded), hd::Layout::operand(type, 64, dim));
      Softmax part(dim);
      hd::for_(begin, end, kKeys, [&](hd::Value first) {
        slot.wait();
        auto scores = hd::zeros(hd::f32, {64, kKeys});
        hd::wgmma(scores, queries, ks[slot].transposed());
        hd::wgmma_wait(0, scores);
        scores = hd::select(hd::coordinates(scores.layout(), 1) < end - first,
                            scores * (std::numbers::log2e / std::sqrt(dim)), -INFINITY);
        part.raise_top(hd::reduce(scores, 1, hd::fold::max));
        auto weights = hd::approx::exp2(scores - part.top);
        part.total += hd::reduce(weights, 1, hd::fold::sum);
        hd::wgmma(part.sum, weights.to(type), vs[slot]);
        hd::wgmma_wait(0, part.sum);
        slot.release();
        ++slot;
      });
      hd::store(part.sum, sums(split, padded));
      hd::store(part.total, totals(split, padded));
      hd::store(part.top, tops(split, padded));

      // One thread's atomic releases this block's results and acquires the others'. The syncs extend that to the rest.
      hd::sync_role();
      hd::if_(hd::thread_in_role() == 0,
              [&] { ticket.store({}, finished.atomic(hd::Combine::add, {}, 1, {.order = hd::Order::acq_rel})); });
      hd::sync_role();
      hd::if_(ticket.load({}) == splits - 1, [&] {
        Softmax whole(dim);
        hd::for_(splits, [&](hd::Value each) {  // In order, so the result does not depend on which block is last.
          auto top = hd::load(tops(each, padded), whole.top.layout());
          whole.raise_top(top);
          auto weight = hd::approx::exp2(top - whole.top);
          whole.sum += hd::load(sums(each, padded), whole.sum.layout()) * weight;
          whole.total += hd::load(totals(each, padded), whole.total.layout()) * weight;
        });
        auto inverse = hd::select(whole.total == 0, 0, hd::reciprocal(whole.total));
        hd::store((whole.sum * inverse).to(type), o(sequence, heads)(padded));
      });
    });
  });
}

}  // namespace samples
