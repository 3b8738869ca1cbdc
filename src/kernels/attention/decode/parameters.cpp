#include "src/kernels/attention/decode/parameters.h"

namespace heddle::kernels {

namespace {

/// Starting on a sequence and finishing it take about as long as this many steps.
constexpr int kStartingSteps = 1;
/// A part has at least this many keys.
constexpr int kLeastKeys = 64;

/// Calls `visit` with the row and column, and the slots, of each run of adjacent columns that this thread holds.
void for_each_run(const Layout& layout, const std::function<void(const Index&, const std::vector<int>&)>& visit) {
  const Index origin = layout.thread_offset(thread_in_role());
  for (int first = 0; first < layout.slots(); ++first) {
    const Shape offset = layout.slot_offset(first);
    if (offset[1] > 0 && layout.slot_at({offset[0], offset[1] - 1}) >= 0) continue;
    std::vector<int> slots;
    for (int slot = first; slot >= 0; slot = layout.slot_at({offset[0], offset[1] + std::ssize(slots)}))
      slots.push_back(slot);
    visit({origin[0] + offset[0], origin[1] + offset[1]}, slots);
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
    return to_partials == Access::in ? sig.input(name, type, extents, options) : sig.output(name, type, extents, options);
  };
  partials_ = {declare("sums", f32, {2 * parts_, in.kv_heads, packed_rows(), form.attention.value_dim}, 16),
               declare("statistics", f32, {2 * parts_, in.kv_heads, packed_rows(), 2}, 8),
               declare("cuts", i32, {parts_, kCutFields}, 4)};
}

Value DecodeParameters::packed_rows() const {
  return (form.attention.is_ragged() ? Operand(form.attention.short_queries) : in.seq) * form.group;
}

Value DecodeParameters::row_tiles() const {
  return ceil_div(packed_rows(), form.config.rows * form.config.cluster) * form.config.cluster;
}

void DecodeParameters::set_grid() const {
  const Value steps = (ceil_div(in.kv_seq, form.config.keys) + kStartingSteps).to(i64);
  const Value work = form.attention.has_ragged_keys() ? steps + (kStartingSteps + 1) * in.batch : steps * in.batch;
  require(work < 1 << 30, "decoding takes fewer than 2^30 steps of keys, but these tensors may have {}", work);
  cluster(form.config.cluster);
  grid(select(in.batch == 0, 0, min(parts_.value().to(i64) * units(), max_clusters() * form.config.cluster)));
}

std::pair<Value, Value> DecodeParameters::steps_of(const Sequence& sequence) const {
  const Value first = quotient(in.mask_of(sequence).begin_for(0), form.config.keys);
  return {first, max(ceil_div(sequence.keys, form.config.keys) - first, 0)};
}

Value DecodeParameters::share_of_each_part(const SequenceCursor& cursor) const {
  const auto [work, most] = cursor.totals();
  const Value share = max(ceil_div(work, parts_), kLeastKeys / form.config.keys + kStartingSteps);
  // Where all sequences are equally long, a slightly larger share may cut none of them.
  const Value uncut = ceil_div(share, max(most, 1)) * most;
  return select((most.to(i64) * in.batch == work) & (uncut > 0) & (uncut <= share + share / 16), uncut, share);
}

void DecodeParameters::note_cut(const Value& entry, const Sequence& sequence, const Operand& pieces,
                                const Value& first_part, const Operand& when) const {
  std::vector<Value> fields{pieces.as(i32), first_part};
  std::ranges::copy(fields_of(in, sequence), std::back_inserter(fields));
  partials_.cuts.store_run({entry, 0}, fields, {.when = when & (lane_index() == 0)});
}

void DecodeParameters::for_each_segment(const Operand& notes_cuts, const std::function<void(const Segment&)>& body) const {
  SequenceCursor cursor(in, [&](const Sequence& sequence) {
    const Value work = steps_of(sequence).second + kStartingSteps;
    return form.attention.is_ragged() ? select(in.is_short(sequence) & (sequence.queries > 0), work, 0) : work;
  });
  const Value share = share_of_each_part(cursor);
  const Value by_sequence = from_host(has_entry_for_each_sequence());
  for_(block_index(), from_host(parts_ * units()), grid_size(), [&](const Value& item) {
    const Value part = quotient(item, from_host(units()));
    const Value unit = item - part * from_host(units());
    const Value kv_head = quotient(unit, from_host(row_tiles()));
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
      body({sequence, kv_head, (unit - kv_head * from_host(row_tiles())) * form.config.rows,
            steps_of(sequence).first + first, max(end - before - kStartingSteps - first, 0),
            starts_here & (pieces == 1), 2 * part + starts_here.to(i32)});
      position = end;
    });
  });
}

