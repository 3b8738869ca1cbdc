// The gradients of RMSNorm and layer norm. With u the normalized row and g = w * dy,
//
//     dx = (g - mean(g) - u * mean(g * u)) * scale,   dw = the sum over rows of dy * u,   dbias = that of dy,
//
// where RMSNorm has no mean(g). The kernel is persistent: a thread keeps its columns, and adds up their dw in
// registers while the next rows come by cp.async. A second kernel adds the blocks' sums, in a fixed order.

#include "src/kernels/rows/norm_backward.h"

#include <bit>
#include <cmath>

#include "src/kernels/rows/share.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kLeastThreads = 128, kMostThreads = 512;

/// A config's steps are 1 if its threads hold a whole row. With 0, they hold a slab of its columns, and a kernel before
/// has found each row's statistics.
struct BackwardForm {
  /// Its inputs are x, dy and perhaps dsum. It is never ragged.
  RowForm row;
  bool centers = false, has_bias = false, aligned_weights = false;
  DType weight_type;

  bool operator==(const BackwardForm&) const = default;
  int rows_per_block() const { return std::max(1, kLeastThreads / row.config.threads); }
  int block_threads() const { return rows_per_block() * row.config.threads; }
  int slab_columns() const { return row.config.threads * row.config.cluster * row.config.vectors * row.width(); }
  int stage_bytes() const { return block_threads() * row.config.vectors * row.inputs * 16; }

  int blocks_per_sm(const Target& target) const {
    const int elements = row.config.vectors * row.width();
    const int registers = 32 + elements * (has_bias ? 6 : 5) + (row.alignment == RowAlignment::whole ? 0 : 64);
    const int by_memory = target.shared_bytes / (2 * stage_bytes() + 2 * kRowOverheadBytes);
    return std::max(1, std::min(Target::kRegistersPerSm / (registers * block_threads()), by_memory));
  }
  int stages(const Target& target) const {
    return std::clamp((target.shared_bytes / blocks_per_sm(target) - 3 * kRowOverheadBytes) / stage_bytes(), 1, 4);
  }
  /// See `LookAhead`. It reads two stages of the ring at once, so a third must be there for the copies in flight.
  bool looks_ahead(const Target& target) const { return centers && row.config.steps != 0 && stages(target) >= 3; }
};

/// For one row: dx = g * scale - (x - mean) * slope - shift.
struct Statistics {
  Value mean, scale, slope, shift;
};

/// Gets x and g for some columns, and whether each is in the row.
using Visitor = std::function<void(const Values& x, const Values& g, const Values& inside)>;

/// Goes through this thread's columns.
using RowVisit = std::function<void(const Visitor&)>;
/// Sums each value over the row's threads.
using AddUp = std::function<Values(const Values&)>;

Value find_mean(const Value& cols, const RowVisit& visit_row, const AddUp& add_up) {
  Var sum(0.0F);
  visit_row([&](const Values& x, const Values&, const Values&) {
    for (const Value& each : x) sum += each;
  });
  return add_up({sum.get()})[0] / cols.to(f32);
}

/// RMSNorm has no `mean`.
Statistics find_statistics(const std::optional<Value>& mean, const Value& cols, const Value& eps,
                           const RowVisit& visit_row, const AddUp& add_up) {
  const Value per_column = reciprocal(cols.to(f32));
  Var squares(0.0F);
  Var products(0.0F);
  Var sum_of_g(0.0F);
  visit_row([&](const Values& x, const Values& g, const Values& inside) {
    for (size_t index = 0; index < x.size(); ++index) {
      const Value centered = mean ? select(inside[index], x[index] - *mean, 0) : x[index];
      squares = fma(centered, centered, squares);
      products = fma(centered, g[index], products);
      if (mean) sum_of_g += g[index];
    }
  });
  Values sums{squares.get(), products.get()};
  if (mean) sums.push_back(sum_of_g.get());
  sums = add_up(sums);
  const Value scale = approx::rsqrt(fma(sums[0], per_column, eps));
  const Value slope = sums[1] * per_column * scale * scale * scale;
  if (!mean) return {constant(f32, 0), scale, slope, constant(f32, 0)};
  return {*mean, scale, slope, sums[2] * per_column * scale};
}

