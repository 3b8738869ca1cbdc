#include "src/kernels/rows/share.h"

#include <algorithm>

namespace heddle::kernels {

namespace {

constexpr int kLeastThreads = 128, kLineBytes = 128;
/// The vectors of a bulk copy that a thread takes at a time.
constexpr int kBatch = 2;

/// The blocks that an SM should hold. More keep more loads in flight, but each thread then has fewer registers.
int resident_blocks(const RowForm& form, int threads, int held_words) {
  const RowConfig& config = form.config;
  if (config.bulk) {
    const int registers = std::max(40, 32 + held_words) + (form.is_heavy ? 16 : 0);
    const int bytes = threads * config.vectors * form.inputs * 16 + kRowOverheadBytes;
    // ptxas spends all the registers that it may. PTX for an old target also runs on GPUs with more shared memory, so
    // there it is told to leave some for another block.
    const int by_memory = target().shared_bytes / bytes + (target().has(Feature::tma) ? 0 : 1);
    return std::min({by_memory, Target::kRegistersPerSm / (registers * threads), target().threads_per_sm() / threads});
  }
  if (form.alignment == RowAlignment::none || config.vectors * form.inputs > 4) return 512 / threads;
  if (held_words > 0) return Target::kRegistersPerSm / ((64 + held_words) * threads);
  return (form.alignment == RowAlignment::whole && config.steps > 1 && !form.is_heavy ? 1280 : 1024) / threads;
}

}  // namespace

RowShare::RowShare(Signature& sig, const RowForm& form, int held_words)
    : rows(sig.dim("rows")),
      cols(sig.dim("cols", {.multiple_of = form.alignment == RowAlignment::whole ? form.width() : 1})),
      sig_(sig),
      form_(form),
      config_(form.config) {
  // With no count of steps, the limit is that the last step's columns fit an i32.
  const int64_t most = config_.steps == 0 ? INT32_MAX - step_columns()
                                          : config_.steps * step_columns() +
                                                (form.alignment == RowAlignment::ragged ? form.width() - 1 : 0);
  require(cols <= most, "it was compiled for rows of up to " + std::to_string(most) + " columns, not {}", cols);
  const int per_block = std::max(1, kLeastThreads / config_.threads);
  threads_ = per_block * config_.threads;
  block(threads_, {.per_sm = std::max(1, resident_blocks(form, threads_, held_words))});
  cluster(config_.cluster);
  grid(ceil_div(rows, per_block) * config_.cluster);
  row = block_index() / config_.cluster * per_block;
  if (per_block > 1) row = row + thread_index() / config_.threads;
  position = cluster_rank() * config_.threads + thread_index() % config_.threads;
  if (config_.bulk) {
    for (int input = 0; input < form.inputs; ++input)
      buffers_.push_back(shared("row", form_.type, {config_.threads * config_.vectors * form.width()}));
    if (target().has(Feature::tma)) landed_.emplace("landed", 1, form.inputs, BarrierOptions(), SourceLine());
  }
  reducer_.emplace("partials", ReducerOptions{.threads = config_.threads, .across = ClusterAxes::x}, SourceLine());
  wait_for_previous_kernel();
  release_next_kernel();
}

void RowShare::open(const std::vector<View>& inputs, float fill) {
  fill_ = fill;
  for (const View& input : inputs) {
    sources_.push_back({.matrix = input});
    if (config_.bulk) sources_.back().kept = buffers_.at(sources_.size() - 1);
  }
  const int width = form_.width();
  length_ = cols;
  if (form_.alignment == RowAlignment::ragged) {
    // With threads enough for the longer head, the body starts on a line of L2. It stops a vector early, so that
    // `load_shifted` can serve any of its columns.
    const int boundary = config_.threads >= 128 ? kLineBytes : 16;
    head_ = min(cols, (-inputs[0].address({row, 0}) & (boundary - 1)).to(i32) / form_.type.bytes());
    length_ = max(cols / width - head_ / width - 1, 0) * width;
  }
  start_ = head_;
  size_ = length_;
  if (!config_.bulk) return;
  const int line = std::max(kLineBytes / form_.type.bytes(), form_.group);
  const Value part = ceil_div(length_, config_.cluster * line) * line;
  const Value before = cluster_rank() * part;
  start_ = head_ + before;
  size_ = assume_multiple(max(min(length_ - before, part), 0), width);
  start_copies();
}

void RowShare::start_copies() const {
  if (landed_) {
    for (const Source& source : sources_)
      bulk_load(body_of(source.matrix), *source.kept, (*landed_)[0],
                {.issuer = Issuer::caller, .when = thread_index() == 0});
    return;
  }
  // With no TMA, each thread copies the very vectors that it will read, so it waits for nobody else. A group for each
  // batch lets it start on the first while the rest are on their way.
  const int span = config_.threads * form_.width();
  for (int vector = 0; vector < config_.vectors; vector += kBatch) {
    const Slice batch = range(vector * span, std::min(kBatch, config_.vectors - vector) * span);
    for (const Source& source : sources_) copy_async(body_of(source.matrix)(batch), (*source.kept)(batch));
    commit_copies();
  }
}

void RowShare::read(bool keeps, const std::function<void(const std::vector<Values>&)>& take) {
  for (Source& source : sources_) {
    if (form_.alignment == RowAlignment::ragged)
      source.edge = source.matrix.load({row, edge_column()}, {.fill = fill_}).to(f32);
    if (keeps && config_.steps > 1)
      source.kept = shared("row", form_.type, {config_.steps, config_.vectors, threads_, form_.width()});
  }
  if (config_.bulk) {
    read_copied(take);
  } else {
    each_step([&](const Value& step) {
      for (Source& source : sources_) source.held = load_step(source, step);
      std::vector<Values> batches;
      for (const Source& source : sources_) {
        Values& batch = batches.emplace_back();
        for (int vector = 0; vector < config_.vectors; ++vector) {
          if (source.kept) source.kept->store_run({step, vector, thread_index(), 0}, source.held[vector]);
          std::ranges::copy(convert(source.held[vector], f32), std::back_inserter(batch));
        }
      }
      take(batches);
    });
  }
  if (form_.alignment == RowAlignment::ragged) take(edges());
}

void RowShare::read_copied(const std::function<void(const std::vector<Values>&)>& take) const {
  if (landed_) (*landed_)[0].wait(0);
  for (int vector = 0; vector < config_.vectors; vector += kBatch) {
    if (!landed_) wait_copies((config_.vectors - 1 - vector) / kBatch);
    std::vector<Values> batches;
    for (const Source& source : sources_) {
      Values batch = copied(source, vector);
      if (vector + 1 < config_.vectors) std::ranges::copy(copied(source, vector + 1), std::back_inserter(batch));
      batches.push_back(convert(batch, f32));
    }
    take(batches);
  }
}

void RowShare::revisit(const std::function<void(const Run&)>& visit) const {
  const int width = form_.width();
  each_step([&](const Value& step) {
    // All of a step's loads come first: since an output may be an input, the compiler cannot move one above a store.
    std::vector<std::vector<Values>> held;
    held.reserve(sources_.size());
    for (const Source& source : sources_) held.push_back(config_.steps == 0 ? load_step(source, step) : source.held);
    for (int vector = 0; vector < config_.vectors; ++vector) {
      const auto elements = [&](size_t input) {
        const Source& source = sources_[input];
        if (config_.bulk) return copied(source, vector);
        return source.kept ? source.kept->load_run({step, vector, thread_index(), 0}, width) : held[input][vector];
      };
      const Value offset = column(step, vector);
      Run run{.column = start_ + offset,
              .vector = vector,
              .offset = offset,
              .is_all_or_none = form_.alignment != RowAlignment::none};
      for (size_t input = 0; input < sources_.size(); ++input) run.inputs.push_back(convert(elements(input), f32));
      for (int index = 0; index < width; ++index)
        run.inside.push_back(offset + (run.is_all_or_none ? 0 : index) < size_);
      visit(run);
    }
  });
  if (form_.alignment == RowAlignment::ragged)
    visit({edges(), {edge_column() < cols}, edge_column(), -1, constant(i32, 0)});
}

void RowShare::store(const View& matrix, const Run& run, const Values& results) const {
  if (run.vector < 0) return matrix.store({row, run.column}, results[0].to(matrix.type));
  body_of(matrix).store_run({run.offset}, convert(results, matrix.type));
}

void RowShare::each_step(const std::function<void(Value)>& body) const {
  if (config_.steps == 1) return body(constant(i32, 0));
  for_(config_.steps == 0 ? Operand(ceil_div(cols, static_cast<int>(step_columns()))) : Operand(config_.steps), body);
}

Value RowShare::column(const Value& step, int vector) const {
  if (config_.bulk) return (thread_index() + vector * config_.threads) * form_.width();
  const int span = config_.threads * config_.cluster;
  return (step * (config_.vectors * span) + position) * form_.width() + vector * span * form_.width();
}

View RowShare::body_of(const View& matrix) const {
  if (form_.alignment != RowAlignment::ragged && !config_.bulk) return matrix[row.value()];
  const Value size = select(row < rows, size_, 0);
  return global_view(matrix.name, matrix.type, assume_multiple(matrix.address({row, start_}), 16, size > 0), {size});
}

std::vector<Values> RowShare::load_step(const Source& source, const Value& step) const {
  const View body = body_of(source.matrix);
  std::vector<Values> vectors;
  vectors.reserve(config_.vectors);
  for (int vector = 0; vector < config_.vectors; ++vector)
    vectors.push_back(body.load_run({column(step, vector)}, form_.width(), {.fill = fill_}));
  return vectors;
}

Values RowShare::copied(const Source& source, int vector) const {
  const Value first = column(constant(i32, 0), vector);
  return source.kept->load_run({first}, form_.width(), {.when = first < size_, .fill = fill_});
}

std::vector<Values> RowShare::edges() const {
  std::vector<Values> elements;
  elements.reserve(sources_.size());
  for (const Source& source : sources_) elements.push_back({source.edge->value()});
  return elements;
}

Values to_words(const Values& elements) {
  const int per_word = 32 / elements[0].type().bits();
  Values words;
  for (auto next = elements.begin(); next != elements.end(); next += per_word)
    words.push_back(pack({next, next + per_word}));
  return words;
}

Values from_words(const Values& words, DType type) {
  Values elements;
  for (const Value& word : words) std::ranges::copy(unpack(word, type), std::back_inserter(elements));
  return elements;
}

Values add_each(const Values& a, const Values& b) {
  Values sums;
  for (size_t index = 0; index < a.size(); ++index) sums.push_back(a[index] + b[index]);
  return sums;
}

}  // namespace heddle::kernels
