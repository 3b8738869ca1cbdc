#include "src/kernels/attention/operands.h"

#include <algorithm>
#include <cmath>

#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// Positions and their sums stay within i32.
constexpr int64_t kLongest = 1 << 30;

double parse_real(const std::string& key, const std::string& text) { return Keys{{{key, text}}}.real(key); }

}  // namespace

LaunchOperands joined(const std::vector<LaunchOperands>& lists) {
  LaunchOperands all;
  for (const LaunchOperands& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

LaunchOperands AttentionOperands::inputs() const {
  LaunchOperands optional;
  for (const std::optional<TensorExpr>& tensor : {sinks, bias, mask, block_mask}) {
    if (tensor) optional.emplace_back(*tensor);
  }
  return joined({tensors, optional, variant_inputs});
}

void AttentionDeclaration::declare_keys(bool is_usually_causal) {
  form.cache_type = form.type = op_.type_key("dtype", bf16, {.help = "bf16 or f16", .type_of = "q"});
  form.causal =
      op_.flag_key("causal", is_usually_causal, {.help = "1: the last query is the first to see the last key"});
  const std::string scale = op_.text_key("scale", "auto", {.help = "auto is 1 / sqrt(dim)"});
  const int64_t window = op_.count_key("window", 0, {.help = "with causal, the keys that a query sees; 0 is no limit"});
  const std::string softcap =
      op_.text_key("softcap", "0", {.help = "scores s become softcap * tanh(s / softcap); 0 is none"});

  require_type(name_, "the type of q, k and v", form.type, {bf16, f16});
  if (scale != "auto") scale_ = parse_real("scale", scale);
  if (scale_ && !(*scale_ >= 1e-20 && *scale_ <= 1e6))
    throw Error(name_ + ": the scale is " + scale + ", but must be positive, from 1e-20 to 1e6");
  if (window > 0 && !form.causal)
    throw Error(name_ + ": a window ends at each query's own key, so it needs causal; for any other, pass a mask");
  form.window = window < kLongest ? static_cast<int>(window) : 0;
  form.softcap = parse_real("softcap", softcap);
  if (form.softcap != 0 && !(form.softcap >= 1e-6 && form.softcap <= 1e6))
    throw Error(name_ + ": softcap is " + softcap + ", but must be 0 for none, or from 1e-6 to 1e6");
}

void AttentionDeclaration::declare_unpaged() {
  offsets_ = op_.optional_dim(
      "offsets", {.help = "in a ragged batch, the entries of cu_seqlens_q: one more than the sequences"},
      [](const Tensors& inputs) { return inputs.contains("cu_seqlens_q") || inputs.contains("cu_seqlens_k"); });
  form.queries = offsets_ ? QueryLayout::ragged : QueryLayout::dense;
  operands.batch = offsets_ ? *offsets_ - 1 : op_.dim("batch", {"1", "sequences"});
  operands.seq = op_.dim("seq", {"256", "queries in each, or in all of a ragged batch"});
  operands.kv_seq = op_.dim("kv_seq", {"seq", "keys in each, or in all"});
  operands.heads = op_.dim("heads", {"2", "of q"});
  operands.kv_heads = op_.dim("kv_heads", {"heads", "of k and v: a divisor of heads"});
  dim = op_.dim("dim", {"128", "a multiple of 8, up to 256"});
  value_dim = op_.dim("value_dim", {"dim", "of v: dim, or 128 where that is 192"});
  declare_keys(false);
  operands.tensors = {op_.input("q", form.type, like_queries(dim)), op_.input("k", form.type, like_keys(dim)),
                      op_.input("v", form.type, like_keys(value_dim))};
}

void AttentionDeclaration::declare_unpaged_options() {
  for (const char* name : {"cu_seqlens_q", "cu_seqlens_k"}) {
    const auto offsets =
        optional_input(op_, name, offsets_ ? std::optional(i32) : std::nullopt, {offsets_.value_or(0)},
                       "cu_seqlens_q and cu_seqlens_k are both i32, with one entry more than there are sequences");
    if (offsets) operands.tensors.emplace_back(*offsets);
  }
  form.bias = declare_type_of(op_, "bias", "the type of bias[batch, heads, seq, kv_seq]");
  if (form.bias) require_type(name_, "the type of the bias", *form.bias, {bf16, f16, f32});
  operands.bias = declare_per_score("bias", form.bias, 1);
  const auto declare_mask = [&](const std::string& name, const std::string& help, int block) {
    const auto implied = [name](const Tensors& inputs) { return inputs.contains(name) ? "1" : "0"; };
    const bool is_there = op_.flag_key(name, false, {.help = help, .infer = implied});
    return declare_per_score(name, is_there ? std::optional(boolean) : std::nullopt, block);
  };
  operands.mask = declare_mask("mask", "1: bools mask[batch, heads, seq, kv_seq] say which keys are seen", 1);
  operands.block_mask = declare_mask("block_mask", "1: the same for blocks of 128 by 128", kMaskBlock);
  form.has_mask = operands.mask.has_value();
  form.has_block_mask = operands.block_mask.has_value();
}

std::optional<TensorExpr> AttentionDeclaration::declare_per_score(const std::string& name,
                                                                  const std::optional<DType>& type, int block) {
  if (!type) return optional_input(op_, name, type, {}, "");
  if (offsets_) throw Error(name_ + ": a ragged batch takes no " + name + "; pad the sequences, or define a variant");
  const auto blocks = [&](const SizeExpr& size) { return block == 1 ? size : ceil_div(size, block); };
  const std::vector<SizeExpr> whole{operands.batch, operands.heads, blocks(operands.seq), blocks(operands.kv_seq)};
  std::vector<SizeExpr> extents = whole;
  const std::array<std::string, 3> names{"batch", "heads", "seq"};
  for (size_t axis = 0; axis < (block == 1 ? 3 : 2); ++axis) {
    extents[axis] = op_.dim(name + "_" + names[axis], {names[axis], names[axis] + ", or 1 if all share it"});
    op_.require(extents[axis] == whole[axis] || extents[axis] == 1,
                "dimension " + std::to_string(axis) + " of " + name + " is {}, but must be " + names[axis] + " or 1",
                extents[axis]);
  }
  const TensorExpr given = op_.input(name, *type, extents);
  return given.view(whole, {given.stride(0), given.stride(1), given.stride(2), given.stride(3)});
}

void AttentionDeclaration::declare_sinks() {
  form.sinks = declare_type_of(op_, "sinks", "the type of sinks[heads]");
  if (form.sinks) require_type(name_, "the type of the sinks", *form.sinks, {bf16, f16, f32});
  operands.sinks =
      optional_input(op_, "sinks", form.sinks, {operands.heads}, "it needs {} floats, one for each head of q");
}

void AttentionDeclaration::declare_outputs() {
  form.with_lse = op_.flag_key("lse", false, {.help = "1: also write each query's log-sum-exp"});
  ArgumentOptions options;
  if (!form.is_ragged() && !form.is_latent) options.in_place_of = {"q"};
  operands.outputs = {op_.output("o", form.type, like_queries(value_dim), options)};
  if (!form.with_lse) return op_.omit("lse", Access::out);
  operands.outputs.emplace_back(op_.output("lse", f32, lse_extents()));
}

std::vector<SizeExpr> AttentionDeclaration::like_queries(const SizeExpr& width) const {
  if (form.queries == QueryLayout::dense) return {operands.batch, operands.seq, operands.heads, width};
  return {form.is_ragged() ? operands.seq : operands.batch, operands.heads, width};
}

std::vector<SizeExpr> AttentionDeclaration::like_keys(const SizeExpr& width) const {
  if (form.is_ragged()) return {operands.kv_seq, operands.kv_heads, width};
  return {operands.batch, operands.kv_seq, operands.kv_heads, width};
}

std::vector<SizeExpr> AttentionDeclaration::lse_extents() const {
  if (form.queries == QueryLayout::dense) return {operands.batch, operands.heads, operands.seq};
  return form.is_ragged() ? std::vector{operands.heads, operands.seq} : std::vector{operands.batch, operands.heads};
}

void AttentionDeclaration::settle() {
  if (!form.is_latent) {
    op_.require(dim % 8 == 0 && dim >= 8 && dim <= 256,
                "dim, the last dimension, is {}, but must be a multiple of 8, up to 256", dim);
    op_.require(value_dim == dim || (dim == 192 && value_dim == 128),
                "the last dimension of v is {}, but must be that of q and k, or 128 where that is 192", value_dim);
  }
  op_.require(select(operands.kv_heads == 0, operands.heads, operands.heads % max(operands.kv_heads, 1)) == 0,
              "the heads of q must be a multiple of those of k");
  op_.require(operands.batch >= 0,
              "the cumulative lengths are empty, but need one entry more than there are sequences");
  op_.require(max(operands.seq, operands.kv_seq) <= kLongest, "a sequence may have {} rows, but at most 2^30 are taken",
              max(operands.seq, operands.kv_seq));
  form.dim = static_cast<int>(op_.value(dim));
  form.value_dim = static_cast<int>(op_.value(value_dim));
  if (const std::optional<TensorExpr>& bias = operands.bias) {
    SizeExpr is_even = operands.kv_seq % 2 == 0 && bias->address() % (2 * bias->type().bytes()) == 0;
    for (int axis = 0; axis < 3; ++axis) is_even = is_even && bias->stride(axis) % 2 == 0;
    form.has_paired_bias = op_.value(is_even);
  }
  const double scale_log2 = scale_.value_or(1 / std::sqrt(form.dim)) * kLog2E;
  if (form.page_size > 0) {
    form.scale_log2 = scale_log2;
  } else {
    operands.scales = {scale_log2};
  }
}

}  // namespace heddle::kernels