Values multiply_each(const Values& a, const Values& b) {
  Values products;
  for (size_t index = 0; index < a.size(); ++index) products.push_back(a[index] * b[index]);
  return products;
}

View declare_weights(Signature& sig, const BackwardForm& form, const Value& cols) {
  return sig.input("w", form.weight_type, {cols}, {.alignment = form.aligned_weights ? 16 : 0});
}

/// For rows that are too long for the registers of a cluster.
Kernel record_statistics(const Target& target, const BackwardForm& main) {
  RowForm form = main.row;
  form.inputs = 2;
  form.is_heavy = true;
  form.config = {.threads = kMostThreads, .steps = 0, .vectors = 2};
  return record("norm_backward_statistics", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View x = share.input("x");
    const View dy = share.input("dy");
    const View w = declare_weights(sig, main, share.cols);
    const View statistics = sig.output("statistics", f32, {share.rows, 4}, {.alignment = 16});
    share.open({x, dy}, 0);
    const auto visit_row = [&](const Visitor& visit) {
      share.revisit([&](const Run& run) {
        visit(run.inputs[0], multiply_each(run.inputs[1], convert(w.load_run({run.column}, run.size()), f32)),
              run.inside);
      });
    };
    const AddUp add_up = [&](const Values& sums) { return share.reduce(sums, add_each); };
    std::optional<Value> mean;
    if (main.centers) mean.emplace(find_mean(share.cols, visit_row, add_up));
    const Statistics found = find_statistics(mean, share.cols, sig.scalar("eps", f32), visit_row, add_up);
    statistics.store_run({share.row, 0}, {found.mean, found.scale, found.slope, found.shift},
                         {.when = share.position == 0});
  });
}

class BackwardKernel {
 public:
  BackwardKernel(Signature& sig, const BackwardForm& form)
      : form_(form),
        config_(form.row.config),
        width_(form.row.width()),
        is_aligned_(form.row.alignment == RowAlignment::whole),
        rows_(sig.dim("rows")),
        cols_(sig.dim("cols", {.multiple_of = is_aligned_ ? width_ : 1})),
        parts_(sig.dim("parts")) {
    const TensorOptions layout{.alignment = is_aligned_ ? 16 : 0};
    for (const char* name : std::span(kInputs).first(form.row.inputs))
      inputs_.push_back(sig.input(name, form.row.type, {rows_, cols_}, layout));
    w_ = declare_weights(sig, form, cols_);
    if (config_.steps == 0) statistics_ = sig.input("statistics", f32, {rows_, 4}, {.alignment = 16});
    dx_ = sig.output("dx", form.row.type, {rows_, cols_}, layout);
    partial_sums_ = sig.output("partial_sums", f32, {form.has_bias ? 2 : 1, parts_, cols_}, layout);
  }

  void run(const Value& eps) {
    const int groups = form_.rows_per_block();
    const Value slabs = config_.steps == 0 ? ceil_div(cols_, form_.slab_columns()) : constant(i32, 1);
    if (config_.steps != 0)
      require(cols_ <= form_.slab_columns(), "its config does not cover rows of {} columns", cols_);
    block(form_.block_threads(), {.per_sm = form_.blocks_per_sm(target())});
    cluster(config_.cluster);
    grid(parts_ / groups * config_.cluster, slabs);
    reducer_.emplace("partials", ReducerOptions{.threads = config_.threads, .across = ClusterAxes::x}, SourceLine());
    const Value first_row = block_index() / config_.cluster * groups;
    const Value group = thread_index() / config_.threads;
    // Clusters that would have to wait for others to finish take no rows, and only write sums of 0.
    const Value stride = from_host(min(parts_, max(max_clusters() / max(slabs, 1), 1) * groups));
    const Value end = select(first_row < stride, rows_, 0);
    wait_for_previous_kernel();
    release_next_kernel();

    for (int vector = 0; vector < config_.vectors; ++vector)
      weights_.push_back(to_words(w_.load_run({column(vector)}, width_)));
    sums_.assign(static_cast<size_t>(form_.has_bias ? 2 : 1) * config_.vectors * width_, Var(0.0F));
    if (is_aligned_) {
      run_pipelined(first_row, end, stride, group, eps);
    } else {
      for_(first_row, end, max(stride, 1), [&](const Value& first) {
        finish_row(first + group, eps, [&](int input, int vector) {
          return inputs_[input].load_run({first + group, column(vector)}, width_);
        });
      });
    }
    for (int index = 0; index < std::ssize(sums_) / width_; ++index) {
      Values sums;
      for (int each = 0; each < width_; ++each) sums.push_back(sums_[index * width_ + each].get());
      partial_sums_.store_run({index / config_.vectors, first_row + group, column(index % config_.vectors)}, sums);
    }
  }

