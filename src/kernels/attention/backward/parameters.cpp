#include "src/kernels/attention/backward/parameters.h"

#include "src/kernels/support.h"

namespace heddle::kernels {

View declare_dq_sums(Signature& sig, const AttentionInputs& in, Access access) {
  const int across = in.form.width() / kSumColumns;
  const Index extents{in.heads, sig.dim("sum_blocks"), across, kSumBlock};
  const TensorOptions options{.alignment = 16, .strides = {TensorOptions::kAny, across * kSumBlock, kSumBlock, 1}};
  if (access == Access::in_out) return sig.in_out("dq_sums", f32, extents, options);
  return access == Access::in ? sig.input("dq_sums", f32, extents, options)
                              : sig.output("dq_sums", f32, extents, options);
}

void StepCounter::advance() {
  const Value is_last = step + 1 == tile_.steps_of_head;
  head += is_last.to(i32);
  step = select(is_last, 0, step + 1);
}

Value first_padded_row(const AttentionInputs& in, const Sequence& sequence) {
  if (in.form.is_ragged()) return (quotient(sequence.first_query, kPaddedRows) + sequence.index + 1) * kPaddedRows;
  return sequence.index * from_host(ceil_div(in.seq, kPaddedRows)) * kPaddedRows;
}

BackwardParameters::BackwardParameters(Signature& sig, const BackwardForm& form, int resident_rows)
    : form(form),
      resident_rows(resident_rows),
      in(sig, form.attention),
      d_o(in.declare_like_queries(sig, "d_o", form.attention.value_dim, Access::in)),
      shifts(sig.input("shifts", bf16, {in.heads, sig.dim("padded_rows"), 2 * kShiftTerms},
                       {.alignment = 16, .strides = {TensorOptions::kAny, 2 * kShiftTerms, 1}})),
      dq(form.dq ? declare_dq(sig) : View()),
      dk(form.dk ? in.declare_like_keys(sig, "dk", form.attention.dim, Access::out) : View()),
      dv(form.dv ? in.declare_like_keys(sig, "dv", form.attention.value_dim, Access::out) : View()),
      rule(sig, in) {}

View BackwardParameters::declare_dq(Signature& sig) const {
  if (!form.is_fused()) return in.declare_like_queries(sig, "dq", form.attention.dim, Access::out);
  return declare_dq_sums(sig, in, Access::in_out);
}

ResidentTile BackwardParameters::resident_of(const WorkTile& tile) const {
  const KeyMask edges = in.mask_of(tile.sequence);
  const Value row_end = tile.first_row + resident_rows;
  Operand begin = edges.begin_for(tile.first_row);
  Operand end = edges.end_for(row_end);
  if (form.keeps_keys()) {
    begin = edges.diagonal ? max(tile.first_row - *edges.diagonal, 0) : constant(i32, 0);
    end = tile.sequence.queries;
    if (edges.window) end = min(end, row_end - 1 - *edges.diagonal + *edges.window);
  }
  const Value first_step = quotient(begin, form.step);
  return {tile, first_step, select(begin < end, ceil_div(end, form.step) - first_step, 0),
          form.keeps_keys() ? in.group() : constant(i32, 1)};
}

// Tiles of one head that run together all start from the last rows, so they share what they stream in L2.
StreamedRows BackwardParameters::streamed_of(const ResidentTile& tile, const StepCounter& counter) const {
  return {form.keeps_keys() ? tile.head * tile.heads + counter.head : quotient(tile.head, in.group()),
          (tile.first_step + tile.steps_of_head - 1 - counter.step) * form.step};
}

Side BackwardParameters::side_of(const Sequence& sequence, const Operand& head, bool of_keys) const {
  const auto matrix = [&](const View& tensor) { return head_of(tensor, sequence, head); };
  if (of_keys) return {matrix(in.k), matrix(in.v), sequence.first_key, sequence.keys};
  return {matrix(in.q), matrix(d_o), sequence.first_query, sequence.queries};
}

View BackwardParameters::shifts_of(const Sequence& sequence, const Operand& head, const Operand& first_query,
                                   int count) const {
  return shifts(head, range(first_padded_row(in, sequence) + first_query, count));
}

Fragment load_shifts(const View& shifts, int kind, const Layout& layout) {
  return map(coordinates(layout, 0), [&](const Operand& query) {
    const std::vector<Value> terms = shifts.unchecked().load_run({query, kind * kShiftTerms}, 4);
    return terms[0].to(f32) + terms[1].to(f32) + terms[2].to(f32);
  });
}

Fragment BackwardParameters::weigh(Fragment& scores, const std::optional<Fragment>& shifts, const ResidentTile& tile,
                                   const Operand& row, const StreamedRows& rows) const {
  const Value resident = tile.first_row + row;
  const std::optional<Fragment> slopes =
      rule.apply(scores, form.keeps_keys() ? ScoreTile{tile.sequence, rows.head, rows.first_row, resident, false, true}
                                           : ScoreTile{tile.sequence, tile.head, resident, rows.first_row});
  scores = approx::exp2(shifts ? fma(scores, rule.exponent_scale(), *shifts * (rule.scale() * kLog2E))
                               : scores * rule.exponent_scale());
  return slopes ? scores * *slopes : scores;
}

View BackwardParameters::gradient_of_scored(const ResidentTile& tile, const Operand& row) const {
  const View own = form.keeps_keys() ? keys_of(dk, tile.sequence) : queries_of(dq, tile.sequence);
  return own(range(tile.first_row + row, kGroupRows), tile.head, range(0, form.attention.width()));
}

View BackwardParameters::gradient_of_values(const ResidentTile& tile, const Operand& row) const {
  return keys_of(dv, tile.sequence)(range(tile.first_row + row, kGroupRows), tile.head,
                                    range(0, form.attention.value_width()));
}

}  // namespace heddle::kernels
