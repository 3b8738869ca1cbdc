// The definition of attention, and its C++ call.

#include <array>
#include <charconv>
#include <cmath>

#include "src/kernels/attention/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// Configs are chosen by the queries and the keys in these units, of which every tile is a multiple.
constexpr int kQueryUnit = 64, kKeyUnit = 16;

std::string config_text(const AttentionConfig& config) {
  return "warpgroups=" + std::to_string(config.warpgroups) + ",keys=" + std::to_string(config.keys) +
         ",cluster=" + std::to_string(config.cluster) + ",stages=" + std::to_string(config.stages) +
         (config.queries == kQueryUnit ? "" : ",queries=" + std::to_string(config.queries));
}

AttentionConfig parse_attention_config(const std::string& text) {
  AttentionConfig config;
  parse_config(text,
               {{"warpgroups", &config.warpgroups},
                {"keys", &config.keys},
                {"cluster", &config.cluster},
                {"stages", &config.stages},
                {"queries", &config.queries}},
               "attention's config", config_text({}));
  return config;
}

/// Why a config cannot work; null if it can.
const char* problem(const AttentionConfig& config, bool causal, const Target& target) {
  if (config.warpgroups < 1 || config.warpgroups > 3 || config.keys < kKeyUnit || config.keys % kKeyUnit != 0 ||
      config.stages < 1 || (causal && config.cluster != 1))
    return "a config has 1 to 3 warpgroups, a positive multiple of 16 keys, at least one stage, and no cluster if it "
           "is causal";
  if (target.has(Feature::wgmma))
    return config.queries == kQueryUnit ? nullptr : "with wgmma, a warpgroup has 64 queries";
  if (config.queries != kQueryUnit && config.queries != 2 * kQueryUnit) return "a warpgroup has 64 or 128 queries";
  return config.cluster == 1 ? nullptr : "a cluster needs wgmma";
}

AttentionConfig usual_portable_config(const AttentionForm& form, int64_t seq, const Target& target) {
  if (seq <= 64) return {.warpgroups = 1, .keys = 64};
  // A warp with 32 queries reads each key from shared memory half as often, but it takes two such blocks to fill an SM.
  // At dim 128 that takes every register, and Blackwell's code would spill.
  const bool holds_two = form.dim == 64 || (target.shared_bytes >= 160 << 10 && !target.has(Feature::tcgen05));
  return holds_two ? AttentionConfig{.warpgroups = 1, .keys = 64, .queries = 128} : AttentionConfig{.keys = 64};
}

AttentionConfig usual_config(const AttentionForm& form, int64_t seq, int64_t kv_seq, const Target& target) {
  if (!target.has(Feature::wgmma)) return usual_portable_config(form, seq, target);
  if (seq <= 64) return {.warpgroups = 1};
  if (form.dim == 64) return {.warpgroups = seq <= 128 ? 2 : 3, .stages = 3};
  // A step of 144 keys is about 6% faster for each, unless the last step wastes that, or the mask's edge does.
  if (form.causal || divide_up(kv_seq, 144) * 144 * 100 > divide_up(kv_seq, 128) * 128 * 106) return {};
  return {.keys = 144, .cluster = divide_up(seq, 128) % 2 == 0 ? 2 : 1};
}

Chooser chooser_for(const AttentionForm& form, const Target& target) {
  const auto rule = [=](const Shape& units) {
    return config_text(usual_config(form, units[0] * kQueryUnit, units[1] * kKeyUnit, target));
  };
  const auto scores = [=](const std::string& text, const Shape& units) {
    const AttentionConfig config = parse_attention_config(text);
    if (problem(config, form.causal, target)) return HUGE_VAL;
    const auto padded = [](int64_t size, int64_t tile) { return static_cast<double>(divide_up(size, tile) * tile); };
    const int64_t queries = int64_t{config.warpgroups} * config.queries * config.cluster;
    return padded(units[0], queries / kQueryUnit) * padded(units[1], config.keys / kKeyUnit);
  };
  std::vector<std::string> others;
  for (const int warpgroups : {1, 2, 3}) {
    for (const int keys : {64, 96, 128, 144, 176}) {
      others.push_back(config_text({.warpgroups = warpgroups, .keys = keys}));
      others.push_back(config_text({.warpgroups = warpgroups, .keys = keys, .cluster = 2}));
    }
  }
  return rule_of_thumb(rule, scores, [others](const Shape&) { return others; });
}