 private:
  static constexpr std::array kInputs{"x", "dy", "dsum"};
  using Load = std::function<Values(int input, int vector)>;

  /// A layer norm needs its mean before its other sums. To spare it a second reduction, the sum of a row's x is
  /// reduced together with the sums of the row before.
  struct LookAhead {
    /// The sum of x over the row that is to be finished.
    Var& sum;
    /// This thread's part of that sum for the row after it.
    Value next_part;
  };

  /// The columns of one of the block's vectors, for all the threads of a row.
  Value span_start(int vector) const {
    const int span = config_.threads * width_;
    return block_index(1) * form_.slab_columns() + (cluster_rank() * config_.vectors + vector) * span;
  }
  Value column(int vector) const { return span_start(vector) + thread_index() % config_.threads * width_; }

  /// Each thread copies the very vectors that it will read, so the ring needs no barrier.
  void run_pipelined(const Value& first_row, const Value& end, const Value& stride, const Value& group,
                     const Value& eps) {
    const int stages = form_.stages(target());
    const int span = config_.threads * width_;
    const View ring =
        shared("ring", form_.row.type, {stages, form_.row.inputs, config_.vectors, form_.rows_per_block(), span});
    const auto fetch = [&](const Operand& stage, const Value& first) {
      if_(first < end, [&] {
        for (int input = 0; input < form_.row.inputs; ++input) {
          for (int vector = 0; vector < config_.vectors; ++vector)
            copy_async(inputs_[input](first + group, range(span_start(vector), span)),
                       ring(stage, input, vector, group), {.threads = config_.threads});
        }
      });
      commit_copies();
    };
    for (int stage = 0; stage < stages; ++stage) fetch(stage, first_row + stage * stride);
    const auto load = [&](const Cursor& stage, int input, int vector, const AccessOptions& options = {}) {
      return ring.load_run({stage.index(), input, vector, group, thread_index() % config_.threads * width_}, width_,
                           options);
    };
    const auto part_of_sum = [&](const Cursor& stage, const Value& first) {
      Var sum(0.0F);
      for (int vector = 0; vector < config_.vectors; ++vector) {
        for (const Value& x : convert(load(stage, 0, vector, {.when = first < end}), f32)) sum += x;
      }
      return sum.get();
    };
    Cursor cursor(stages);
    std::optional<Var> sum;
    if (form_.looks_ahead(target())) {
      wait_copies(stages - 1);
      sum.emplace((*reducer_)(part_of_sum(cursor, first_row), fold::sum));
    }
    for_(first_row, end, max(stride, 1), [&](const Value& first) {
      wait_copies(stages - (sum ? 2 : 1));
      std::optional<LookAhead> ahead;
      if (sum) ahead.emplace(LookAhead{*sum, part_of_sum(++Cursor(cursor), first + stride)});
      finish_row(first + group, eps, [&](int input, int vector) { return load(cursor, input, vector); }, ahead);
      fetch(cursor.index(), first + stages * stride);
      ++cursor;
    });
    wait_copies(0);
  }

  Values weighted(const Values& dy, int vector) const {
    return multiply_each(dy, convert(from_words(weights_[vector], w_.type), f32));
  }

