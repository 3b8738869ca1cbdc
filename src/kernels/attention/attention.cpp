// From attention's arguments to its form and its launch, and its entry in the registry of operations.

#include <cmath>

#include "src/kernels/attention/form.h"
#include "src/kernels/registry.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

void check_arguments(const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto refuse = [&](const std::string& rule) {
    throw Error("attention: q is " + describe(q) + ", k is " + describe(k) + " and v is " + describe(v) + ", but " +
                rule);
  };
  if (q.rank != 4 || k.rank != 4) refuse("they must be [batch, seq, heads, dim] and [batch, kv_seq, kv_heads, dim]");
  if (q.type != bf16 && q.type != f16) refuse("they must be bf16 or f16");
  if (q.extents[3] != 64 && q.extents[3] != 128) refuse("dim, the last dimension, must be 64 or 128");
  if (k.extents[2] == 0 ? q.extents[2] != 0 : q.extents[2] % k.extents[2] != 0)
    refuse("the heads of q must be a multiple of those of k");
}

AttentionConfig choose_config(const AttentionForm& form, int64_t seq, int64_t kv_seq) {
  if (seq <= 64) return {.warpgroups = 1};
  if (form.dim == 64) return {.warpgroups = seq <= 128 ? 2 : 3, .stages = 3};
  // A step of 144 keys is about 6% faster for each, unless the last step wastes that, or the mask's edge does.
  if (form.causal || divide_up(kv_seq, 144) * 144 * 100 > divide_up(kv_seq, 128) * 128 * 106) return {};
  return {.keys = 144, .cluster = divide_up(seq, 128) % 2 == 0 ? 2 : 1};
}

TensorSpecs tensors(const Keys& keys) {
  const auto same_as = [&](const char* key, const char* other) {
    return keys.count(keys.text(key) == other ? other : key);
  };
  const DType type = keys.type("dtype");
  const Shape queries{keys.count("batch"), keys.count("seq"), keys.count("heads"), keys.count("dim")};
  const Shape values{queries[0], same_as("kv_seq", "seq"), same_as("kv_heads", "heads"), queries[3]};
  TensorSpecs specs{{"q", Access::in, type, queries},
                    {"k", Access::in, type, values},
                    {"v", Access::in, type, values},
                    {"o", Access::out, type, queries}};
  if (keys.flag("lse")) specs.push_back({"lse", Access::out, f32, {queries[0], queries[2], queries[1]}});
  return specs;
}

std::vector<Call> calls(const Keys& keys, const Tensors& given, const Target& target) {
  AttentionOptions options{.causal = keys.flag("causal")};
  if (keys.text("scale") != "auto") options.scale = keys.real("scale");
  if (keys.flag("lse")) options.lse = given.at("lse");
  return {attention_call(target, given.at("q"), given.at("k"), given.at("v"), given.at("o"), options)};
}

Operation describe_attention() {
  return {.name = "attention",
          .summary =
              "o = softmax(scale * q * k^T) * v, for q[batch, seq, heads, dim] and k, v[batch, kv_seq, kv_heads, dim]",
          .keys = {{"batch", "1", "sequences"},
                   {"seq", "256", "queries in each"},
                   {"kv_seq", "seq", "keys in each"},
                   {"heads", "2", "of q"},
                   {"kv_heads", "heads", "of k and v: a divisor of heads"},
                   {"dim", "128", "64 or 128"},
                   {"dtype", "bf16", "bf16 or f16"},
                   {"causal", "0", "1: the last query is the first to see the last key"},
                   {"scale", "auto", "auto is 1 / sqrt(dim)"},
                   {"lse", "0", "1: also write lse[batch, heads, seq]"}},
          .inputs = {"q", "k", "v"},
          .infer = keys_from_shapes(
              {{"q", {"batch", "seq", "heads", "dim"}}, {"k", {"batch", "kv_seq", "kv_heads", "dim"}}}),
          .tensors = tensors,
          .calls = calls};
}

const OperationRegistration kAttention(describe_attention);

}  // namespace

Call attention_call(const Target& target, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                    const AttentionOptions& options) {
  require_hopper("attention", target);
  check_arguments(q, k, v);
  AttentionForm form{q.type, static_cast<int>(q.extents[3]), options.causal, options.lse.has_value()};
  const AttentionConfig& config = form.config =
      options.config.value_or(choose_config(form, q.extents[1], k.extents[1]));
  if (config.warpgroups < 1 || config.warpgroups > 3 || config.keys < 16 || config.keys % 16 != 0 ||
      config.stages < 1 || (options.causal && config.cluster != 1)) {
    throw Error(
        "attention: a config has 1 to 3 warpgroups, a positive multiple of 16 keys, at least one stage, and no cluster "
        "if it is causal");
  }
  const double scale = options.scale.value_or(1 / std::sqrt(form.dim));
  if (!(scale >= 1e-20 && scale <= 1e6))
    throw Error("attention: the scale is " + std::to_string(scale) + ", but must be positive, from 1e-20 to 1e6");

  Call call{
      .id = "attention",
      .record = [form,
                 target] { return record("attention", target, [&](Signature& sig) { attention_kernel(sig, form); }); },
      .arguments = {q, k, v, o}};
  for (const int part : {int{q.type.code}, form.dim, int{form.causal}, int{form.with_lse}, config.warpgroups,
                         config.keys, config.cluster, config.stages}) {
    call.id += " " + std::to_string(part);
  }
  if (options.lse) call.arguments.emplace_back(*options.lse);
  call.arguments.emplace_back(scale * kLog2E);
  return call;
}

void attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
               const Tensor& o, const AttentionOptions& options) {
  run(device, launch, {attention_call(device.target(), q, k, v, o, options)});
}

}  // namespace heddle