Kernel record_attention(const Target& target, const AttentionForm& form) {
  const auto kernel = target.has(Feature::wgmma) ? hopper_attention : portable_attention;
  return record("attention", target, [&](Signature& sig) { kernel(sig, form); });
}

/// Nothing for "auto".
std::optional<double> parse_scale(const std::string& text) {
  if (text == "auto") return std::nullopt;
  const double scale = Keys{{{"scale", text}}}.real("scale");
  if (!(scale >= 1e-20 && scale <= 1e6))
    throw Error("attention: the scale is " + text + ", but must be positive, from 1e-20 to 1e6");
  return scale;
}

void define_attention(OperationSignature& op) {
  const SizeExpr batch = op.dim("batch", {"1", "sequences"});
  const SizeExpr seq = op.dim("seq", {"256", "queries in each"});
  const SizeExpr kv_seq = op.dim("kv_seq", {"seq", "keys in each"});
  const SizeExpr heads = op.dim("heads", {"2", "of q"});
  const SizeExpr kv_heads = op.dim("kv_heads", {"heads", "of k and v: a divisor of heads"});
  const SizeExpr dim = op.dim("dim", {"128", "64 or 128"});
  AttentionForm form;
  form.type = op.type_key("dtype", bf16, {.help = "bf16 or f16", .type_of = "q"});
  form.causal = op.flag_key("causal", false, {.help = "1: the last query is the first to see the last key"});
  const std::optional<double> scale = parse_scale(op.text_key("scale", "auto", {.help = "auto is 1 / sqrt(dim)"}));
  form.with_lse = op.flag_key("lse", false, {.help = "1: also write lse[batch, heads, seq]"});
  const std::string config = op.text_key("config", "auto", {.help = "such as " + config_text({})});
  require_type("attention", "the type of q, k and v", form.type, {bf16, f16});

  std::vector<LaunchOperand> arguments{op.input("q", form.type, {batch, seq, heads, dim}),
                                       op.input("k", form.type, {batch, kv_seq, kv_heads, dim}),
                                       op.input("v", form.type, {batch, kv_seq, kv_heads, dim}),
                                       op.output("o", form.type, {batch, seq, heads, dim}, {.in_place_of = {"q"}})};
  if (form.with_lse) {
    arguments.emplace_back(op.output("lse", f32, {batch, heads, seq}));
  } else {
    op.omit("lse", Access::out);
  }

  op.on_call([&] {
    op.require(dim == 64 || dim == 128, "dim, the last dimension, must be 64 or 128");
    op.require(select(kv_heads == 0, heads, heads % max(kv_heads, 1)) == 0,
               "the heads of q must be a multiple of those of k");
    form.dim = op.value(dim == 64) ? 64 : 128;
    form.config =
        parse_attention_config(config == "auto" ? op.choose({ceil_div(seq, kQueryUnit), ceil_div(kv_seq, kKeyUnit)},
                                                            chooser_for(form, op.target()))
                                                : config);
    if (const char* why = problem(form.config, form.causal, op.target())) throw Error(std::string("attention: ") + why);
    arguments.emplace_back(scale.value_or(1 / std::sqrt(form.dim)) * kLog2E);
    op.launch({record_attention, form}, arguments);
  });
}

const Export kAttention("attention", define_attention, attention_options());

const Operation& operation() {
  static const Operation& found = operation_named("attention");
  return found;
}

Tensors tensors_of(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                   const AttentionOptions& options) {
  Tensors tensors{{"q", q}, {"k", k}, {"v", v}, {"o", o}};
  if (options.lse) tensors["lse"] = *options.lse;
  return tensors;
}

Keys keys_of(const AttentionOptions& options) {
  Keys keys;
  if (options.causal) keys.values["causal"] = "1";
  if (options.lse) keys.values["lse"] = "1";
  if (options.config) keys.values["config"] = config_text(*options.config);
  if (std::array<char, 32> digits; options.scale)
    keys.values["scale"] = {digits.data(), std::to_chars(digits.begin(), digits.end(), *options.scale).ptr};
  return keys;
}

}  // namespace

Call attention_call(const Target& target, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                    const AttentionOptions& options) {
  return only_call(operation(), target, tensors_of(q, k, v, o, options), keys_of(options));
}

void attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
               const Tensor& o, const AttentionOptions& options) {
  run(operation(), device, launch, tensors_of(q, k, v, o, options), keys_of(options));
}

}  // namespace heddle