  Statistics statistics_of(const Value& row, const Value& eps, const std::vector<Values>& x,
                           const std::vector<Values>& dy, const std::optional<LookAhead>& ahead) const {
    if (statistics_) {
      const Values found = statistics_->load_run({row, 0}, 4);
      return {found[0], found[1], found[2], found[3]};
    }
    const auto visit_row = [&](const Visitor& visit) {
      for (int vector = 0; vector < config_.vectors; ++vector) {
        Values inside;
        for (int index = 0; index < width_; ++index)
          inside.push_back(column(vector) + (is_aligned_ ? 0 : index) < cols_);
        visit(x[vector], weighted(dy[vector], vector), inside);
      }
    };
    const AddUp add_up = [&](Values sums) {
      if (ahead) sums.push_back(ahead->next_part);
      sums = (*reducer_)(sums, add_each);
      if (ahead) ahead->sum = sums.back();
      return sums;
    };
    std::optional<Value> mean;
    if (form_.centers) mean.emplace(ahead ? ahead->sum / cols_.to(f32) : find_mean(cols_, visit_row, add_up));
    return find_statistics(mean, cols_, eps, visit_row, add_up);
  }

  void finish_row(const Value& row, const Value& eps, const Load& load, const std::optional<LookAhead>& ahead = {}) {
    std::vector<Values> x;
    std::vector<Values> dy;
    for (int vector = 0; vector < config_.vectors; ++vector) {
      x.push_back(convert(load(0, vector), f32));
      dy.push_back(convert(load(1, vector), f32));
    }
    const Statistics found = statistics_of(row, eps, x, dy, ahead);
    // With an eps of 0, a row past the last has an infinite scale, which must not reach the sums.
    const Value scale = select(row < rows_, found.scale, 0);
    for (int vector = 0; vector < config_.vectors; ++vector) {
      const Values g = weighted(dy[vector], vector);
      Values dx;
      for (int index = 0; index < width_; ++index) {
        const Value centered = form_.centers ? x[vector][index] - found.mean : x[vector][index];
        dx.push_back(
            fma(g[index], scale, form_.centers ? fma(centered, -found.slope, -found.shift) : centered * -found.slope));
        Var& dw = sums_[vector * width_ + index];
        dw = fma(centered * scale, dy[vector][index], dw);
        if (form_.has_bias) sums_[(config_.vectors + vector) * width_ + index] += dy[vector][index];
      }
      if (form_.row.inputs == 3) dx = add_each(dx, convert(load(2, vector), f32));
      dx_.store_run({row, column(vector)}, convert(dx, dx_.type));
    }
  }

  const BackwardForm& form_;
  const RowConfig& config_;
  const int width_;
  const bool is_aligned_;
  /// A part is a row of the partial sums. One group of threads makes it.
  const Value rows_, cols_, parts_;
  std::vector<View> inputs_;
  View w_, dx_, partial_sums_;
  std::optional<View> statistics_;
  std::optional<Reducer> reducer_;
  std::vector<Values> weights_;
  /// For each of this thread's columns, dw; and then dbias.
  std::vector<Var> sums_;
};

Kernel record_backward(const Target& target, const BackwardForm& form) {
  return record(form.centers ? "layer_norm_backward" : "rmsnorm_backward", target, [&](Signature& sig) {
    BackwardKernel kernel(sig, form);
    kernel.run(sig.scalar("eps", f32));
  });
}

Kernel record_column_sums(const Target& target, DType type) {
  return record("column_sums", target, [&](Signature& sig) {
    // Narrow blocks, so that few columns still make many.
    constexpr int kThreads = 256, kColumns = 8, kParts = 256;
    const Value parts = sig.dim("parts");
    const Value cols = sig.dim("cols");
    const View partial_sums = sig.input("partial_sums", f32, {parts, cols});
    const View sums = sig.output("sums", type, {cols}, {.strides = {TensorOptions::kAny}});
    block(kThreads, {.per_sm = 4});
    grid(ceil_div(cols, kColumns));
    const Slice columns = chunk(block_index(), kColumns);
    const Layout layout = Layout::strided({kParts, kColumns}, 1, kThreads);
    wait_for_previous_kernel();
    release_next_kernel();
    Fragment total = full(layout, 0.0F);
    for_(ceil_div(parts, kParts),
         [&](const Value& step) { total += load(partial_sums(chunk(step, kParts), columns), layout); });
    store(reduce(total, 0, fold::sum).to(type), sums(columns));
  });
}