KeyStep DecodeParameters::step_of(const Segment& segment, const Operand& step) const {
  return {segment.sequence, segment.kv_head, (segment.first_step + step) * form.config.keys,
          in.mask_of(segment.sequence).begin_for(0)};
}

Index DecodeParameters::unpack(const Operand& kv_head, const Operand& row) const {
  const Value query = quotient(row, form.group);
  return {query, kv_head * form.group + (row - query * form.group)};
}

Fragment DecodeParameters::load_queries(const Segment& segment, const Layout& layout, const Operand& first_column) const {
  const View queries = queries_of(in.q, segment.sequence);
  std::vector<Operand> slots(layout.slots(), 0);
  for_each_run(layout, [&](const Index& at, const std::vector<int>& run) {
    const Index row = unpack(segment.kv_head, segment.first_row + at[0]);
    const std::vector<Value> loaded = queries.load_run({row[0], row[1], first_column + at[1]}, static_cast<int>(run.size()));
    for (size_t index = 0; index < run.size(); ++index) slots[run[index]] = loaded[index];
  });
  std::vector<Value> values;
  values.reserve(slots.size());
  for (const Operand& slot : slots) values.push_back(slot.value());
  return {layout, values};
}

void DecodeParameters::score(Fragment& scores, const Segment& segment, const Operand& step) const {
  rule.apply(scores, {segment.sequence, segment.kv_head * form.group, segment.first_row, step_of(segment, step).first_key,
                      form.group});
}

Fragment DecodeParameters::finish(const OnlineSoftmax& softmax, const Segment& segment, const Operand& writes) const {
  const Fragment row_sum = softmax.row_sum();
  const Fragment rows = coordinates(row_sum.layout(), 0) + segment.first_row;
  const RowResult result = rule.finish_rows(
      softmax.row_max(), row_sum, map(rows, [&](const Operand& row) { return unpack(segment.kv_head, row)[1].value(); }));
  const View statistics = partials_.statistics(segment.place, segment.kv_head);
  // The four lanes of a quad hold the same rows.
  if_(writes & (lane_index() % 4 == 0), [&] {
    for (int slot = 0; slot < rows.layout().slots(); ++slot) {
      const Value row = rows.values()[slot];
      statistics.store_run({row, 0}, {softmax.row_max().values()[slot], row_sum.values()[slot]}, {.when = !segment.is_whole});
      if (form.attention.with_lse)
        lse_of(lse, segment.sequence).store(unpack(segment.kv_head, row), result.lse.values()[slot], {.when = segment.is_whole});
    }
  });
  return result.factor;
}

void DecodeParameters::store_sums(const Fragment& sums, const Fragment& factors, const Segment& segment,
                                  const Operand& first_column) const {
  const Body store_output = [&] {
    const View output = queries_of(o, segment.sequence);
    const std::vector<Value> values = (sums * factors).to(o.type).values();
    for_each_run(sums.layout(), [&](const Index& at, const std::vector<int>& run) {
      std::vector<Value> adjacent;
      adjacent.reserve(run.size());
      for (const int slot : run) adjacent.push_back(values[slot]);
      const Index row = unpack(segment.kv_head, segment.first_row + at[0]);
      output.store_run({row[0], row[1], first_column + at[1]}, adjacent);
    });
  };
  if_(segment.is_whole, store_output, [&] {
    store(sums, partials_.sums(segment.place, segment.kv_head, range(segment.first_row, sums.shape()[0]),
                               range(first_column, sums.shape()[1])));
  });
}

}  // namespace heddle::kernels
