// Each row kernel reads its row once, reduces it by thread, warp, block and cluster, and writes what it has kept.

#include <cfloat>
#include <cmath>

#include "heddle/tile.h"
#include "src/kernels/rows/form.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

using Values = std::vector<Value>;

Values to(DType type, const Values& values) {
  Values converted;
  for (const Value& value : values) converted.push_back(value.to(type));
  return converted;
}

constexpr int kLeastThreads = 128;

/// The threads that an SM should hold. More keep more loads in flight, but each then has fewer registers.
int resident_threads(const RowForm& form) {
  if (form.alignment == RowAlignment::none || form.config.vectors > 4) return 512;
  return form.alignment == RowAlignment::whole && form.config.steps > 1 ? 1280 : 1024;
}

/// `count` elements from any position, as a shift of the two aligned vectors around them, which must both exist.
Values load_shifted(const View& vector, const Value& first, int count, const Value& when) {
  const int per_word = count / 4;
  const Values around = vector.unchecked().load_run({first & -count}, 2 * count, {.when = when});
  Values words;
  for (auto next = around.begin(); next != around.end(); next += per_word)
    words.push_back(pack({next, next + per_word}));
  for (int step = count / 2; step > 0; step /= 2) {
    const size_t whole_words = step / per_word;
    Values shifted;
    for (size_t index = 0; index + std::max<size_t>(whole_words, 1) < words.size(); ++index) {
      const Value moved = whole_words > 0 ? words[index + whole_words] : words[index] >> 16 | words[index + 1] << 16;
      shifted.push_back(select((first & step) != 0, moved, words[index]));
    }
    words = std::move(shifted);
  }
  Values elements;
  for (int index = 0; index < 4; ++index) {
    for (const Value& element : unpack(words[index], vector.type)) elements.push_back(element);
  }
  return elements;
}

/// One thread's share of a row: some vectors of its body, and at most one of the elements at its ragged ends.
class RowShare {
 public:
  /// Sets the launch's shape, and waits for the kernel before.
  RowShare(Signature& sig, const RowForm& form)
      : rows(sig.dim("rows")),
        cols(sig.dim("cols", {.multiple_of = form.alignment == RowAlignment::whole ? form.width() : 1})),
        form_(form),
        config_(form.config),
        span_(config_.threads * config_.cluster) {
    const int per_block = std::max(1, kLeastThreads / config_.threads);
    threads_ = per_block * config_.threads;
    block(threads_, {.per_sm = std::max(1, resident_threads(form) / threads_)});
    cluster(config_.cluster);
    grid(ceil_div(rows, per_block) * config_.cluster);
    row = block_index() / config_.cluster * per_block + thread_index() / config_.threads;
    position = cluster_rank() * config_.threads + thread_index() % config_.threads;
    reducer_.emplace("partials", ReducerOptions{.threads = config_.threads, .cluster = ClusterAxes::x, .words = 2});
    wait_for_previous_kernel();
    release_next_kernel();
  }

  TensorOptions layout() const { return {.alignment = form_.alignment == RowAlignment::whole ? 16 : 0}; }

  /// Hands `take` this thread's elements as f32, a batch at a time; those that do not exist are `fill`.
  void read(const View& x, float fill, bool keeps, const std::function<void(const Values&)>& take) {
    const int width = form_.width();
    if (form_.alignment == RowAlignment::ragged) {
      // With threads enough for the longer head, the body starts on a line of L2. It stops a vector early, so that
      // `load_shifted` can serve any of its columns.
      const int boundary = config_.threads >= 128 ? 128 : 16;
      head_ = min(cols, (-x.address({row, 0}) & (boundary - 1)).to(i32) / form_.type.bytes());
      length_ = max(cols / width - head_ / width - 1, 0) * width;
    }
    if (keeps && config_.steps > 1)
      kept_ = shared("row", form_.type, {config_.steps, config_.vectors, threads_, width});
    if (form_.alignment == RowAlignment::ragged) edge_ = x.load({row, edge_column()}, {.fill = fill}).to(f32);
    const View body = body_of(x);
    each_step([&](const Value& step) {
      for (int vector = 0; vector < config_.vectors; ++vector)
        held_.push_back(body.load_run({column(step, vector)}, width, {.fill = fill, .eviction = eviction}));
      Values batch;
      for (int vector = 0; vector < config_.vectors; ++vector) {
        if (kept_) kept_->store_run({step, vector, thread_index(), 0}, held_[vector]);
        for (const Value& element : to(f32, held_[vector])) batch.push_back(element);
      }
      take(batch);
    });
    if (edge_) take({edge_->value()});
  }

  /// Every thread of the row gets the fold of all their values.
  Values reduce(const Values& values, const JointFold& fold) const { return (*reducer_)(values, fold); }

  /// Writes `make(elements, their first column)` for the elements that were read.
  void write(const View& y, const std::function<Values(const Values&, const Value&)>& make) const {
    const View body = body_of(y);
    each_step([&](const Value& step) {
      for (int vector = 0; vector < config_.vectors; ++vector) {
        const Values elements =
            kept_ ? kept_->load_run({step, vector, thread_index(), 0}, form_.width()) : held_[vector];
        body.store_run({column(step, vector)}, to(form_.type, make(to(f32, elements), head_ + column(step, vector))));
      }
    });
    if (edge_) y.store({row, edge_column()}, make({edge_->value()}, edge_column())[0].to(form_.type));
  }

