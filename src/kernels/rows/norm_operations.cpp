// The definitions of rmsnorm, layer_norm and their gradients, and their C++ calls.

#include <array>

#include "src/kernels/rows/declaration.h"
#include "src/kernels/rows/norm_backward.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

std::string name_of(bool centers) { return centers ? "layer_norm" : "rmsnorm"; }

NormScales declare_scales(OperationSignature& op) {
  const std::string name =
      op.text_key("scales", "none",
                  {.help = "row or block: y is e4m3, with a scale for each row or each 128 columns",
                   .choices = {"none", "row", "block"}});
  return name == "none" ? NormScales::none : (name == "row" ? NormScales::row : NormScales::block);
}

ScalarExpr declare_eps(OperationSignature& op, bool centers) {
  return op.scalar("eps", f32,
                   {.fallback = centers ? "1e-5" : "1e-6",
                    .help = centers ? "added to the variance" : "added to the mean square",
                    .least = 0});
}

/// As the kernel takes it: [rows, scales of a row].
std::optional<TensorExpr> declare_y_scale(OperationSignature& op, const RowDeclaration& row, NormScales scales) {
  if (scales == NormScales::block) return op.output("y_scale", f32, {row.rows, ceil_div(row.cols, kNormScaleBlock)});
  if (scales == NormScales::row) {
    const TensorExpr column = op.output("y_scale", f32, {row.rows});
    return column.view({row.rows, 1}, {column.stride(0), 1});
  }
  op.omit("y_scale", Access::out);
  return std::nullopt;
}

template <bool Centers>
void define_norm(OperationSignature& op) {
  RowDeclaration row(op, name_of(Centers), "x");
  row.declare_config();
  NormForm form{.centers = Centers, .weight_type = row.declare_weight_type()};
  if (Centers) form.bias = declare_type_of(op, "bias", "the type of bias[cols]");
  const std::optional<DType> residual_type = declare_type_of(op, "residual", "that of x, to add residual[rows, cols]");
  form.scales = declare_scales(op);
  row.form.inputs = residual_type ? 2 : 1;
  row.form.group = form.scales == NormScales::block ? kNormScaleBlock : 1;
  row.form.is_heavy = Centers || residual_type || form.scales != NormScales::none;

  const TensorExpr w = op.input("w", form.weight_type, {row.cols});
  const auto bias = Centers ? optional_input(op, "bias", form.bias, {row.cols}, "it needs {} floats") : std::nullopt;
  const auto residual = optional_input(op, "residual", residual_type, {row.rows, row.cols}, "it has the shape of x");
  const std::vector<std::string> inputs =
      residual ? std::vector<std::string>{"x", "residual"} : std::vector<std::string>{"x"};
  const TensorExpr y =
      form.scales == NormScales::none ? row.output("y", inputs) : op.output("y", e4m3, {row.rows, row.cols});
  if (!residual) op.omit("sum", Access::out);
  const std::optional<TensorExpr> sum = residual ? std::optional(row.output("sum", inputs)) : std::nullopt;
  const std::optional<TensorExpr> y_scale = declare_y_scale(op, row, form.scales);
  const ScalarExpr eps = declare_eps(op, Centers);

  op.on_call([&] {
    require_type(name_of(Centers), "the type of w", w.type(), {bf16, f16, f32});
    if (bias) require_type(name_of(Centers), "the type of bias", bias->type(), {bf16, f16, f32});
    if (residual) require_type(name_of(Centers), "the type of residual", residual->type(), {row.form.type});
    form.aligned_weights = op.value(has_aligned_rows(w, 0) && has_aligned_rows(bias.value_or(w), 0)) != 0;
    row.align_with({y, residual.value_or(y), sum.value_or(y)});
    row.configure(true);
    form.row = row.form;
    std::vector<LaunchOperand> arguments = those_present({row.x, w, bias, residual, y, sum, y_scale});
    arguments.emplace_back(eps);
    op.launch({record_norm, form}, arguments);
  });
}

