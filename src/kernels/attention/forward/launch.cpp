// Chooses the forward pass's config, and launches it.

#include <cmath>

#include "src/kernels/attention/forward/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// Configs are chosen by the queries and the keys in these units, of which every tile is a multiple.
constexpr int kQueryUnit = 64, kKeyUnit = 16;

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
const char* problem(const ForwardForm& form, const AttentionConfig& config, const Target& target) {
  if (config.warpgroups < 1 || config.warpgroups > 3 || config.keys < kKeyUnit || config.keys % kKeyUnit != 0 ||
      config.stages < 1 || (form.attention.causal && config.cluster != 1))
    return "a config has 1 to 3 warpgroups, a positive multiple of 16 keys, at least one stage, and no cluster if it "
           "is causal";
  if (form.is_uneven() && config.cluster != 1) return "ragged batches, pages and masks take no cluster";
  if (target.has(Feature::wgmma)) {
    if (form.attention.page_size > 0 && config.warpgroups == 3) return "with wgmma, pages take 1 or 2 warpgroups";
    return config.queries == kQueryUnit ? nullptr : "with wgmma, a warpgroup has 64 queries";
  }
  if (config.queries != kQueryUnit && config.queries != 2 * kQueryUnit) return "a warpgroup has 64 or 128 queries";
  return config.cluster == 1 ? nullptr : "a cluster needs wgmma";
}

/// Whether a kernel needs all its registers for the tiles.
bool is_plain(const ForwardForm& form) { return !form.is_uneven() && !form.attention.is_custom(); }

AttentionConfig usual_portable_config(const ForwardForm& form, int64_t seq, const Target& target) {
  const AttentionForm& attention = form.attention;
  const bool has_room = target.shared_bytes >= 160 << 10;
  const bool is_crowded = attention.is_custom() || attention.cache_type != attention.type;
  if (attention.width() > 128) return {.warpgroups = seq > 64 && has_room ? 2 : 1, .keys = is_crowded ? 16 : 32};
  if (seq <= 64) return {.warpgroups = 1, .keys = is_crowded ? 32 : 64};
  // A warp with 32 queries reads each key from shared memory half as often, but it takes two such blocks to fill an SM.
  // At dim 128 that takes every register, and the code for targets after Ada would spill.
  const bool has_registers = attention.width() < 128 || (attention.dim == 128 && attention.window == 0 &&
                                                         attention.softcap == 0 && !target.has(Feature::tma));
  if (is_plain(form) && has_registers && (attention.width() <= 64 || has_room))
    return {.warpgroups = 1, .keys = 64, .queries = 128};
  return {.keys = is_crowded ? 32 : 64};
}

AttentionConfig usual_config(const ForwardForm& form, int64_t seq, int64_t kv_seq, const Target& target) {
  if (!target.has(Feature::wgmma)) return usual_portable_config(form, seq, target);
  const AttentionForm& attention = form.attention;
  const int warpgroups = seq <= 64 ? 1 : 2;
  const int cluster = !attention.causal && !form.is_uneven() && warpgroups == 2 && divide_up(seq, 128) % 2 == 0 ? 2 : 1;
  if (attention.value_width() > 128) {
    if (attention.is_custom() || attention.cache_type != attention.type) return {warpgroups, 32};
    if (attention.page_size > 0) return {warpgroups, attention.width() <= 192 ? 64 : 48};
    return {warpgroups, attention.width() <= 192 ? (form.is_uneven() ? 80 : 96) : 64, cluster};
  }
  // These loads fit beside a whole step: pairs of 16 bits, and a block mask's few.
  const bool has_light_loads =
      (!attention.bias || (attention.has_paired_bias && attention.bias != f32 && attention.width() <= 128)) &&
      !attention.has_mask && (!attention.variant || attention.variant->inputs.empty());
  if (!has_light_loads || attention.cache_type != attention.type) return {warpgroups, 64, 1, 3};
  if (warpgroups == 1 || !is_plain(form)) return {warpgroups};
  if (attention.width() <= 64) return {.warpgroups = seq <= 128 || attention.softcap > 0 ? 2 : 3, .stages = 3};
  if (attention.width() == 96 && seq > 128 && attention.softcap == 0) return {.warpgroups = 3, .keys = 96, .stages = 3};
  // A step of 144 keys is about 6% faster for each, unless the last step wastes that, or the mask's edge does.
  if (attention.causal || attention.width() > 128 || attention.softcap > 0 ||
      divide_up(kv_seq, 144) * 144 * 100 > divide_up(kv_seq, 128) * 128 * 106)
    return {};
  return {.keys = 144, .cluster = cluster};
}

Chooser chooser_for(const ForwardForm& form, const Target& target) {
  const auto rule = [=](const Shape& units) {
    return config_text(usual_config(form, units[0] * kQueryUnit, units[1] * kKeyUnit, target));
  };
  const auto scores = [=](const std::string& text, const Shape& units) {
    const AttentionConfig config = parse_attention_config(text);
    if (problem(form, config, target)) return HUGE_VAL;
    const auto padded = [](int64_t size, int64_t tile) { return static_cast<double>(divide_up(size, tile) * tile); };
    const int64_t queries = int64_t{config.warpgroups} * config.queries * config.cluster;
    return padded(units[0], queries / kQueryUnit) * padded(units[1], config.keys / kKeyUnit);
  };
  std::vector<std::string> others;
  for (const int warpgroups : {1, 2, 3}) {
    for (const int keys : {64, 80, 96, 128, 144, 176}) {
      others.push_back(config_text({.warpgroups = warpgroups, .keys = keys}));
      others.push_back(config_text({.warpgroups = warpgroups, .keys = keys, .cluster = 2}));
    }
  }
  return rule_of_thumb(rule, scores, [others](const Shape&) { return others; });
}

Kernel record_forward(const Target& target, const ForwardForm& form) {
  const auto kernel = target.has(Feature::wgmma) ? hopper_forward : portable_forward;
  return record("attention", target, [&](Signature& sig) { kernel(sig, form); });
}

}  // namespace

std::string config_text(const AttentionConfig& config) {
  return "warpgroups=" + std::to_string(config.warpgroups) + ",keys=" + std::to_string(config.keys) +
         ",cluster=" + std::to_string(config.cluster) + ",stages=" + std::to_string(config.stages) +
         (config.queries == kQueryUnit ? "" : ",queries=" + std::to_string(config.queries));
}

void launch_forward(OperationSignature& op, const AttentionForm& attention, const AttentionOperands& operands,
                    const std::string& config, bool may_use_temporaries) {
  ForwardForm form{.attention = attention,
                   .has_step_lists = attention.has_own_mask() && !attention.is_ragged() && may_use_temporaries};
  const SizeExpr seq = attention.is_ragged() ? ceil_div(operands.seq, max(operands.batch, 1)) : operands.seq;
  const SizeExpr keys = form.is_uneven() ? SizeExpr(1) : ceil_div(operands.kv_seq, kKeyUnit);
  form.config = parse_attention_config(
      config == "auto" ? op.choose({ceil_div(seq, kQueryUnit), keys}, chooser_for(form, op.target())) : config);
  if (const char* why = problem(form, form.config, op.target())) throw Error(std::string("attention: ") + why);
  std::vector<LaunchOperand> arguments = joined({operands.inputs(), operands.outputs, operands.scales});
  if (form.has_step_lists) arguments = joined({arguments, launch_step_lists(op, form, operands)});
  op.launch({record_forward, form}, arguments);
}

}  // namespace heddle::kernels
