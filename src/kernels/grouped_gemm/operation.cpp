// The definition of grouped_gemm, whose kernel is the GEMM's over another scheduler.

#include <algorithm>
#include <cmath>
#include <random>

#include "heddle/kernels/grouped_gemm.h"
#include "src/kernels/gemm/aligned_copy.h"
#include "src/kernels/gemm/keys.h"
#include "src/kernels/gemm/launch.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

void define_grouped_gemm(OperationSignature& op) {
  const SizeExpr groups = op.dim("groups", {"4", "groups of rows"});
  const SizeExpr m = op.dim("m", {"300", "rows of all groups together"});
  const SizeExpr n = op.dim("n", {"264", "rows of each b"});
  const SizeExpr k = op.dim("k", {"136", "columns of a and b"});
  const std::optional<SizeExpr> tokens =
      op.optional_dim("tokens", {.help = "rows of a, if rows[m] gathers from them"}, has_input("rows"));
  GemmForm form{.grouped = true};
  form.input = op.type_key("dtype", bf16, {.help = "of a and b: bf16, f16, or e4m3 with block scales", .type_of = "a"});
  require_type("grouped_gemm", "the type of a and b", form.input, {bf16, f16, e4m3});
  form.promotes = form.input == e4m3;
  form.scaling = form.promotes ? Scaling::per_block : Scaling::none;
  form.output =
      declare_output_type(op, form.promotes ? bf16 : form.input, "bf16, f16 or f32; auto is dtype, or bf16 for e4m3");
  form.activation = declare_activation(op);
  const GemmRequest request{.config = declare_config(op)};
  check_form("grouped_gemm", form, op.target(), request.config.has_value());

  const SizeExpr rows_of_a = tokens.value_or(m);
  const TensorExpr a = batched(op.input("a", form.input, {rows_of_a, k}), 1);
  const TensorExpr b =
      op.input("b", form.input, {groups, n, k}, {.hint = "a and b must both be of one type, with the same k"});
  const TensorExpr sizes = op.input("sizes", i32, {groups}, {.hint = "it needs {} of i32, one for each matrix of b"});
  std::vector<TensorExpr> scales;
  if (form.promotes) {
    const SizeExpr steps = ceil_div(k, kScaleBlock);
    scales = {batched(op.input("a_scale", f32, {rows_of_a, steps}), 1),
              op.input("b_scale", f32, {groups, ceil_div(n, kScaleBlock), steps})};
  } else {
    op.omit("a_scale");
    op.omit("b_scale");
  }
  const std::optional<TensorExpr> rows =
      optional_input(op, "rows", tokens ? std::optional(i32) : std::nullopt, {m}, "");
  const TensorExpr c = batched(op.output("c", form.output, {m, form.gated() ? n / 2 : n}), 1);

  op.on_call([&] {
    if (form.gated())
      op.require(n % 2 == 0, "with SwiGLU, n counts the rows of both halves of b, so it must be even, not {}", n);
    GemmOperands operands{.a = a, .b = b, .c = c, .scales = scales, .sizes = sizes};
    // Hopper's TMA cannot gather, and one pass over the rows costs less than loading them by threads for each tile.
    if (rows) operands.a = aligned_copy(op, a, {rows});
    if (rows && form.promotes) operands.scales[0] = aligned_copy(op, scales[0], {rows});
    launch_gemm(op, form, operands, request);
  });
}

/// Cuts the m rows at random places, and draws the rows to gather.
void draw_groups(const Keys& keys, HostTensors& inputs) {
  HostTensor& sizes = inputs.at("sizes");
  const int64_t m = keys.count("m");
  std::mt19937_64 random(m);
  std::vector<int64_t> cuts{0, m};
  while (std::ssize(cuts) <= sizes.size()) cuts.push_back(static_cast<int64_t>(random() % (m + 1)));
  std::ranges::sort(cuts);
  for (int64_t group = 0; group < sizes.size(); ++group)
    sizes.set(group, static_cast<double>(cuts[group + 1] - cuts[group]));
  for (int64_t row = 0; inputs.contains("rows") && row < m; ++row)
    inputs.at("rows").set(row, static_cast<double>(random() % std::max<int64_t>(keys.count("tokens"), 1)));
}

double product(const HostTensors& inputs, int64_t row, int64_t group, int64_t column) {
  const HostTensor& a = inputs.at("a");
  const HostTensor& b = inputs.at("b");
  const int64_t n = b.shape[1], k = b.shape[2], steps = divide_up(k, kScaleBlock);
  if (inputs.contains("rows")) row = static_cast<int64_t>(inputs.at("rows")[row]);
  double sum = 0;
  for (int64_t step = 0; step < steps && row >= 0 && row < a.shape[0]; ++step) {
    double part = 0;
    for (int64_t at = step * kScaleBlock; at < std::min(k, (step + 1) * kScaleBlock); ++at)
      part += a[row * k + at] * b[(group * n + column) * k + at];
    if (inputs.contains("a_scale"))
      part *= inputs.at("a_scale")[row * steps + step] *
              inputs.at("b_scale")[(group * divide_up(n, kScaleBlock) + column / kScaleBlock) * steps + step];
    sum += part;
  }
  return sum;
}

Reference reference(const Keys& keys, const HostTensors& inputs) {
  const std::string activation = keys.text("activation");
  const int64_t n = keys.count("n") / (activation == "swiglu" ? 2 : 1);
  return [&inputs, &sizes = inputs.at("sizes"), activation, n](const std::string&, int64_t index) -> double {
    for (int64_t group = 0, end = 0; group < sizes.size(); ++group) {
      end += std::max<int64_t>(static_cast<int64_t>(sizes[group]), 0);
      if (index / n >= end) continue;
      const auto at = [&](int64_t column) { return product(inputs, index / n, group, column); };
      return activate(activation, at(index % n)) * (activation == "swiglu" ? at(n + index % n) : 1);
    }
    return NAN;  // A row of no group keeps its poison.
  };
}

const Export kGroupedGemm("grouped_gemm", define_grouped_gemm,
                          {.summary = "c[m, n] = a[m, k] * b[g, n, k]^T, for the sizes[g] rows of each group in turn",
                           .reference = reference,
                           .shape_inputs = draw_groups,
                           .tolerance = gemm_tolerance,
                           .flops =
                               [](const Keys& keys) { return 2 * keys.real("m") * keys.real("n") * keys.real("k"); },
                           .bench_cases = {"groups=8 m=16384 n=2048 k=4096"},
                           .autocast = Autocast::lower_precision});

}  // namespace

void grouped_gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b,
                  const Tensor& sizes, const Tensor& c, const GroupedGemmOptions& options) {
  static const Operation& operation = operation_named("grouped_gemm");
  Tensors tensors{{"a", a}, {"b", b}, {"sizes", sizes}, {"c", c}};
  if (options.rows) tensors["rows"] = *options.rows;
  if (options.a_scale) tensors["a_scale"] = *options.a_scale;
  if (options.b_scale) tensors["b_scale"] = *options.b_scale;
  Keys keys{{{"activation", name_of(options.activation)}}};
  if (options.config) keys.values["config"] = to_string(*options.config);
  run(operation, device, launch, tensors, keys);
}

}  // namespace heddle
