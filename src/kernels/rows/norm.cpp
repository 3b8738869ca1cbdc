// RMSNorm and layer norm, with a residual add before them and FP8 quantization after. The row is read once, and each
// statistic is a pass over what was kept.

#include <algorithm>

#include "src/kernels/rows/share.h"

namespace heddle::kernels {

namespace {

/// With the rest, that stays within the 128 that a thread can have in a block of 512.
constexpr int kMostEarlyRegisters = 80;
/// A block of zeros still gets a scale that can be divided by.
constexpr double kLeastMagnitude = 1e-30;

/// `count` elements from any position, as a shift of the two aligned vectors around them, which must both exist.
Values load_shifted(const View& vector, const Value& first, int count, const Value& when) {
  const int per_word = count / 4;
  Values words = to_words(vector.unchecked().load_run({first & -count}, 2 * count, {.when = when}));
  for (int step = count / 2; step > 0; step /= 2) {
    const size_t whole_words = step / per_word;
    Values shifted;
    for (size_t index = 0; index + std::max<size_t>(whole_words, 1) < words.size(); ++index) {
      const Value moved = whole_words > 0 ? words[index + whole_words] : words[index] >> 16 | words[index + 1] << 16;
      shifted.push_back(select((first & step) != 0, moved, words[index]));
    }
    words = std::move(shifted);
  }
  return from_words({words.begin(), words.begin() + 4}, vector.type);
}

/// The registers that it takes to fetch one vector's weights and biases. Those that are not aligned take more.
int registers_for_weights(const NormForm& form) {
  const int words = form.row.width() * (form.weight_type.bytes() + (form.bias ? form.bias->bytes() : 0)) / 4;
  if (!form.aligned_weights) return words * 5 / 2;
  return form.row.alignment == RowAlignment::whole ? words : words * 3 / 2;
}

/// While a bulk copy is on its way, the threads fetch the weights of so many vectors, which would otherwise hold up
/// each store. A scale for the row takes two passes, between which the compiler would keep them all in f32.
int early_vectors(const NormForm& form) {
  if (form.scales == NormScales::row) return 0;
  const int most = form.row.is_heavy ? kMostEarlyRegisters * 2 / 5 : kMostEarlyRegisters;
  return form.row.config.bulk ? std::min(form.row.config.vectors, most / registers_for_weights(form)) : 0;
}

/// The registers that the kernel needs beyond those of a softmax.
int held_words(const NormForm& form) {
  return form.centers && form.scales == NormScales::row ? 16 : early_vectors(form) * registers_for_weights(form);
}

/// The weights, or the biases.
class ColumnVector {
 public:
  ColumnVector(Signature& sig, const std::string& name, DType type, const NormForm& form, const RowShare& share)
      : form_(form),
        share_(share),
        view_(sig.input(name, type, {share.cols}, {.alignment = form.aligned_weights ? 16 : 0})) {}

  void fetch_early() {
    for (int vector = 0; vector < early_vectors(form_); ++vector)
      early_.push_back(to_words(load(share_.first_column(vector), form_.row.width())));
  }

  /// In f32.
  Values at(const Run& run) const {
    const bool is_early = run.vector >= 0 && run.vector < std::ssize(early_);
    return convert(is_early ? from_words(early_[run.vector], view_.type) : load(run.column, run.size()), f32);
  }

 private:
  Values load(const Value& column, int count) const {
    const bool shifts = form_.row.alignment == RowAlignment::ragged && form_.aligned_weights &&
                        view_.type == form_.row.type && count > 1;
    return shifts ? load_shifted(view_, column, count, (column & -count) <= share_.cols - 2 * count)
                  : view_.load_run({column}, count);
  }

