#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

/// Starting on a sequence and finishing it take about as long as this many steps.
constexpr int kStartingSteps = 1;
/// A part has at least this many keys.
constexpr int kLeastKeys = 64;

/// Calls `visit` with each run of adjacent columns that this thread holds: its row, its distance from the thread's
/// first column, and its slots.
void for_each_run(const Layout& layout,
                  const std::function<void(const Value&, int64_t, const std::vector<int>&)>& visit) {
  const Operand first_row = layout.thread_offset(thread_in_role())[0];
  for (int first = 0; first < layout.slots(); ++first) {
    const Shape offset = layout.slot_offset(first);
    if (offset[1] > 0 && layout.slot_at({offset[0], offset[1] - 1}) >= 0) continue;
    std::vector<int> slots;
    for (int slot = first; slot >= 0; slot = layout.slot_at({offset[0], offset[1] + std::ssize(slots)}))
      slots.push_back(slot);
    visit(first_row + offset[0], offset[1], slots);
  }
}

}  // namespace

DecodeParameters::DecodeParameters(Signature& sig, const DecodeForm& form, Access to_partials)
    : form(form),
      in(sig, form.attention),
      o(in.declare_like_queries(sig, "o", form.attention.value_dim, Access::out)),
      lse(form.attention.with_lse ? in.declare_lse(sig, Access::out) : View()),
      rule(sig, in) {
  if (form.joins_itself) {
    parts_ = from_host(count_parts(form.config, sm_count(), in.batch.value(), units(), sig.scalar("splits", i32)));
  } else {
    parts_ = sig.dim("parts");
  }
  const auto declare = [&](const char* name, DType type, const Index& extents, int alignment) {
    if (form.joins_itself) return scratch(name, type, extents);
    const TensorOptions options{.alignment = alignment};
    return to_partials == Access::in ? sig.input(name, type, extents, options)
                                     : sig.output(name, type, extents, options);
  };
  partials_ = {declare("sums", f32, {2 * parts_, in.kv_heads, packed_rows(), form.attention.value_dim}, 16),
               declare("statistics", f32, {2 * parts_, in.kv_heads, packed_rows(), 2}, 8),
               declare("cuts", i32, {parts_, kCutFields}, 4)};
}

Value DecodeParameters::packed_rows() const {
  return (form.attention.is_ragged() ? in.short_queries() : in.seq.value()) * in.group();
}

Value DecodeParameters::row_tiles() const {
  return ceil_div(packed_rows(), form.config.rows * form.config.cluster) * form.config.cluster;
}

void DecodeParameters::set_grid() const {
  const Value steps = (ceil_div(in.kv_seq, form.config.keys) + kStartingSteps).to(i64);
  const Value work = form.attention.has_ragged_keys() ? steps + (kStartingSteps + 1) * in.batch : steps * in.batch;
  require(work < 1 << 30, "decoding takes fewer than 2^30 steps of keys, but these tensors may have {}", work);
  cluster(form.config.cluster);
  const Value blocks = select(in.batch == 0, 0, ceil_div(parts_.value().to(i64) * units(), form.units_of_block()));
  grid(form.joins_itself ? min(blocks, max_clusters()) : blocks);
}

std::pair<Value, Value> DecodeParameters::steps_of(const Sequence& sequence) const {
  const Value first = quotient(in.mask_of(sequence).begin_for(0), form.config.keys);
  return {first, max(ceil_div(sequence.keys, form.config.keys) - first, 0)};
}

Value DecodeParameters::work_of(const Sequence& sequence) const {
  const Value work = steps_of(sequence).second + kStartingSteps;
  return form.attention.is_ragged() ? select(in.is_short(sequence) & (sequence.queries > 0), work, 0) : work;
}

// Where all sequences are equally long, a slightly larger share may give each part whole sequences, or a piece of only
// one. That saves the start of a second.
std::pair<Value, Value> DecodeParameters::share_out(const SequenceCursor::Totals& totals) const {
  if (form.cuts_nothing) return {ceil_div(in.batch, parts_) * totals.most, constant(i32, 0)};
  const Value even = max(ceil_div(totals.work, parts_), kLeastKeys / form.config.keys + kStartingSteps);
  const Value each = max(totals.most, 1);
  const Value pieces = max(min(from_host(parts_ / max(in.batch, 1)), quotient(each, even)), 1);
  const Value aligned = select(pieces > 1, ceil_div(each, pieces), ceil_div(even, each) * each);
  const Value is_aligned = (in.batch > 1) & (each.to(i64) * in.batch == totals.work) & (aligned <= even + even / 16);
  return {select(is_aligned, aligned, even), select(is_aligned & (pieces > 1), aligned * pieces, 0)};
}

void DecodeParameters::note_cut(const Value& entry, const Sequence& sequence, const Operand& pieces,
                                const Value& first_part, const Operand& when) const {
  std::vector<Value> fields{pieces.as(i32), first_part};
  std::ranges::copy(fields_of(in, sequence), std::back_inserter(fields));
  partials_.cuts.store_run({entry, 0}, fields, {.when = when & (lane_index() == 0)});
}

