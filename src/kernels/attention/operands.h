#pragma once

// What the definitions of the attention operations share.

#include "src/kernels/attention/form.h"

namespace heddle::kernels {

using LaunchOperands = std::vector<LaunchOperand>;
LaunchOperands joined(const std::vector<LaunchOperands>& lists);

/// The host's side of `AttentionInputs`.
struct AttentionOperands {
  /// In the order in which that declares them.
  LaunchOperands inputs() const;

  SizeExpr batch = 0, seq = 0, heads = 0, kv_seq = 0, kv_heads = 0;
  /// q and k; then those that there are of v, table, lengths and the cumulative lengths.
  LaunchOperands tensors;
  std::optional<TensorExpr> sinks, bias, mask, block_mask;
  LaunchOperands variant_inputs;
  /// o and [lse]; and what `ScoreRule` declares.
  LaunchOperands outputs, scales;
};

/// A definition fills in a form and its operands through this, in the order in which a call passes them.
class AttentionDeclaration {
 public:
  AttentionDeclaration(OperationSignature& op, std::string name) : op_(op), name_(std::move(name)) {}

  /// dtype, causal, scale, window and softcap.
  void declare_keys(bool is_usually_causal);
  /// The dims, those keys, and q, k and v, of a dense or a ragged batch.
  void declare_unpaged();
  /// The cumulative lengths, and the bias and masks, that such a batch may have.
  void declare_unpaged_options();
  void declare_sinks();
  /// o, and if its key is set, lse.
  void declare_outputs();

  std::vector<SizeExpr> like_queries(const SizeExpr& width) const;
  std::vector<SizeExpr> like_keys(const SizeExpr& width) const;
  std::vector<SizeExpr> lse_extents() const;

  /// Inside `on_call`. Checks the sizes, and puts the dims and the scale in the form.
  void settle();

  AttentionForm form;
  AttentionOperands operands;
  SizeExpr dim = 0, value_dim = 0;

 private:
  std::optional<TensorExpr> declare_per_score(const std::string& name, const std::optional<DType>& type, int block);

  OperationSignature& op_;
  const std::string name_;
  std::optional<SizeExpr> offsets_;
  std::optional<double> scale_;
};

}  // namespace heddle::kernels