/// Two vectors for each thread, in blocks of up to 256 threads while a cluster can take the rest. Rows that are
/// not aligned take too many registers for larger blocks.
RowConfig usual_config(const Target& target, RowAlignment alignment, bool centers, int64_t vectors) {
  const int blocks = largest_row_cluster(target);
  // A layer norm reduces twice as many sums for each row, which costs less among fewer warps, with 3 or 4 vectors.
  // Those warps are a power of two: otherwise a quarter of the SM gets more of them than its registers hold.
  if (centers && alignment == RowAlignment::whole && vectors >= 256 && vectors <= int64_t{4} * 256 * blocks) {
    const auto threads = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(divide_up(vectors, 4))));
    const int cluster = std::max(1, threads / 256);
    return {.threads = threads / cluster, .cluster = cluster, .vectors = static_cast<int>(divide_up(vectors, threads))};
  }
  const int most_threads = alignment == RowAlignment::whole ? kMostThreads : 256;
  if (vectors > int64_t{2} * most_threads * blocks) return {.threads = 256, .steps = 0, .vectors = 2};
  const auto threads = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(divide_up(vectors, 2))));
  const int cluster = std::clamp(threads / 256, 1, blocks);
  if (threads <= kWarpThreads) return {.threads = threads, .vectors = 2};
  const auto warps = static_cast<int>(divide_up(vectors, int64_t{2} * cluster * kWarpThreads));
  return {.threads = warps * kWarpThreads, .cluster = cluster, .vectors = 2};
}

Chooser backward_chooser(const Target& target, RowAlignment alignment, bool centers) {
  const auto rule = [=](const Shape& sizes) { return config_text(usual_config(target, alignment, centers, sizes[0])); };
  const auto work = [](const std::string& text, const Shape& sizes) {
    const RowConfig config = parse_row_config(text);
    const int64_t slab = int64_t{config.threads} * config.cluster * config.vectors;
    if (config.steps == 0) return 2.0 * static_cast<double>(divide_up(sizes[0], slab) * slab);
    return slab < sizes[0] ? HUGE_VAL : static_cast<double>(slab);
  };
  return rule_of_thumb(rule, work, [](const Shape&) { return std::vector<std::string>(); });
}

}  // namespace

void launch_norm_backward(OperationSignature& op, RowDeclaration& row, bool centers,
                          const NormBackwardOperands& operands) {
  const auto& [w, dy, dsum, dx, sums, eps] = operands;
  row.form.inputs = dsum ? 3 : 2;
  row.align_with({dy, dsum.value_or(dy), dx});
  if (row.form.alignment == RowAlignment::ragged) row.form.alignment = RowAlignment::none;
  row.configure({row.vectors()}, backward_chooser(op.target(), row.form.alignment, centers));
  const RowConfig& config = row.form.config;
  if (config.bulk || config.steps > 1) throw ResourceError("a norm's gradient takes no bulk copy, and 0 steps or 1");
  const BackwardForm form{row.form, centers, sums.size() == 2, op.value(has_aligned_rows(w, 0)) != 0, w.type()};

  std::optional<TensorExpr> statistics;
  if (config.steps == 0) {
    statistics = op.temporary(f32, {row.rows, 4});
    op.launch({record_statistics, form}, row.x, dy, w, *statistics, eps);
  }
  const SizeExpr slabs = config.steps == 0 ? max(ceil_div(row.cols, form.slab_columns()), 1) : 1;
  const SizeExpr clusters = max(op.sm_count() * form.blocks_per_sm(op.target()) / config.cluster / slabs, 1);
  const SizeExpr parts = min(ceil_div(row.rows, form.rows_per_block()), clusters) * form.rows_per_block();
  const TensorExpr partial_sums = op.temporary(f32, {sums.size(), parts, row.cols});
  std::vector<LaunchOperand> arguments = those_present({row.x, dy, dsum, w, statistics, dx, partial_sums});
  arguments.emplace_back(eps);
  op.launch({record_backward, form}, arguments);
  for (size_t index = 0; index < sums.size(); ++index) {
    op.launch({record_column_sums, sums[index].type()},
              partial_sums.slice(0, index, 1).view({parts, row.cols}, {row.cols, 1}), sums[index]);
  }
}

}  // namespace heddle::kernels
