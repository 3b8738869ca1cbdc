// A variant must give what attention gives with the same scores as a bias, and the same mask as a tensor.

#include "heddle/kernels.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int64_t kBatch = 2, kHeads = 4, kKeys = 300, kDim = 32;

int64_t document_of(int64_t batch, int64_t key) { return key / (batch == 0 ? 140 : 60); }

/// Each query sees the keys of its own document, and each head has a slope.
Operation documents() {
  const auto score = [](const Value& given, const ScorePosition& at) {
    return given - at.input("slopes").load({at.head()}) * abs(at.distance()).to(f32);
  };
  const auto mask = [](const ScorePosition& at) {
    const View own = at.input("documents")[at.batch()];
    return own.load({at.key() + at.distance()}) == own.load({at.key()});
  };
  return define_attention("documents",
                          {score, mask, {{"slopes", f32, {"heads"}}, {"documents", i32, {"batch", "kv_seq"}}}});
}

}  // namespace

TEST_CASE("a variant's score and mask read tensors of their own, in a forward pass and in decoding") {
  const int64_t seq = GENERATE(260, 3);
  const Shape queries{kBatch, seq, kHeads, kDim}, keys{kBatch, kKeys, 2, kDim}, scores{kBatch, kHeads, seq, kKeys};
  const auto normals = [](const Shape& shape, uint64_t seed) {
    return device().upload(bf16, shape, random_normals(element_count(shape), bf16, seed));
  };
  const auto position = [&](int64_t at) { return at / kKeys % seq + kKeys - seq; };
  const Numbers slopes{0.5, 0.25, 0.125, 0};
  const Buffer q = normals(queries, 1), k = normals(keys, 2), v = normals(keys, 3);
  const Buffer bias = device().upload(f32, scores, tabulate(element_count(scores), [&](int64_t at) {
                                        return -slopes[at / kKeys / seq % kHeads] *
                                               static_cast<double>(std::abs(position(at) - at % kKeys));
                                      }));
  const Buffer mask = device().upload(boolean, scores, tabulate(element_count(scores), [&](int64_t at) {
                                        const int64_t batch = at / kKeys / seq / kHeads;
                                        return document_of(batch, position(at)) == document_of(batch, at % kKeys);
                                      }));
  const Buffer expected = poisoned(bf16, queries), found = poisoned(bf16, queries);
  attention(device(), {}, q, k, v, expected, {.bias = bias, .mask = mask});

  const Buffer own_slopes = device().upload(f32, {kHeads}, slopes);
  const Buffer own_documents = device().upload(
      i32, {kBatch, kKeys}, tabulate(kBatch * kKeys, [](int64_t at) { return document_of(at / kKeys, at % kKeys); }));
  run(documents(), device(), {},
      {{"q", q}, {"k", k}, {"v", v}, {"slopes", own_slopes}, {"documents", own_documents}, {"o", found}});
  CHECK(relative_error(found.read(), expected.read()) < 1e-3);
}

TEST_CASE("a variant's mistakes are named") {
  const auto refused = [](const AttentionVariant& variant, const std::vector<std::string>& parts) {
    const Operation wrong = define_attention("wrong", variant);
    check_refused(
        [&] {
          for (const Call& call : tool::Problem({wrong, {}}, Target()).calls()) call.record();
        },
        parts);
  };
  refused({.mask = [](const ScorePosition& at) { return at.input("absent").load({}); }}, {line(), "no input 'absent'"});
  refused({.mask = [](const ScorePosition& at) { return at.key(); }}, {"mask returns", "bool"});
  refused({.score = [](const Value&, const ScorePosition& at) { return at.key(); }}, {"score returns", "f32"});
}

TEST_CASE("a variant may not take attention's gradient, which would ignore its mask") {
  const auto mask = [](const ScorePosition& at) { return at.distance() >= 0; };
  const Operation variant = define_attention("masked", {.mask = mask}, {.gradient = "attention_backward"});
  check_refused([&] { Dispatcher(variant, device().target()); }, {"attention_backward", "mask tensor"});
}
