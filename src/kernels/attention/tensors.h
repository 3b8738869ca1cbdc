#pragma once

// The parameters that attention's kernels share. `AttentionOperands` passes them.

#include <map>

#include "heddle/blocks.h"
#include "src/kernels/attention/form.h"

namespace heddle::kernels {

/// One sequence of a batch.
struct Sequence {
  /// In a ragged batch, -1 stands for the rows before the first sequence, and their count for those after the last.
  Operand index = 0;
  /// Its first rows are 0 in a tensor that has a batch.
  Operand first_query = 0, queries = 0, first_key = 0, keys = 0;
};

/// The dims, and the tensors that every pass reads.
class AttentionInputs {
 public:
  AttentionInputs(Signature& sig, const AttentionForm& form);

  /// Declares a tensor with the rows of q, or of k.
  View declare_like_queries(Signature& sig, const std::string& name, int dim, Access access) const;
  View declare_like_keys(Signature& sig, const std::string& name, int dim, Access access) const;
  View declare_lse(Signature& sig, Access access) const;

  /// With nothing of what is ragged filled in; `SequenceCursor` does that.
  Sequence sequence_at(const Operand& index) const;
  /// Whether it is one of the batch, and not the rows before or after them.
  Value is_real(const Sequence& sequence) const;
  /// The most queries of a ragged batch's sequence that the decode kernel takes, and whether it takes this one.
  Value short_queries() const { return from_host(max(kWarpRows / max(group(), 1), 1)); }
  Value is_short(const Sequence& sequence) const;
  KeyMask mask_of(const Sequence& sequence) const;
  /// With grouped-query attention (GQA), this many heads of queries share one of keys.
  Value group() const { return from_host(heads / max(kv_heads, 1)); }

  const AttentionForm& form;
  /// `batch` counts the sequences. Where they are ragged, `seq` and `kv_seq` count the rows of them all.
  Operand batch = 0, seq = 0, heads = 0, kv_seq = 0, kv_heads = 0;
  View q, k, v;
  /// Those that the form lacks are empty.
  View table, lengths, query_offsets, key_offsets, bias, mask, block_mask, sinks;
  std::map<std::string, View> variant_inputs;

 private:
  void declare_keys(Signature& sig);
  void declare_score_inputs(Signature& sig);
};

/// A sequence's part of a tensor like q, as [queries, heads, dim]; and of one like k. They clip at its end.
View queries_of(const View& tensor, const Sequence& sequence);
View keys_of(const View& tensor, const Sequence& sequence);
/// The same for an LSE, as [queries, heads].
View lse_of(const View& lse, const Sequence& sequence);
/// The [rows, dim] of one head, among which a sequence's rows start at its `first_query` or `first_key`.
View head_of(const View& tensor, const Sequence& sequence, const Operand& head);

/// Unsigned division is the cheaper.
inline Value quotient(const Operand& a, const Operand& b) { return (a.as(i32).to(u32) / b.as(i32).to(u32)).to(i32); }

/// Shared memory for `stages` tiles [rows, width], swizzled as widely as a row allows.
View shared_tiles(const std::string& name, DType type, int stages, int rows, int width);
/// One tile whose rows are 16 bytes longer than their data, which keeps ldmatrix free of bank conflicts. A swizzle
/// would too, but each of its addresses takes a register.
View padded_tile(const std::string& name, DType type, int rows, int width);

}  // namespace heddle::kernels
