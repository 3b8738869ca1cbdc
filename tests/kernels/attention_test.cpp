#include "heddle/kernels/attention.h"

#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

struct Case {
  int64_t batch = 1, seq = 0, kv_seq = 0, heads = 1, kv_heads = 1, dim = 128;
  bool causal = false;
  DType type = bf16;
  std::optional<AttentionConfig> config;
};

/// The output and the log-sum-exp.
std::pair<Numbers, Numbers> host_attention(const Case& c, const Numbers& q, const Numbers& k, const Numbers& v) {
  Numbers out(q.size());
  Numbers lse(c.batch * c.heads * c.seq);
  for (int64_t query = 0; query < c.batch * c.seq * c.heads; ++query) {
    const int64_t head = query % c.heads;
    const int64_t row = query / c.heads % c.seq;
    const int64_t batch = query / c.heads / c.seq;
    double* result = &out[query * c.dim];
    double sum = 0;
    for (int64_t key = 0; key < (c.causal ? row + 1 + c.kv_seq - c.seq : c.kv_seq); ++key) {
      const int64_t start = ((batch * c.kv_seq + key) * c.kv_heads + head / (c.heads / c.kv_heads)) * c.dim;
      const double* question = &q[query * c.dim];
      const double* label = &k[start];
      const double* value = &v[start];
      double score = 0;
      for (int64_t d = 0; d < c.dim; ++d) score += question[d] * label[d];
      const double weight = std::exp(score / std::sqrt(c.dim));
      sum += weight;
      for (int64_t d = 0; d < c.dim; ++d) result[d] += weight * value[d];
    }
    for (int64_t d = 0; d < c.dim && sum > 0; ++d) result[d] /= sum;
    lse[(batch * c.heads + head) * c.seq + row] = std::log(sum);
  }
  return {out, lse};
}

void check_attention(const Case& c) {
  INFO("seq " << c.seq << ", kv_seq " << c.kv_seq << ", dim " << c.dim << ", causal " << c.causal);
  const Shape queries{c.batch, c.seq, c.heads, c.dim};
  const Shape keys{c.batch, c.kv_seq, c.kv_heads, c.dim};
  const Numbers q = random_normals(element_count(queries), c.type, 1);
  const Numbers k = random_normals(element_count(keys), c.type, 2);
  const Numbers v = random_normals(element_count(keys), c.type, 3);
  const std::array inputs{device().upload(c.type, queries, q), device().upload(c.type, keys, k),
                          device().upload(c.type, keys, v)};
  const Buffer o = poisoned(c.type, queries);
  const Buffer lse = poisoned(f32, {c.batch, c.heads, c.seq});
  const Call call = attention_call(device().target(), inputs[0], inputs[1], inputs[2], o,
                                   {.causal = c.causal, .lse = lse, .config = c.config});
  const Kernel recorded = call.record();
  const std::vector<std::string> warnings = compile(recorded).report.warnings;
  CAPTURE(warnings);
  CHECK(warnings.empty());
  launch(recorded, call.launch_arguments(), {.max_sms = 2});

  const auto [exact, exact_lse] = host_attention(c, q, k, v);
  CHECK(relative_error(o.read(), exact) < (c.type == bf16 ? 3e-3 : 4e-4));
  const auto exponentials = [](const Numbers& logs) {
    return tabulate(std::ssize(logs), [&](int64_t i) { return std::exp(logs[i]); });
  };
  CHECK(relative_error(exponentials(lse.read()), exponentials(exact_lse)) < 1e-5);
}

}  // namespace

TEST_CASE("attention is right on ragged lengths, with grouped heads") {
  check_attention({.seq = 130, .kv_seq = 420, .heads = 4, .kv_heads = 2});
  check_attention({.batch = 2, .seq = 200, .kv_seq = 150, .heads = 2, .kv_heads = 2, .dim = 64, .type = f16});
  check_attention({.batch = 3, .seq = 1, .kv_seq = 300, .heads = 2});
}