  const NormForm& form_;
  const RowShare& share_;
  const View view_;
  std::vector<Values> early_;
};

/// What is normalized: x, or its sum with the residual. That is rounded, as it would be by a kernel of its own.
Values summed(const std::vector<Values>& inputs, DType type) {
  return inputs.size() == 1 ? inputs[0] : convert(convert(add_each(inputs[0], inputs[1]), type), f32);
}

/// Folds a run's elements that are in the row into `total`.
void fold_inside(Var& total, const Run& run, const std::function<Value(const Value& total, int index)>& fold) {
  Var folded(total);
  for (int index = 0; index < run.size(); ++index)
    folded =
        run.is_all_or_none ? fold(folded.get(), index) : select(run.inside[index], fold(folded.get(), index), folded);
  total = run.is_all_or_none ? select(run.inside[0], folded, total) : folded.get();
}

/// A row is normalized as (x - mean) * scale.
struct Statistics {
  std::optional<Value> mean;
  Value scale;
};

Statistics read_statistics(RowShare& share, const NormForm& form, const Value& eps) {
  const Value per_column = approx::reciprocal(share.cols.to(f32));
  Var total(0.0F);
  share.read(true, [&](const std::vector<Values>& batch) {
    for (const Value& x : summed(batch, form.row.type)) total = form.centers ? total + x : fma(x, x, total);
  });
  std::optional<Value> mean;
  if (form.centers) {
    // The variance is that of the centered row, since a difference of two means of squares would cancel.
    mean.emplace(share.reduce(total, fold::sum) / share.cols.to(f32));
    total = 0.0F;
    share.revisit([&](const Run& run) {
      const Values x = summed(run.inputs, form.row.type);
      fold_inside(total, run,
                  [&](const Value& sum, int index) { return fma(x[index] - *mean, x[index] - *mean, sum); });
    });
  }
  return {mean, approx::rsqrt(fma(share.reduce(total, fold::sum), per_column, eps))};
}

Value greatest_magnitude(const Values& y, const Run& run) {
  Var greatest(0.0F);
  fold_inside(greatest, run, [&](const Value& before, int index) { return max(before, abs(y[index])); });
  return greatest.get();
}

Value scale_for(const Operand& magnitude) { return max(magnitude, kLeastMagnitude) * (1 / kGreatestE4m3); }

Values divided(const Values& y, const Value& scale) {
  const Value factor = approx::reciprocal(scale);
  Values quotients;
  for (const Value& element : y) quotients.push_back(element * factor);
  return quotients;
}

class NormKernel {
 public:
  NormKernel(Signature& sig, const NormForm& form) : form_(form), share_(sig, form.row, held_words(form)) {
    inputs_.push_back(share_.input("x"));
    weights_.emplace(sig, "w", form.weight_type, form, share_);
    if (form.bias) biases_.emplace(sig, "bias", *form.bias, form, share_);
    if (form.has_residual()) inputs_.push_back(share_.input("residual"));
    y_ = share_.output("y", form.scales == NormScales::none ? form.row.type : e4m3);
    if (form.has_residual()) sum_ = share_.output("sum");
    if (form.scales != NormScales::none) {
      const Operand across = form.scales == NormScales::row ? Operand(1) : ceil_div(share_.cols, kNormScaleBlock);
      y_scale_ = sig.output("y_scale", f32, {share_.rows, across}, {.strides = Index(2, TensorOptions::kAny)});
    }
  }

  void run(const Value& eps) {
    share_.open(inputs_, 0);
    weights_->fetch_early();
    if (biases_) biases_->fetch_early();
    statistics_.emplace(read_statistics(share_, form_, eps));
    const std::optional<Value> row_scale = form_.scales == NormScales::row ? std::optional(scale_row()) : std::nullopt;
    share_.revisit([&](const Run& run) {
      const Values y = normalized(run);
      if (sum_) share_.store(*sum_, run, add_each(run.inputs[0], run.inputs[1]));
      if (form_.scales == NormScales::none) return share_.store(y_, run, y);
      share_.store(y_, run, divided(y, row_scale ? *row_scale : scale_block(y, run)));
    });
  }

 private:
  Values normalized(const Run& run) const {
    const Values x = summed(run.inputs, form_.row.type);
    const Values w = weights_->at(run);
    const Values bias = biases_ ? biases_->at(run) : Values();
    Values y;
    for (int index = 0; index < run.size(); ++index) {
      const Value unit = (statistics_->mean ? x[index] - *statistics_->mean : x[index]) * statistics_->scale;
      y.push_back(biases_ ? fma(unit, w[index], bias[index]) : unit * w[index]);
    }
    return y;
  }

  /// These two find a scale, and store it.
  Value scale_row() const {
    Var greatest(0.0F);
    share_.revisit([&](const Run& run) { greatest = max(greatest, greatest_magnitude(normalized(run), run)); });
    const Value scale = scale_for(share_.reduce(greatest, fold::max));
    y_scale_->store({share_.row, 0}, scale, {.when = share_.position == 0});
    return scale;
  }

  Value scale_block(const Values& y, const Run& run) const {
    const Value scale = scale_for(reduce_lanes(greatest_magnitude(y, run), fold::max, kNormScaleBlock / run.size()));
    y_scale_->store({share_.row, run.column / kNormScaleBlock}, scale,
                    {.when = run.inside[0] & (run.column % kNormScaleBlock == 0)});
    return scale;
  }

  const NormForm& form_;
  RowShare share_;
  std::vector<View> inputs_;
  std::optional<ColumnVector> weights_, biases_;
  View y_;
  std::optional<View> sum_, y_scale_;
  std::optional<Statistics> statistics_;
};

}  // namespace

Kernel record_norm(const Target& target, const NormForm& form) {
  return record(form.centers ? "layer_norm" : "rmsnorm", target, [&](Signature& sig) {
    NormKernel kernel(sig, form);
    kernel.run(sig.scalar("eps", f32));
  });
}

}  // namespace heddle::kernels
