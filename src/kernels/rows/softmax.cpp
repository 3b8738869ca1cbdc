// Softmax, cross-entropy and their gradients. Each reads its row, reduces it by thread, warp, block and cluster, and
// writes what it has kept.

#include <cfloat>
#include <cmath>

#include "src/kernels/rows/share.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

Value exp_of_difference(const Operand& x, const Operand& row_max) { return approx::exp2((x - row_max) * kLog2E); }

/// Reads the row, and returns its maximum and the sum of its exponentials below that.
Values read_exponentials(RowShare& share, const View& x, bool keeps) {
  // The maximum is finite, so that elements of minus infinity give 0 and not NaN.
  Var row_max(-FLT_MAX);
  Var row_sum(0.0F);
  share.open({x}, -HUGE_VALF);
  share.read(keeps, [&](const std::vector<Values>& batch) {
    const Value before = row_max.get();
    for (const Value& element : batch[0]) row_max = max(row_max, element);
    row_sum *= exp_of_difference(before, row_max);
    for (const Value& element : batch[0]) row_sum += exp_of_difference(element, row_max);
  });
  return share.reduce({row_max.get(), row_sum.get()}, [](const Values& a, const Values& b) {
    const Value greater = max(a[0], b[0]);
    return Values{greater, a[1] * exp_of_difference(a[0], greater) + b[1] * exp_of_difference(b[0], greater)};
  });
}

const TensorOptions& any_stride() {
  static const TensorOptions kOptions{.strides = {TensorOptions::kAny}};
  return kOptions;
}

}  // namespace

Kernel record_softmax(const Target& target, const RowForm& form) {
  return record("softmax", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View x = share.input("x");
    const View y = share.output("y");
    const Values total = read_exponentials(share, x, true);
    const Value scale = approx::reciprocal(total[1]);
    share.revisit([&](const Run& run) {
      Values results;
      for (const Value& element : run.inputs[0]) results.push_back(exp_of_difference(element, total[0]) * scale);
      share.store(y, run, results);
    });
  });
}

Kernel record_softmax_backward(const Target& target, const RowForm& form) {
  return record("softmax_backward", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View y = share.input("y");
    const View dy = share.input("dy");
    const View dx = share.output("dx");
    Var products(0.0F);
    share.open({y, dy}, 0);
    share.read(true, [&](const std::vector<Values>& batch) {
      for (size_t index = 0; index < batch[0].size(); ++index)
        products = fma(batch[0][index], batch[1][index], products);
    });
    const Value mean_dy = share.reduce(products, fold::sum);
    share.revisit([&](const Run& run) {
      Values results;
      for (int index = 0; index < run.size(); ++index)
        results.push_back(run.inputs[0][index] * (run.inputs[1][index] - mean_dy));
      share.store(dx, run, results);
    });
  });
}

Kernel record_cross_entropy(const Target& target, const RowForm& form) {
  return record("cross_entropy", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View logits = share.input("logits");
    const View labels = sig.input("labels", i64, {share.rows}, any_stride());
    const View loss = sig.output("loss", f32, {share.rows}, any_stride());
    const Value leads = share.position == 0;
    const Value label = labels.load({share.row}, {.when = leads});
    const Value chosen = logits.load({share.row, label}, {.when = leads, .fill = NAN});
    const Values total = read_exponentials(share, logits, false);
    const Value result = fma(approx::log2(total[1]), kLn2, total[0] - chosen.to(f32));
    loss.store({share.row}, select(label == kIgnoredLabel, 0, result), {.when = leads});
  });
}

// The row is read once in any case, so the forward pass need not save its sum of exponentials.
Kernel record_cross_entropy_backward(const Target& target, const RowForm& form) {
  return record("cross_entropy_backward", target, [&](Signature& sig) {
    RowShare share(sig, form);
    const View logits = share.input("logits");
    const Value label = sig.input("labels", i64, {share.rows}, any_stride()).load({share.row});
    const Value dloss = sig.input("dloss", f32, {share.rows}, any_stride()).load({share.row});
    const View dlogits = share.output("dlogits");
    const Values total = read_exponentials(share, logits, true);
    // An ignored row gives zeros, even if it has no finite logit.
    const Value factor = select((label >= 0) & (label < share.cols), dloss * approx::reciprocal(total[1]), NAN);
    const Value scale = select(label == kIgnoredLabel, 0, factor);
    share.revisit([&](const Run& run) {
      const Value chosen = label.to(i32) - run.column;
      Values results;
      for (int index = 0; index < run.size(); ++index) {
        const Value exponential = exp_of_difference(run.inputs[0][index], total[0]);
        results.push_back(select(chosen == index, exponential - total[1], exponential) * scale);
      }
      share.store(dlogits, run, results);
    });
  });
}

}  // namespace heddle::kernels
