#include "src/kernels/attention/tensors.h"

#include <numeric>

namespace heddle::kernels {

namespace {

constexpr int kVectorBytes = 16;

View declare(Signature& sig, const std::string& name, DType type, const Index& extents, Access access,
             const TensorOptions& options = {.alignment = kVectorBytes}) {
  return access == Access::in ? sig.input(name, type, extents, options) : sig.output(name, type, extents, options);
}

TensorOptions any_strides(size_t rank) { return {.strides = Index(rank, TensorOptions::kAny)}; }

}  // namespace

AttentionInputs::AttentionInputs(Signature& sig, const AttentionForm& form) : form(form) {
  const Value offsets = form.is_ragged() ? sig.dim("offsets") : constant(i32, 0);
  batch = form.has_ragged_keys() ? offsets - 1 : sig.dim("batch");
  seq = form.queries == QueryLayout::single ? constant(i32, 1) : sig.dim("seq");
  heads = form.heads > 0 ? constant(i32, form.heads) : sig.dim("heads");
  if (form.page_size == 0) kv_seq = sig.dim("kv_seq");
  kv_heads = form.is_latent ? constant(i32, 1) : sig.dim("kv_heads");
  q = declare_like_queries(sig, "q", form.dim, Access::in);
  declare_keys(sig);
  if (form.is_ragged()) query_offsets = sig.input("cu_seqlens_q", i32, {offsets});
  if (form.has_ragged_keys()) key_offsets = sig.input("cu_seqlens_k", i32, {offsets});
  declare_score_inputs(sig);
}

void AttentionInputs::declare_keys(Signature& sig) {
  if (form.page_size == 0) {
    k = declare_like_keys(sig, "k", form.dim, Access::in);
    v = declare_like_keys(sig, "v", form.value_dim, Access::in);
  } else {
    const Value pages = sig.dim("pages");
    const Value max_pages = sig.dim("max_pages");
    kv_seq = max_pages * form.page_size;
    k = declare(sig, "k", form.cache_type, {pages, form.page_size, kv_heads, form.dim}, Access::in);
    if (!form.is_latent)
      v = declare(sig, "v", form.cache_type, {pages, form.page_size, kv_heads, form.value_dim}, Access::in);
    table = sig.input("table", i32, {batch, max_pages});
    lengths = sig.input("lengths", i32, {batch});
  }
}

void AttentionInputs::declare_score_inputs(Signature& sig) {
  if (form.sinks) sinks = sig.input("sinks", *form.sinks, {heads}, any_strides(1));
  if (form.bias) {
    const int together = form.has_paired_bias ? 2 : 1;
    bias = sig.input("bias", *form.bias, {batch, heads, seq, sig.dim("bias_keys", {.multiple_of = together})},
                     {.alignment = together * form.bias->bytes()});
  }
  if (form.has_mask) mask = sig.input("mask", boolean, {batch, heads, seq, kv_seq});
  if (form.has_block_mask) {
    block_mask = sig.input("block_mask", boolean,
                           {batch, heads, ceil_div(seq, kMaskBlock), ceil_div(kv_seq, kMaskBlock)}, any_strides(4));
  }
  if (!form.variant) return;
  for (const AttentionInput& input : form.variant->inputs) {
    Index extents;
    for (size_t dim = 0; dim < input.extents.size(); ++dim)
      extents.emplace_back(sig.dim(input.name + "_" + std::to_string(dim)));
    variant_inputs[input.name] = sig.input(input.name, input.type, extents, any_strides(extents.size()));
  }
}

View AttentionInputs::declare_like_queries(Signature& sig, const std::string& name, int dim, Access access) const {
  if (form.queries == QueryLayout::dense) return declare(sig, name, form.type, {batch, seq, heads, dim}, access);
  return declare(sig, name, form.type, {form.is_ragged() ? seq : batch, heads, dim}, access);
}

View AttentionInputs::declare_like_keys(Signature& sig, const std::string& name, int dim, Access access) const {
  return declare(sig, name, form.type,
                 form.is_ragged() ? Index{kv_seq, kv_heads, dim} : Index{batch, kv_seq, kv_heads, dim}, access);
}

View AttentionInputs::declare_lse(Signature& sig, Access access) const {
  if (form.queries == QueryLayout::dense) return declare(sig, "lse", f32, {batch, heads, seq}, access, {}).transposed();
  if (form.is_ragged()) return declare(sig, "lse", f32, {heads, seq}, access, {}).transposed();
  return declare(sig, "lse", f32, {batch, heads}, access, {});
}

Sequence AttentionInputs::sequence_at(const Operand& index) const {
  const Value zero = constant(i32, 0);
  return {index, form.queries == QueryLayout::single ? index.value() : zero, seq, zero,
          form.page_size == 0 ? kv_seq.value() : min(max(lengths.load({index}), 0), kv_seq)};
}

Value AttentionInputs::is_real(const Sequence& sequence) const {
  return (sequence.index >= 0) & (sequence.index < batch);
}

Value AttentionInputs::is_short(const Sequence& sequence) const {
  return is_real(sequence) & (sequence.queries <= short_queries());
}

KeyMask AttentionInputs::mask_of(const Sequence& sequence) const {
  KeyMask edges{.keys = sequence.keys};
  if (form.causal) edges.diagonal = sequence.keys - sequence.queries;
  if (form.window > 0) edges.window = form.window;
  return edges;
}

View queries_of(const View& tensor, const Sequence& sequence) {
  return tensor.rank() == 4 ? tensor[sequence.index] : tensor[range(sequence.first_query, sequence.queries)];
}

View keys_of(const View& tensor, const Sequence& sequence) {
  return tensor.rank() == 4 ? tensor[sequence.index] : tensor[range(sequence.first_key, sequence.keys)];
}

View lse_of(const View& lse, const Sequence& sequence) {
  return lse.rank() == 3 ? lse[sequence.index] : lse[range(sequence.first_query, sequence.queries)];
}

View head_of(const View& tensor, const Sequence& sequence, const Operand& head) {
  return tensor.rank() == 4 ? tensor(sequence.index, all, head) : tensor(all, head);
}

View shared_tiles(const std::string& name, DType type, int stages, int rows, int width) {
  return shared(name, type, {stages, rows, width}, swizzle(std::gcd(128, width * type.bytes())));
}

View padded_tile(const std::string& name, DType type, int rows, int width) {
  return shared(name, type, {rows, width + kVectorBytes / type.bytes()})(all, range(0, width));
}

}  // namespace heddle::kernels