  const Value rows, cols;
  /// This thread's row, and its place among the row's threads.
  Operand row = 0, position = 0;
  /// For the row's loads.
  Eviction eviction = Eviction::normal;

 private:
  void each_step(const std::function<void(Value)>& body) const {
    config_.steps == 1 ? body(constant(i32, 0)) : for_(config_.steps, body);
  }
  Value column(const Value& step, int vector) const {
    return (step * (config_.vectors * span_) + position) * form_.width() + vector * span_ * form_.width();
  }
  Value edge_column() const { return select(position < head_, position, length_ + position); }

  View body_of(const View& matrix) const {
    if (form_.alignment != RowAlignment::ragged) return matrix[row.value()];
    return global_view(matrix.name, matrix.type, assume_multiple(matrix.address({row, head_}), 16),
                       {select(row < rows, length_, 0)});
  }

  const RowForm& form_;
  const RowConfig& config_;
  int span_, threads_ = 0;
  std::optional<Reducer> reducer_;
  /// In a ragged row, the elements before the body and in it.
  Operand head_ = 0, length_ = 0;
  std::vector<Values> held_;
  std::optional<View> kept_;
  std::optional<Operand> edge_;
};

Value exp_of_difference(const Operand& x, const Operand& top) { return approx::exp2((x - top) * kLog2E); }

/// Reads the row, and returns its maximum and the sum of its exponentials below that.
Values read_exponentials(RowShare& share, const View& x, bool keeps) {
  // The maximum is finite, so that elements of minus infinity give 0 and not NaN.
  Var top(-FLT_MAX);
  Var sum(0.0F);
  share.read(x, -HUGE_VALF, keeps, [&](const Values& batch) {
    const Value before = top.get();
    for (const Value& element : batch) top = max(top, element);
    sum *= exp_of_difference(before, top);
    for (const Value& element : batch) sum += exp_of_difference(element, top);
  });
  return share.reduce({top.get(), sum.get()}, [](const Values& a, const Values& b) {
    const Value peak = max(a[0], b[0]);
    return Values{peak, a[1] * exp_of_difference(a[0], peak) + b[1] * exp_of_difference(b[0], peak)};
  });
}

}  // namespace

Kernel record_softmax(const RowForm& form, const Target& target) {
  return record("softmax", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View x = sig.input("x", form.type, {share.rows, share.cols}, share.layout());
    const View y = sig.output("y", form.type, {share.rows, share.cols}, share.layout());
    const Values total = read_exponentials(share, x, true);
    const Value scale = approx::reciprocal(total[1]);
    share.write(y, [&](const Values& elements, const Value&) {
      Values results;
      for (const Value& element : elements) results.push_back(exp_of_difference(element, total[0]) * scale);
      return results;
    });
  });
}

Kernel record_rmsnorm(const RowForm& form, const Target& target) {
  return record("rmsnorm", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View x = sig.input("x", form.type, {share.rows, share.cols}, share.layout());
    const View w = sig.input("w", form.weight_type, {share.cols}, {.alignment = form.aligned_weights ? 16 : 0});
    const View y = sig.output("y", form.type, {share.rows, share.cols}, share.layout());
    const Value eps = sig.scalar("eps", f32);
    // Long rows would push the weights out of L1.
    if (form.config.cluster > 1) share.eviction = Eviction::first;
    Var squares(0.0F);
    share.read(x, 0, true, [&](const Values& batch) {
      for (const Value& element : batch) squares = fma(element, element, squares);
    });
    const Value total =
        share.reduce({squares.get()}, [](const Values& a, const Values& b) { return Values{a[0] + b[0]}; })[0];
    const Value scale = approx::rsqrt(fma(total, approx::reciprocal(share.cols.to(f32)), eps));
    share.write(y, [&](const Values& elements, const Value& column) {
      const auto count = static_cast<int>(elements.size());
      const bool shifts =
          form.alignment == RowAlignment::ragged && form.aligned_weights && w.type == x.type && count > 1;
      const Values weights =
          to(f32, shifts ? load_shifted(w, column, count, (column & -count) <= share.cols - 2 * count)
                         : w.load_run({column}, count));
      Values results;
      for (int index = 0; index < count; ++index) results.push_back(elements[index] * scale * weights[index]);
      return results;
    });
  });
}

Kernel record_cross_entropy(const RowForm& form, const Target& target) {
  return record("cross_entropy", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const TensorOptions any_stride{.strides = {TensorOptions::kAny}};
    const View logits = sig.input("logits", form.type, {share.rows, share.cols}, share.layout());
    const View labels = sig.input("labels", i64, {share.rows}, any_stride);
    const View loss = sig.output("loss", f32, {share.rows}, any_stride);
    const Value leads = share.position == 0;
    const Value label = labels.load({share.row}, {.when = leads});
    const Value chosen = logits.load({share.row, label}, {.when = leads, .fill = NAN});
    const Values total = read_exponentials(share, logits, false);
    const Value result = fma(approx::log2(total[1]), kLn2, total[0] - chosen.to(f32));
    loss.store({share.row}, select(label == kIgnoredLabel, 0, result), {.when = leads});
  });
}

}  // namespace heddle::kernels
