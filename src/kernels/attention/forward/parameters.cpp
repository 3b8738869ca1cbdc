#include "src/kernels/attention/forward/parameters.h"

namespace heddle::kernels {

ForwardParameters::ForwardParameters(Signature& sig, const ForwardForm& form)
    : form(form),
      in(sig, form.attention),
      o(in.declare_like_queries(sig, "o", form.attention.value_dim, Access::out)),
      lse(form.attention.with_lse ? in.declare_lse(sig, Access::out) : View()),
      rule(sig, in) {
  if (!form.has_step_lists) return;
  lists_ = sig.input("lists", i32, {in.batch, in.heads, sig.dim("tiles"), sig.dim("entries")}).unchecked();
  tickets_ = sig.in_out("tickets", i32, {});
}

Value ForwardParameters::list_entry(const QueryTile& tile, const Operand& index) const {
  return global_view(lists_.name, i32, tile.list, {lists_.size(3)}).unchecked().load({index});
}

QueryTile ForwardParameters::queries_of(const WorkTile& tile) const {
  QueryTile queries{tile, quotient(tile.head, in.group())};
  if (form.has_step_lists) {
    queries.list = lists_.address({tile.sequence.index, tile.head, quotient(tile.first_row, form.tile_rows()), 0});
    queries.steps = list_entry(queries, 0);
    return queries;
  }
  const KeyMask edges = in.mask_of(tile.sequence);
  queries.end_step = ceil_div(max(edges.end_for(tile.first_row + form.tile_rows()), 1), form.config.keys);
  queries.steps = edges.window ? max(queries.end_step - quotient(edges.begin_for(tile.first_row), form.config.keys), 1)
                               : queries.end_step.value();
  return queries;
}

KeyStep ForwardParameters::step_of(const QueryTile& tile, const Operand& step) const {
  const Value number =
      form.has_step_lists ? list_entry(tile, min(step + 1, tile.steps)) >> 1 : tile.end_step - 1 - step;
  return {tile.sequence, tile.kv_head, number * form.config.keys, in.mask_of(tile.sequence).begin_for(0)};
}

ScoreTile ForwardParameters::place_of(const QueryTile& tile, const Operand& row, const Operand& step) const {
  ScoreTile place{tile.sequence, tile.head, tile.first_row + row, step_of(tile, step).first_key};
  if (form.has_step_lists) place.is_unmasked = (list_entry(tile, min(step + 1, tile.steps)) & 1) == 1;
  return place;
}

Fragment ForwardParameters::finish(const OnlineSoftmax& softmax, const QueryTile& tile, const Operand& row) const {
  const RowResult result = rule.finish_rows(softmax.row_max(), softmax.row_sum(), tile.head);
  if (form.attention.with_lse)
    store(result.lse, lse_of(lse, tile.sequence)(range(tile.first_row + row, form.config.queries), tile.head));
  return result.factor;
}

View ForwardParameters::output_of(const QueryTile& tile, const Operand& row) const {
  return kernels::queries_of(o, tile.sequence)(range(tile.first_row + row, form.config.queries), tile.head,
                                               range(0, form.attention.value_width()));
}

}  // namespace heddle::kernels