void DecodeParameters::for_each_segment(const Operand& notes_cuts,
                                        const std::function<void(const Segment&)>& body) const {
  const auto [share, padded] =
      share_out(SequenceCursor(in, [&](const Sequence& each) { return work_of(each); }).totals());
  SequenceCursor cursor(in, [&](const Sequence& each) { return max(work_of(each), padded); });
  const Value by_sequence = from_host(has_entry_for_each_sequence());
  const auto take_item = [&](const Value& item) {
    const Value part = quotient(item, from_host(units()));
    const Value unit = item - part * from_host(units());
    const Value kv_head = form.attention.is_latent ? constant(i32, 0) : quotient(unit, from_host(row_tiles()));
    const Value notes = notes_cuts & (unit == 0);
    partials_.cuts.store({part, 0}, 0, {.when = notes & !by_sequence & (lane_index() == 0)});
    const Value part_end = (part + 1) * share;
    Var position(part * share);
    const auto has_more = [&] { return position < part_end; };
    while_(has_more, [&] {
      const auto [exists, sequence, before, work] = cursor.seek(position.get());
      if_(!exists, [] { break_(); });
      const Value starts_here = position == before;
      const Value end = min(before + work, part_end);
      const Value pieces = quotient(before + work - 1, share) - part + 1;
      note_cut(select(by_sequence, sequence.index, part), sequence, pieces, part, notes & starts_here);
      const Value first = max(position - before - kStartingSteps, 0);
      const auto [first_step, steps] = steps_of(sequence);
      body({sequence, kv_head, (unit - kv_head * from_host(row_tiles())) * form.config.rows, first_step + first,
            max(min(end - before - kStartingSteps, steps) - first, 0), starts_here & (pieces == 1),
            2 * part + starts_here.to(i32)});
      position = end;
    });
  };
  const int together = form.units_of_block();
  const Value item = together == 1 ? block_index() : block_index() * together + warp_index();
  const Value items = from_host(parts_ * units());
  if (form.joins_itself) return for_(item, items, grid_size() * together, take_item);
  if_(item < items, [&] { take_item(item); });
}

KeyStep DecodeParameters::step_of(const Segment& segment, const Operand& step) const {
  return {segment.sequence, segment.kv_head, (segment.first_step + step) * form.config.keys,
          in.mask_of(segment.sequence).begin_for(0)};
}

Index DecodeParameters::unpack(const Operand& kv_head, const Operand& row) const {
  const Value query = quotient(row, in.group());
  return {query, kv_head * in.group() + (row - query * in.group())};
}

// With a view of its own, all of a row's addresses are one register pair and constants.
View DecodeParameters::own_part_of_row(const View& tensor, const Segment& segment, const Layout& layout,
                                       const Value& row, const Operand& first_column) const {
  const View rows = queries_of(tensor, segment.sequence);
  const Index at = unpack(segment.kv_head, segment.first_row + row);
  const Value column = first_column + layout.thread_offset(thread_in_role())[1];
  const bool is_padded = tensor.size(-1).constant().value_or(0) % 64 != 0;
  const Value columns = is_padded ? tensor.size(-1) - column : constant(i32, layout.shape()[1]);
  return global_view(tensor.name, tensor.type, rows.address({at[0], at[1], column}),
                     {(at[0] < segment.sequence.queries).to(i32), columns}, {0, 1})[0];
}

Fragment DecodeParameters::load_queries(const Segment& segment, const Layout& layout,
                                        const Operand& first_column) const {
  std::vector<Operand> slots(layout.slots(), 0);
  for_each_run(layout, [&](const Value& row, int64_t column, const std::vector<int>& run) {
    const std::vector<Value> loaded =
        own_part_of_row(in.q, segment, layout, row, first_column).load_run({column}, static_cast<int>(run.size()));
    for (size_t index = 0; index < run.size(); ++index) slots[run[index]] = loaded[index];
  });
  std::vector<Value> values;
  values.reserve(slots.size());
  for (const Operand& slot : slots) values.push_back(slot.value());
  return {layout, values};
}

void DecodeParameters::score(Fragment& scores, const Segment& segment, const Operand& step) const {
  rule.apply(scores, {segment.sequence, segment.kv_head * in.group(), segment.first_row,
                      step_of(segment, step).first_key, true});
}

Fragment DecodeParameters::finish(const OnlineSoftmax& softmax, const Segment& segment, const Operand& writes) const {
  const Fragment row_sum = softmax.row_sum();
  const Fragment rows = coordinates(row_sum.layout(), 0) + segment.first_row;
  const RowResult result =
      rule.finish_rows(softmax.row_max(), row_sum,
                       map(rows, [&](const Operand& row) { return unpack(segment.kv_head, row)[1].value(); }));
  const View statistics = partials_.statistics(segment.place, segment.kv_head);
  // The four lanes of a quad hold the same rows.
  if_(writes & (lane_index() % 4 == 0), [&] {
    for (int slot = 0; slot < rows.layout().slots(); ++slot) {
      const Value row = rows.values()[slot];
      statistics.store_run({row, 0}, {softmax.row_max().values()[slot], row_sum.values()[slot]},
                           {.when = !segment.is_whole});
      if (form.attention.with_lse)
        lse_of(lse, segment.sequence)
            .store(unpack(segment.kv_head, row), result.lse.values()[slot], {.when = segment.is_whole});
    }
  });
  return result.factor;
}

void DecodeParameters::store_output(const Fragment& output, const Segment& segment, const Operand& first_column) const {
  const std::vector<Value> values = output.values();
  for_each_run(output.layout(), [&](const Value& row, int64_t column, const std::vector<int>& run) {
    std::vector<Value> adjacent;
    adjacent.reserve(run.size());
    for (const int slot : run) adjacent.push_back(values[slot]);
    own_part_of_row(o, segment, output.layout(), row, first_column).store_run({column}, adjacent);
  });
}

void DecodeParameters::store_partial(const Fragment& sums, const Segment& segment, const Operand& first_column) const {
  store(sums, partials_.sums(segment.place, segment.kv_head, range(segment.first_row, sums.shape()[0]),
                             range(first_column, sums.shape()[1])));
}

}  // namespace heddle::kernels