TEST_CASE("causal attention aligns the last query with the last key") {
  check_attention({.seq = 300, .kv_seq = 300, .heads = 3, .causal = true});
  check_attention({.seq = 140, .kv_seq = 333, .heads = 2, .causal = true});
  check_attention({.seq = 400, .kv_seq = 130, .heads = 2, .dim = 64, .causal = true});
}

TEST_CASE("attention shares keys within a cluster") {
  if (skipped_without(Feature::wgmma)) return;
  check_attention({.seq = 300, .kv_seq = 200, .heads = 2, .config = AttentionConfig{.keys = 176, .cluster = 2}});
}

TEST_CASE("attention with no keys gives zeros, and with no queries does nothing") {
  check_attention({.seq = 130, .kv_seq = 0});
  check_attention({.seq = 0, .kv_seq = 10});
}

TEST_CASE("finite scores give finite weights, however large they are") {
  const auto [type, level] =
      GENERATE(std::pair(bf16, 20096.0), std::pair(bf16, 133120.0), std::pair(f16, 7000.0), std::pair(bf16, 1e17));
  const int64_t dim = GENERATE(64, 128);
  const double sign = GENERATE(1, -1);
  // The first decodes.
  const auto config = GENERATE(std::optional<AttentionConfig>(), AttentionConfig{.warpgroups = 1, .keys = 64});
  // All 300 scores are the same, so each query gets the mean of the values, over several steps.
  const Buffer q = device().upload(type, {1, 2, 1, dim}, Numbers(2 * dim, level));
  const Buffer k = device().upload(type, {1, 300, 1, dim}, Numbers(300 * dim, sign * level));
  const Buffer v =
      device().upload(type, {1, 300, 1, dim}, tabulate(300 * dim, [&](int64_t i) { return i / dim < 100 ? 1 : 4; }));
  attention(device(), {}, q, k, v, q, {.config = config});
  check_equal(q.read(), Numbers(2 * dim, 3));
}

TEST_CASE("attention says what is wrong with its arguments") {
  const Tensor q(nullptr, bf16, {1, 8, 3, 64});
  const Tensor k(nullptr, bf16, {1, 8, 2, 64});
  const Tensor wide(nullptr, bf16, {1, 8, 2, 100});
  check_refused([&] { attention_call({}, q, k, k, q); }, {"bf16[1, 8, 3, 64]", "multiple of those of k"});
  check_refused([&] { attention_call({}, wide, wide, wide, wide); }, {"100", "multiple of 8"});
  check_refused(
      [&] { attention_call({}, k, k, Tensor(nullptr, bf16, {1, 8, 2, 32}), Tensor(nullptr, bf16, {1, 8, 2, 32})); },
      {"of v is 32"});
  check_refused([&] { attention_call({}, k, k, k, k, {.window = 4}); }, {"window", "needs causal"});
  check_refused([&] { attention_call({}, k, k, k, k, {.softcap = -1}); }, {"softcap is -1"});
  check_refused([&] { attention_call({}, k, k, k, k, {.mask = Tensor(nullptr, boolean, {1, 3, 8, 8})}); },
                {"dimension 1 of mask is 3", "heads or 1"});
  const Tensor offsets(nullptr, i32, {3});
  check_refused([&] { attention_call({}, k, k, k, k, {.ragged = RaggedBatch{offsets, offsets}}); },
                {"'q'", "[seq, heads, dim]"});
  check_refused([&] { attention_backward(device(), {}, k, k, k, k, k, {k, k, k}, {}); }, {"needs the lse"});
  check_refused([&] { attention_call({}, k, k, k, k, {.scale = -1}); }, {"scale", "positive"});
  check_refused([&] { attention_call(parse_target("sm_100a"), k, k, k, k, {.config = AttentionConfig{.cluster = 2}}); },
                {"cluster needs wgmma"});
}