template <bool Centers>
void define_norm_backward(OperationSignature& op) {
  const std::string name = name_of(Centers) + "_backward";
  RowDeclaration row(op, name, "x");
  row.declare_config("backward_config");
  const DType weight_type = row.declare_weight_type();
  const auto bias_type = Centers ? optional_type_key(op, "bias", {.help = "the type of dbias[cols]"}) : std::nullopt;
  const std::optional<DType> dsum_type = declare_type_of(op, "dsum", "that of x, if the norm added a residual");
  if (op.text_key("scales", "none", {.help = "those of the norm: only none has a gradient"}) != "none")
    throw Error(name + " has no form for an FP8 output; quantize after the norm instead");

  const TensorExpr w = op.input("w", weight_type, {row.cols});
  const TensorExpr dy = op.input("dy", row.form.type, {row.rows, row.cols});
  const auto dsum = optional_input(op, "dsum", dsum_type, {row.rows, row.cols}, "it has the shape of x");
  const TensorExpr dx =
      row.output("dx", dsum ? std::vector<std::string>{"dy", "dsum"} : std::vector<std::string>{"dy"});
  std::vector<TensorExpr> sums{op.output("dw", weight_type, {row.cols})};
  if (bias_type) sums.push_back(op.output("dbias", *bias_type, {row.cols}));
  if (Centers && !bias_type) op.omit("dbias", Access::out);
  const ScalarExpr eps = declare_eps(op, Centers);

  op.on_call([&] {
    for (const TensorExpr& sum : sums)
      require_type(name, "the type of w and of the bias", sum.type(), {bf16, f16, f32});
    if (dsum) require_type(name, "the type of dsum", dsum->type(), {row.form.type});
    launch_norm_backward(op, row, Centers, {w, dy, dsum, dx, sums, eps});
  });
}

const Export kRmsnorm("rmsnorm", define_norm<false>, norm_options(false));
const Export kLayerNorm("layer_norm", define_norm<true>, norm_options(true));
const Export kRmsnormBackward("rmsnorm_backward", define_norm_backward<false>, norm_backward_options(false));
const Export kLayerNormBackward("layer_norm_backward", define_norm_backward<true>, norm_backward_options(true));

const Operation& rmsnorm_operation() {
  static const Operation& operation = operation_named("rmsnorm");
  return operation;
}

void run_norm(const Operation& operation, const Device& device, const LaunchOptions& launch, const Tensor& x,
              const Tensor& w, const Tensor& y, const NormOptions& options) {
  if (options.residual.has_value() != options.sum.has_value())
    throw Error(operation.name + ": residual and sum go together; sum may be the residual itself");
  if ((y.type == e4m3) != options.y_scale.has_value())
    throw Error(operation.name + ": y is " + to_string(y.type) +
                ", but y_scale goes with a y of e4m3, and only with that");
  Tensors tensors{{"x", x}, {"w", w}, {"y", y}};
  add_present(
      tensors,
      {{"bias", options.bias}, {"residual", options.residual}, {"sum", options.sum}, {"y_scale", options.y_scale}});
  Keys keys = config_keys(options.config);
  if (options.eps) keys.values["eps"] = exact_text(*options.eps);
  if (options.y_scale) keys.values["scales"] = options.y_scale->rank == y.rank ? "block" : "row";
  run(operation, device, launch, tensors, keys);
}

void run_norm_backward(const Operation& operation, const Device& device, const LaunchOptions& launch, const Tensor& x,
                       const Tensor& w, const Tensor& dy, const NormGradients& gradients,
                       const NormBackwardOptions& options) {
  Tensors tensors{{"x", x}, {"w", w}, {"dy", dy}, {"dx", gradients.dx}, {"dw", gradients.dw}};
  add_present(tensors, {{"dsum", options.dsum}, {"dbias", gradients.dbias}});
  Keys keys;
  if (options.eps) keys.values["eps"] = exact_text(*options.eps);
  if (gradients.dbias) keys.values["bias"] = to_string(gradients.dbias->type);
  run(operation, device, launch, tensors, keys);
}

}  // namespace

Call rmsnorm_call(const Target& target, const Tensor& x, const Tensor& w, const Tensor& y, double eps,
                  const RowOptions& options) {
  return Dispatcher(rmsnorm_operation(), target, config_keys(options.config), {{"x", x}, {"w", w}})
      .calls(std::array<Argument, 4>{x, w, y, eps})
      .at(0);
}

void rmsnorm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
             double eps, const RowOptions& options) {
  Dispatcher(rmsnorm_operation(), device.target(), config_keys(options.config), {{"x", x}, {"w", w}})
      .launch(device, launch, std::array<Argument, 4>{x, w, y, eps});
}

void rmsnorm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
             const NormOptions& options) {
  run_norm(rmsnorm_operation(), device, launch, x, w, y, options);
}

void layer_norm(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w, const Tensor& y,
                const NormOptions& options) {
  static const Operation& operation = operation_named("layer_norm");
  run_norm(operation, device, launch, x, w, y, options);
}

void rmsnorm_backward(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w,
                      const Tensor& dy, const NormGradients& gradients, const NormBackwardOptions& options) {
  static const Operation& operation = operation_named("rmsnorm_backward");
  run_norm_backward(operation, device, launch, x, w, dy, gradients, options);
}

void layer_norm_backward(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& w,
                         const Tensor& dy, const NormGradients& gradients, const NormBackwardOptions& options) {
  static const Operation& operation = operation_named("layer_norm_backward");
  run_norm_backward(operation, device, launch, x, w, dy, gradients, options);
}

}  // namespace heddle
