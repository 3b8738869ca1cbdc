// Chooses a config for decoding, and launches it.

#include <algorithm>

#include "src/kernels/attention/decode/parameters.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kWarpRows = 16, kWarpgroupRows = 64;
/// Of MLA with wgmma, whose pages hold whole steps.
constexpr int kLatentKeys = 32;

bool has_wgmma_form(const AttentionForm& form, const Target& target) {
  return form.is_latent && target.has(Feature::wgmma) && form.page_size % kLatentKeys == 0;
}

int64_t stage_bytes(const AttentionForm& form, int keys) {
  return int64_t{keys} * (form.width() + (form.is_latent ? 0 : form.value_width())) * form.cache_type.bytes();
}

DecodeConfig usual_config(OperationSignature& op, const AttentionForm& form, const SizeExpr& packed_rows) {
  if (has_wgmma_form(form, op.target()) && op.value(packed_rows > kWarpRows)) {
    const int cluster = op.value(ceil_div(packed_rows, kWarpgroupRows) % 2 == 0) ? 2 : 1;
    return {.rows = kWarpgroupRows, .keys = kLatentKeys, .stages = 5, .blocks = 1, .cluster = cluster, .lead = 6};
  }
  DecodeConfig config;
  const bool has_registers = form.width() <= 128 && !form.is_custom() && form.cache_type == form.type;
  if (has_registers && op.value(packed_rows > kWarpRows)) config.rows = 2 * kWarpRows;
  if (stage_bytes(form, 32) <= 8192 && config.rows == kWarpRows) config.keys = 32;
  // The driver keeps 1 KB for each block, and MLA's warps exchange their scores.
  const int64_t block_bytes = config.stages * stage_bytes(form, config.keys) + (form.is_latent ? 8192 : 1024);
  config.blocks = static_cast<int>(std::min<int64_t>(op.target().shared_bytes / block_bytes, form.is_latent ? 3 : 8));
  return config;
}

DecodeConfig parse_decode_config(const std::string& text, DecodeConfig config, const AttentionForm& form,
                                 const Target& target) {
  parse_config(text,
               {{"rows", &config.rows}, {"keys", &config.keys}, {"stages", &config.stages}, {"blocks", &config.blocks},
                {"cluster", &config.cluster}, {"lead", &config.lead}},
               "a config for decoding", "rows=16,keys=16,stages=3,blocks=8");
  const bool is_valid = config.rows == kWarpgroupRows
                            ? has_wgmma_form(form, target) && config.keys == kLatentKeys && config.stages > 2 &&
                                  (config.cluster == 1 || config.cluster == 2)
                            : (config.rows == kWarpRows || config.rows == 2 * kWarpRows) && config.keys > 0 &&
                                  config.keys % 16 == 0 && config.stages > 1 && config.cluster == 1;
  if (!is_valid || config.blocks < 1)
    throw Error("decoding cannot use the config " + text +
                ": it has 16 or 32 rows, a multiple of 16 keys, 2 stages or more, and no cluster; or for MLA with wgmma and "
                "pages of a multiple of 32 keys, 64 rows, 32 keys, 3 stages or more, and a cluster of 1 or 2");
  return config;
}

SizeExpr group_of(const AttentionOperands& operands) { return max(operands.heads / max(operands.kv_heads, 1), 1); }

}  // namespace

// Packing gains nothing once a head's queries fill a tile, unless there are too few tiles to fill the device.
SizeExpr suits_decoding(const AttentionOperands& operands) {
  const SizeExpr units = operands.batch * operands.kv_heads * ceil_div(operands.seq * group_of(operands), 2 * kWarpRows);
  return operands.seq <= kWarpRows || (operands.seq <= kWarpgroupRows && units <= 64 && operands.kv_seq >= 2048);
}

void launch_decode(OperationSignature& op, const AttentionForm& attention, const AttentionOperands& operands,
                   const DecodeRequest& request) {
  DecodeForm form{.attention = attention,
                  .group = static_cast<int>(op.value(group_of(operands))),
                  .joins_itself = !request.may_use_temporaries};
  const SizeExpr packed_rows = (attention.is_ragged() ? attention.short_queries : operands.seq) * form.group;
  form.config = usual_config(op, attention, packed_rows);
  if (request.config != "auto") form.config = parse_decode_config(request.config, form.config, attention, op.target());
  const DecodeConfig& config = form.config;
  const LaunchOperands shared = joined({operands.inputs(), operands.outputs, operands.scales});
  if (form.joins_itself) return op.launch({record_decode, form}, joined({shared, {request.splits}}));

  const SizeExpr units = operands.kv_heads * ceil_div(packed_rows, config.rows * config.cluster) * config.cluster;
  const SizeExpr parts = count_parts(config, op.sm_count(), operands.batch, units, request.splits);
  const LaunchOperands arguments =
      joined({shared,
              {op.temporary(f32, {2 * parts, operands.kv_heads, packed_rows, attention.value_dim}),
               op.temporary(f32, {2 * parts, operands.kv_heads, packed_rows, 2}), op.temporary(i32, {parts, kCutFields})}});
  op.launch({config.rows == kWarpgroupRows ? record_latent_decode : record_decode, form}, arguments);
  // One kernel joins for every config.
  form.config = {};
  form.has_many_pieces = op.value(parts > 6 * operands.batch);
  op.launch({record_decode_join, form}, arguments);
}

AttentionForm decode_short_sequences(OperationSignature& op, AttentionForm attention, const AttentionOperands& operands,
                                     const DecodeRequest& request) {
  attention.short_queries = std::max(kWarpRows / static_cast<int>(op.value(group_of(operands))), 1);
  launch_decode(op, attention, operands, request);
  return attention;
}

}  // namespace heddle::kernels
