// A thread takes the same pairs of several heads of one token, so that it loads their cosines and sines once.

#include <cmath>

#include "heddle/dsl.h"
#include "src/kernels/rope/form.h"

namespace heddle::kernels {

namespace {

using Values = std::vector<Value>;

constexpr int kThreads = 128, kHeadsEach = 4;

/// One thread's pairs: where they lie in a head, and their angles.
class Pairs {
 public:
  /// `index` counts a head's runs of `form.width` pairs. Those past the tables' width are not rotated.
  Pairs(const RopeForm& form, const Value& index, const View& cos, const View& sin, const Value& position)
      : form_(form),
        is_rotated_(index * form.width < cos.size(1)),
        first_(select(is_rotated_ & !form.interleaved, index, 2 * index) * form.width),
        second_(first_ + select(is_rotated_ & !form.interleaved, cos.size(1), form.width)),
        cos_(convert(cos.load_run({position, index * form.width}, form.width, {.fill = NAN}), f32)),
        sin_(convert(sin.load_run({position, index * form.width}, form.width, {.fill = NAN}), f32)) {}

  Values load(const View& head) const {
    Values elements = head.load_run({first_}, form_.width);
    std::ranges::copy(head.load_run({second_}, form_.width), std::back_inserter(elements));
    return elements;
  }

  /// It gives f32.
  Values rotate(const Values& elements) const {
    const Values x = convert(elements, f32);
    const int width = form_.width;
    Values rotated;
    for (int index = 0; index < 2 * width; ++index) {
      const int pair = form_.interleaved ? index / 2 : index % width;
      const int partner = form_.interleaved ? index ^ 1 : (index + width) % (2 * width);
      const bool subtracts = (index < partner) != (form_.kind == RopeKind::backward);
      const Value cross = x[partner] * sin_[pair];
      rotated.push_back(select(is_rotated_, fma(x[index], cos_[pair], subtracts ? -cross : cross), x[index]));
    }
    return rotated;
  }

  void store(const View& head, const Values& elements) const {
    const Values rounded = convert(elements, head.type);
    head.store_run({first_}, {rounded.begin(), rounded.begin() + form_.width});
    head.store_run({second_}, {rounded.begin() + form_.width, rounded.end()});
  }

 private:
  const RopeForm& form_;
  const Value is_rotated_, first_, second_;
  const Values cos_, sin_;
};

Values divided(const Values& elements, const std::optional<Value>& scale) {
  if (!scale) return elements;
  const Value factor = reciprocal(*scale);
  Values quotients;
  for (const Value& element : convert(elements, f32)) quotients.push_back(element * factor);
  return quotients;
}

}  // namespace

Kernel record_rope(const Target& target, const RopeForm& form) {
  const bool appends = form.kind == RopeKind::append;
  return record(appends ? "rope_append" : "rope", target, [&](Signature& sig) {
    const auto rows_of = [&](DType type) {
      return TensorOptions{.alignment = std::min(16, form.width * type.bytes())};
    };
    const TensorOptions any_stride{.strides = {TensorOptions::kAny}};
    const Value tokens = sig.dim("tokens");
    const Value heads = sig.dim("heads");
    const Value kv_heads = sig.dim("kv_heads");
    const Value dim = sig.dim("dim", {.multiple_of = int64_t{2} * form.width});
    const Index table{sig.dim("max_positions"), sig.dim("pairs", {.multiple_of = form.width})};
    const View q = sig.input("q", form.type, {tokens, heads, dim}, rows_of(form.type));
    const View k = sig.input("k", form.type, {tokens, kv_heads, dim}, rows_of(form.type));
    const View cos = sig.input("cos", form.table_type, table, rows_of(form.table_type));
    const View sin = sig.input("sin", form.table_type, table, rows_of(form.table_type));
    const View positions = sig.input("positions", form.index_type, {tokens}, any_stride);
    const View q_out = sig.output("q_out", form.type, {tokens, heads, dim}, rows_of(form.type));

    const Value runs = from_host(dim / (2 * form.width));
    const Value groups = from_host(ceil_div(max(heads, kv_heads), kHeadsEach));
    const Value items = tokens.to(i64) * groups * runs;
    require(items <= INT32_MAX - kThreads, "it has too many tokens for one call: {}", tokens);
    block(kThreads, {.per_sm = 4});
    grid(ceil_div(items, kThreads));
    const Value item = block_index() * kThreads + thread_index();
    const Value group = item / runs % groups;
    const Value token = item / runs / groups;
    wait_for_previous_kernel();
    release_next_kernel();

    const Pairs pairs(form, item % runs, cos, sin, positions.load({token}));
    // Both views are [heads, dim]. All loads come first: since `to` may be `from`, none could pass a store.
    const auto transform = [&](const View& from, const View& to, bool rotates, const std::optional<Value>& scale) {
      if_(group * kHeadsEach < from.size(0), [&] {
        std::vector<Values> loaded;
        loaded.reserve(kHeadsEach);
        for (int head = 0; head < kHeadsEach; ++head) loaded.push_back(pairs.load(from[group * kHeadsEach + head]));
        for (int head = 0; head < kHeadsEach; ++head)
          pairs.store(to[group * kHeadsEach + head],
                      divided(rotates ? pairs.rotate(loaded[head]) : loaded[head], scale));
      });
    };
    if (!appends) {
      const View k_out = sig.output("k_out", form.type, {tokens, kv_heads, dim}, rows_of(form.type));
      transform(q[token], q_out[token], true, {});
      transform(k[token], k_out[token], true, {});
      return;
    }

    const View v = sig.input("v", form.type, {tokens, kv_heads, dim}, rows_of(form.type));
    const Value page_size = sig.dim("page_size");
    const Index cache{sig.dim("pages"), page_size, kv_heads, dim};
    const View k_cache = sig.in_out("k_cache", form.cache_type, cache, rows_of(form.cache_type));
    const View v_cache = sig.in_out("v_cache", form.cache_type, cache, rows_of(form.cache_type));
    const Value slot = sig.input("slots", form.index_type, {tokens}, any_stride).load({token}, {.fill = -1});
    const auto scale = [&](const char* name) {
      return form.cache_type == e4m3 ? std::optional(sig.scalar(name, f32)) : std::nullopt;
    };
    const std::optional<Value> k_scale = scale("k_scale");
    const std::optional<Value> v_scale = scale("v_scale");
    transform(q[token], q_out[token], true, {});
    if_((slot >= 0) & (slot < cache[0].value().to(i64) * page_size), [&] {
      const Value page = (slot / page_size).to(i32);
      const Value row = (slot - page.to(slot.type()) * page_size).to(i32);
      transform(k[token], k_cache(page, row), true, k_scale);
      transform(v[token], v_cache(page, row), false, v_scale);
    });
  });
}

}  // namespace heddle::kernels
