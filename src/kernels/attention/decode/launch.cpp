// Chooses a config for decoding, and launches it.

#include <algorithm>

#include "src/kernels/attention/decode/parameters.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kWarpgroupRows = 64;
/// Of MLA with wgmma, whose pages hold whole steps.
constexpr int kLatentKeys = 32;

bool has_wgmma_form(const AttentionForm& form, const Target& target) {
  return form.is_latent && target.has(Feature::wgmma) && form.page_size % kLatentKeys == 0;
}

int64_t stage_bytes(const AttentionForm& form, int keys) {
  return int64_t{keys} *
         (shared_width(form, form.width()) + (form.is_latent ? 0 : shared_width(form, form.value_width()))) *
         form.cache_type.bytes();
}

DecodeConfig usual_config(OperationSignature& op, const AttentionForm& form, const SizeExpr& packed_rows) {
  if (has_wgmma_form(form, op.target())) {
    const SizeExpr tiles = ceil_div(packed_rows, kWarpgroupRows);
    const bool is_wide = form.page_size % (2 * kLatentKeys) == 0 && form.softcap == 0;
    return {kWarpgroupRows, is_wide ? 2 * kLatentKeys : kLatentKeys, is_wide ? 3 : 5, 1,
            op.value(tiles % 2 == 0) ? 2 : 1};
  }
  DecodeConfig config;
  // Tiles that read the same keys fetch them from memory only once.
  if (op.value(packed_rows > kWarpRows)) config.units = 8;
  if (config.units * stage_bytes(form, 32) <= 32768) config.keys = 32;
  // The driver keeps 1 KB for each block, and the warps of a unit exchange their scores.
  const int64_t unit_bytes = config.stages * stage_bytes(form, config.keys) +
                             (warps_of_unit(form) > 1 ? 1024 + 1536 * warps_of_unit(form) : 0);
  config.units = static_cast<int>(
      std::min<int64_t>(op.target().shared_bytes / unit_bytes, std::max(config.units / warps_of_unit(form), 2)));
  return config;
}

DecodeConfig parse_decode_config(const std::string& text, DecodeConfig config, const AttentionForm& form,
                                 const Target& target) {
  parse_config(text,
               {{"rows", &config.rows},
                {"keys", &config.keys},
                {"stages", &config.stages},
                {"units", &config.units},
                {"cluster", &config.cluster}},
               "a config for decoding", "rows=16,keys=16,stages=3,units=4");
  const auto refuse = [&](const char* why) { throw Error("decoding cannot use the config " + text + ": " + why); };
  if (config.stages < 2 || config.units < 1 || config.units > 8) refuse("it has 2 stages or more, and 1 to 8 units");
  if (config.rows == kWarpgroupRows && has_wgmma_form(form, target)) {
    if ((config.keys != kLatentKeys && config.keys != 2 * kLatentKeys) || form.page_size % config.keys != 0)
      refuse("with 64 rows it has 32 or 64 keys, which divide a page");
    if (config.cluster != 1 && config.cluster != 2) refuse("a cluster has 1 or 2 blocks");
  } else if (config.rows != kWarpRows || config.keys < 16 || config.keys % 16 != 0 || config.cluster != 1) {
    refuse("it has 16 rows, a multiple of 16 keys, and no cluster; only MLA with wgmma may have 64 rows");
  }
  return config;
}

SizeExpr group_of(const AttentionOperands& operands) { return max(operands.heads / max(operands.kv_heads, 1), 1); }

}  // namespace

// Packing gains nothing once a head's queries fill a tile, unless there are too few tiles to fill the device.
SizeExpr suits_decoding(const AttentionOperands& operands) {
  const SizeExpr units = operands.batch * operands.kv_heads * ceil_div(operands.seq * group_of(operands), kWarpRows);
  return operands.seq <= 8 || operands.seq * group_of(operands) <= 2 * kWarpRows ||
         (operands.seq <= kWarpgroupRows && units <= 64 && operands.kv_seq >= 2048);
}

void launch_decode(OperationSignature& op, const AttentionForm& attention, const AttentionOperands& operands,
                   const DecodeRequest& request) {
  if (op.value(operands.heads == 0)) return;
  DecodeForm form{.attention = attention, .joins_itself = !request.may_use_temporaries};
  // MLA has no registers to spare for divisions by them.
  if (attention.is_latent) form.attention.heads = static_cast<int>(op.value(operands.heads));
  const SizeExpr group = group_of(operands);
  const SizeExpr packed_rows = (attention.is_ragged() ? max(kWarpRows / group, 1) : operands.seq) * group;
  form.config = usual_config(op, attention, packed_rows);
  if (request.config != "auto") form.config = parse_decode_config(request.config, form.config, attention, op.target());
  const DecodeConfig& config = form.config;
  const LaunchOperands shared = joined({operands.inputs(), operands.outputs, operands.scales});
  if (form.joins_itself) return op.launch({record_decode, form}, joined({shared, {request.splits}}));

  const SizeExpr units = operands.kv_heads * ceil_div(packed_rows, config.rows * config.cluster) * config.cluster;
  const SizeExpr parts = count_parts(config, op.sm_count(), operands.batch, units, request.splits);
  const SizeExpr rounds = ceil_div(operands.batch, parts);
  form.cuts_nothing =
      attention.page_size == 0 && !attention.is_ragged() && op.value(16 * rounds * parts <= 17 * operands.batch);
  const LaunchOperands arguments = joined(
      {shared,
       {op.temporary(f32, {2 * parts, operands.kv_heads, packed_rows, attention.value_dim}),
        op.temporary(f32, {2 * parts, operands.kv_heads, packed_rows, 2}), op.temporary(i32, {parts, kCutFields})}});
  op.launch({config.rows == kWarpgroupRows ? record_latent_decode : record_decode, form}, arguments);
  if (form.cuts_nothing) return;
  // One kernel joins for every config.
  form.config = {};
  form.has_many_pieces = op.value(parts > 6 * operands.batch);
  op.launch({record_decode_join, form}, arguments);
}

AttentionForm decode_short_sequences(OperationSignature& op, AttentionForm attention, const AttentionOperands& operands,
                                     const DecodeRequest& request) {
  attention.decodes_short_sequences = true;
  launch_decode(op, attention, operands, request);
  return attention;
}

}  // namespace heddle::kernels
