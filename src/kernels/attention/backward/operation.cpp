// The definition of attention_backward, and which kernels it takes.

#include <algorithm>

#include "src/kernels/attention/backward/parameters.h"
#include "src/kernels/attention/reference.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// The largest step, and the most stages, that the registers and shared memory hold.
BackwardForm with_config(BackwardForm form, const Target& target) {
  const AttentionForm& attention = form.attention;
  const int sums = ((form.dq || form.dk ? attention.width() : 0) + (form.dv ? attention.value_width() : 0)) / 2;
  const int64_t row_bytes = int64_t{2} * (attention.width() + attention.value_width());
  const bool is_crowded = attention.softcap > 0 || attention.is_custom();
  if (!target.has(Feature::wgmma)) {
    form.step = sums <= 64 && !is_crowded ? 64 : (sums < 128 || (!is_crowded && attention.width() <= 192) ? 32 : 16);
    while ((64 + 2 * form.step) * row_bytes > target.shared_bytes) form.step /= 2;
    return form;
  }
  // The registers that four streamed rows take.
  const int registers = attention.bias && attention.has_own_mask() ? 9 : (is_crowded ? 7 : 4);
  form.step = 128;
  while (form.step > 16 && sums + form.step * registers / 4 > 192) form.step /= 2;
  const auto fitting = [&] {
    const int64_t fused_bytes = form.is_fused() ? 2 * 128 * 2 * form.step : 0;
    return (target.shared_bytes - 2048 - 16384 - fused_bytes - 128 * row_bytes) / (form.step * (row_bytes + 32));
  };
  while (fitting() < 2) form.step /= 2;
  form.stages = static_cast<int>(std::min<int64_t>(fitting(), 4));
  return form;
}

std::vector<BackwardForm> choose_kernels(const AttentionForm& attention, bool is_deterministic, const Target& target) {
  const auto kernel = [&](bool dq, bool dk, bool dv) { return with_config({attention, dq, dk, dv}, target); };
  if (attention.width() + attention.value_width() > 256)
    return {kernel(true, false, false), kernel(false, true, false), kernel(false, false, true)};
  // dQ's MMAs take 64 queries.
  if (target.has(Feature::wgmma) && !is_deterministic && kernel(true, true, true).step >= 64)
    return {kernel(true, true, true)};
  return {kernel(true, false, false), kernel(false, true, true)};
}

void define_attention_backward(OperationSignature& op) {
  AttentionDeclaration declared(op, "attention_backward");
  const AttentionForm& form = declared.form;
  const AttentionOperands& operands = declared.operands;
  declared.declare_unpaged();
  const bool is_deterministic = op.flag_key("deterministic", false, {.help = "1: the same bits on every run"});
  const TensorExpr o = op.input("o", form.type, declared.like_queries(declared.value_dim));
  const TensorExpr lse = op.input("lse", f32, declared.lse_extents());
  const TensorExpr d_o = op.input("do", form.type, declared.like_queries(declared.value_dim));
  declared.declare_unpaged_options();
  const TensorExpr dq = op.output("dq", form.type, declared.like_queries(declared.dim));
  const TensorExpr dk = op.output("dk", form.type, declared.like_keys(declared.dim));
  const TensorExpr dv = op.output("dv", form.type, declared.like_keys(declared.value_dim));

  op.on_call([&] {
    declared.settle();
    const std::vector<BackwardForm> kernels = choose_kernels(form, is_deterministic, op.target());
    const SizeExpr tiles = form.is_ragged() ? operands.seq / kPaddedRows + operands.batch + 2
                                            : ceil_div(operands.seq, kPaddedRows) * operands.batch;
    const SizeExpr rows = max(tiles, 1) * kPaddedRows;
    const TensorExpr shifts = op.temporary(bf16, {operands.heads, rows, 2 * kShiftTerms});
    // With no queries, there is no kernel before these to clear them.
    const TensorExpr tickets =
        op.temporary(i32, {kernels.size()}, {.zeroed = op.value(tiles * operands.heads == 0) != 0});
    LaunchOperands sums;
    if (kernels[0].is_fused())
      sums = {op.temporary(f32, {operands.heads, rows / (1 << kSumRowBits), form.width() / kSumColumns, kSumBlock})};

    op.launch({record_backward_prepare, form, !sums.empty()},
              joined({operands.inputs(), {o, lse, d_o, shifts, tickets}, sums, operands.scales}));
    const bool has_wgmma = op.target().has(Feature::wgmma);
    for (size_t index = 0; index < kernels.size(); ++index) {
      const BackwardForm& kernel = kernels[index];
      LaunchOperands gradients = sums;
      if (kernel.dq && sums.empty()) gradients.emplace_back(dq);
      if (kernel.dk) gradients.emplace_back(dk);
      if (kernel.dv) gradients.emplace_back(dv);
      LaunchOperands arguments = joined({operands.inputs(), {d_o, shifts}, gradients, operands.scales});
      if (has_wgmma) arguments.emplace_back(tickets.slice(0, index, 1));
      op.launch({has_wgmma ? record_hopper_backward : record_portable_backward, kernel}, arguments);
    }
    if (!sums.empty())
      op.launch({record_backward_finish, form}, joined({operands.inputs(), sums, {dq}, operands.scales}));
  });
}

const Export kAttentionBackward("attention_backward", define_attention_backward, attention_backward_options());

}  // namespace
}  // namespace heddle::kernels
