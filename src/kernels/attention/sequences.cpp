#include "src/kernels/attention/sequences.h"

namespace heddle::kernels {

namespace {

constexpr int kLastLane = kWarpThreads - 1;

/// The first row and the count of this lane's sequence. Lane 0's starts at `first`.
std::pair<Value, Value> rows_of_lane(const View& offsets, const Operand& index, const Operand& first,
                                     const Operand& rows) {
  const Value given = offsets.load({index + 1}, {.fill = rows});
  const Value end = scan_lanes(max(min(given, rows), first), fold::max);
  const Value start = select(lane_index() == 0, first, shuffle(end, 1, Shuffle::up));
  return {start, end - start};
}

}  // namespace

SequenceCursor::Start::Start(const AttentionInputs& in) : index(in.form.is_ragged() ? -1 : 0) {}

void SequenceCursor::Start::pass(const Sequence& own) {
  index += kWarpThreads;
  first_query = shuffle(own.first_query + own.queries, kLastLane);
  first_key = shuffle(own.first_key + own.keys, kLastLane);
}

SequenceCursor::SequenceCursor(const AttentionInputs& in, Work work) : in_(in), work_(std::move(work)), start_(in) {}

Sequence SequenceCursor::of_lane(const Start& start) const {
  Sequence own = in_.sequence_at(start.index + lane_index());
  if (in_.form.is_ragged())
    std::tie(own.first_query, own.queries) =
        rows_of_lane(in_.query_offsets, own.index, start.first_query.get(), in_.seq);
  if (in_.form.has_ragged_keys())
    std::tie(own.first_key, own.keys) = rows_of_lane(in_.key_offsets, own.index, start.first_key.get(), in_.kv_seq);
  return own;
}

SequenceCursor::Found SequenceCursor::seek(const Value& position) {
  if (is_uniform()) {
    const Value work = work_(in_.sequence_at(constant(i32, 0)));
    const Value index = quotient(position, max(work, 1));
    return {position < work * in_.batch, in_.sequence_at(index), index * work, work};
  }
  std::vector<Var> fields(kSequenceFields, Var(0));
  Var lane(0);
  Var work(0);
  Var work_end(0);
  const auto lies_further = [&] {
    const Sequence own = of_lane(start_);
    std::ranges::copy(fields_of(in_, own), fields.begin());
    work = work_of(own);
    work_end = work_before_ + scan_lanes(work, fold::sum);
    lane = population_count(ballot(work_end <= position));
    return (lane == kWarpThreads) & (start_.index + kWarpThreads < end_index());
  };
  while_(lies_further, [&] {
    start_.pass(from_fields(in_, [&](int field) { return fields[field].get(); }));
    work_before_ = shuffle(work_end, kLastLane);
  });
  return {lane < kWarpThreads,
          from_fields(
              in_, [&](int field) { return shuffle(fields[field], lane); }),
          shuffle(work_end - work, lane), shuffle(work, lane)};
}

SequenceCursor::Totals SequenceCursor::totals() const {
  if (is_uniform()) {
    const Value work = work_(in_.sequence_at(constant(i32, 0)));
    return {work * in_.batch, work};
  }
  Start start(in_);
  Var sum(0);
  Var most(0);
  for_(ceil_div(end_index() - start.index, kWarpThreads), {.unroll = 2}, [&](const Value&) {
    const Sequence own = of_lane(start);
    const Value work = work_of(own);
    sum += work;
    most = max(most, work);
    start.pass(own);
  });
  return {redux(Combine::add, sum), redux(Combine::max, most)};
}

std::vector<Value> fields_of(const AttentionInputs& in, const Sequence& sequence) {
  std::vector<Value> fields{sequence.index.value()};
  if (in.form.is_ragged() || in.form.page_size > 0) fields.push_back(sequence.keys.value());
  if (in.form.is_ragged()) {
    fields.push_back(sequence.first_query.value());
    fields.push_back(sequence.queries.value());
  }
  if (in.form.has_ragged_keys()) fields.push_back(sequence.first_key.value());
  return fields;
}

Sequence from_fields(const AttentionInputs& in, const std::function<Value(int)>& field) {
  Sequence sequence = in.sequence_at(field(0));
  if (in.form.is_ragged() || in.form.page_size > 0) sequence.keys = field(1);
  if (in.form.is_ragged()) {
    sequence.first_query = field(2);
    sequence.queries = field(3);
  }
  if (in.form.has_ragged_keys()) sequence.first_key = field(4);
  return sequence;
}

}  // namespace heddle::kernels
