// From the row kernels' arguments to their forms and launches.

#include <algorithm>
#include <bit>

#include "src/kernels/rows/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// Enough threads for both ragged ends of a row.
constexpr int kLeastRaggedThreads = 16;

void check_float(const std::string& name, const Tensor& tensor) {
  if (tensor.type != bf16 && tensor.type != f16 && tensor.type != f32)
    throw Error(name + " is " + describe(tensor) + ", but must be bf16, f16 or f32");
}

RowAlignment alignment_of(const Tensor& x, const Tensor& y) {
  if (has_aligned_rows(x, 1) && has_aligned_rows(y, 1) && x.extents[1] * x.type.bytes() % 16 == 0)
    return RowAlignment::whole;
  const bool same_start = (reinterpret_cast<uintptr_t>(x.data) - reinterpret_cast<uintptr_t>(y.data)) % 16 == 0;
  return same_start && (x.extents[0] == 1 || (x.strides[0] - y.strides[0]) * x.type.bytes() % 16 == 0)
             ? RowAlignment::ragged
             : RowAlignment::none;
}

/// A row that is kept must fit its blocks. One that is not needs a cluster only if there are too few rows to go round.
RowConfig choose_config(const RowForm& form, int64_t rows, int64_t vectors, bool keeps, const Target& target) {
  RowConfig config;
  const auto power_for = [](int64_t count) { return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(count))); };
  if (keeps && form.alignment != RowAlignment::none && vectors > (form.alignment == RowAlignment::whole ? 1024 : 512)) {
    // Several blocks on an SM are at different points of their work, and so keep memory busy. A ragged row costs each
    // thread more to set up, so there each takes more.
    const int most = form.alignment == RowAlignment::whole ? 8 : 13;
    config.threads = vectors <= 1024 ? 128 : (vectors <= std::max(most, 10) * 8 * 256 ? 256 : 512);
    config.cluster = vectors <= 1024 ? 1 : std::clamp(power_for(divide_up(vectors, most * config.threads)), 2, 8);
    config.vectors = static_cast<int>(divide_up(vectors, config.threads * config.cluster));
    config.bulk = true;
    return config;
  }
  config.threads = std::clamp(power_for(divide_up(vectors, 4)),
                              form.alignment == RowAlignment::ragged ? kLeastRaggedThreads : 1, 256);
  config.cluster = std::clamp(power_for(divide_up(vectors, form.alignment == RowAlignment::whole ? 1024 : 2048)), 1, 8);
  if (!keeps)
    config.cluster = std::min(config.cluster, power_for(divide_up(8 * target.sm_count, std::max<int64_t>(rows, 1))));
  const int64_t each = std::max<int64_t>(1, divide_up(vectors, config.threads * config.cluster));
  config.steps = static_cast<int>(divide_up(each, 4));
  config.vectors = static_cast<int>(divide_up(each, config.steps));
  return config;
}

using Recorder = Kernel (*)(const RowForm&, const Target&);

/// `y` is `x` where there is no matrix to write.
Call make_call(const std::string& name, Recorder record, RowForm form, const Target& target, const Tensor& x,
               const Tensor& y, const RowOptions& options) {
  if (target.arch == Arch::sm_80) throw Error(name + " has no form for sm_80; it needs sm_90 or later");
  check_float(name + ": the matrix", x);
  if (x.rank != 2 || x.extents[1] > kMaxRowColumns) {
    throw Error(name + ": the matrix is " + describe(x) + ", but must be [rows, cols], with at most " +
                std::to_string(kMaxRowColumns) + " columns");
  }
  form.type = x.type;
  form.alignment = alignment_of(x, y);
  const int64_t vectors =
      form.alignment == RowAlignment::none ? divide_up(x.extents[1], form.width()) : x.extents[1] / form.width();
  const RowConfig& c = form.config =
      options.config ? *options.config
                     : choose_config(form, x.extents[0], vectors, record != record_cross_entropy, target);
  if (std::min({c.threads, c.cluster, c.steps, c.vectors}) < 1 ||
      1.0 * c.threads * c.cluster * c.steps * c.vectors < static_cast<double>(vectors) ||
      (form.alignment == RowAlignment::ragged && c.threads < kLeastRaggedThreads)) {
    throw ResourceError(name + ": the config does not cover rows of " + std::to_string(vectors) +
                        " vectors, or has under 16 threads for ragged ones");
  }
  if (c.bulk && (c.steps != 1 || c.threads < 128 || form.alignment == RowAlignment::none))
    throw ResourceError(name +
                        ": a bulk copy needs one step, 128 threads or more, and an output aligned like the input");
  Call call{.id = name, .record = [=] { return record(form, target); }};
  for (const int part : {int{form.type.code}, int{form.weight_type.code}, static_cast<int>(form.alignment),
                         int{form.aligned_weights}, c.threads, c.cluster, c.steps, c.vectors, int{c.bulk}}) {
    call.id += " " + std::to_string(part);
  }
  return call;
}

}  // namespace

Call softmax_call(const Target& target, const Tensor& x, const Tensor& y, const RowOptions& options) {
  Call call = make_call("softmax", record_softmax, {}, target, x, y, options);
  call.arguments = {x, y};
  return call;
}

Call rmsnorm_call(const Target& target, const Tensor& x, const Tensor& w, const Tensor& y, double eps,
                  const RowOptions& options) {
  check_float("rmsnorm: w", w);
  if (!(eps >= 0)) throw Error("rmsnorm: eps is " + std::to_string(eps) + ", but must be 0 or more");
  Call call = make_call("rmsnorm", record_rmsnorm, {.weight_type = w.type, .aligned_weights = has_aligned_rows(w, 0)},
                        target, x, y, options);
  call.arguments = {x, w, y, eps};
  return call;
}

Call cross_entropy_call(const Target& target, const Tensor& logits, const Tensor& labels, const Tensor& loss,
                        const RowOptions& options) {
  Call call = make_call("cross_entropy", record_cross_entropy, {}, target, logits, logits, options);
  call.arguments = {logits, labels, loss};
  return call;
}

void softmax(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& y,
             const RowOptions& options) {
  run(device, launch, {softmax_call(device.target(), x, y, options)});
}

void rmsnorm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
             double eps, const RowOptions& options) {
  run(device, launch, {rmsnorm_call(device.target(), x, w, y, eps, options)});
}

void cross_entropy(const Device& device, const LaunchOptions& launch, const Tensor& logits, const Tensor& labels,
                   const Tensor& loss, const RowOptions& options) {
  run(device, launch, {cross_entropy_call(device.target(), logits, labels, loss, options)});
}

}  // namespace heddle
