// The definitions of gemm and of its gradient.

#include "src/kernels/gemm/keys.h"
#include "src/kernels/gemm/launch.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

int rank_of(const Tensors& inputs, const char* name) { return inputs.contains(name) ? inputs.at(name).rank : -1; }

struct GemmDims {
  std::optional<SizeExpr> batch;
  SizeExpr m, n, k;

  /// `is_shared` leaves the batch out.
  std::vector<SizeExpr> of(const SizeExpr& rows, const SizeExpr& columns, bool is_shared = false) const {
    return batch && !is_shared ? std::vector{*batch, rows, columns} : std::vector{rows, columns};
  }
};

/// There is a batch if the input `batched_by` has more than two dimensions. If not, m stands for any leading ones.
GemmDims declare_dims(OperationSignature& op, const char* batched_by) {
  const std::optional<SizeExpr> batch =
      op.optional_dim("batch", {.help = "leading dimensions of a, b and c", .leading = true},
                      [=](const Tensors& inputs) { return rank_of(inputs, batched_by) > 2; });
  return {batch, op.dim("m", {.help = "rows of a", .leading = !batch}), op.dim("n", {.help = "rows of b"}),
          op.dim("k", {.help = "columns of both"})};
}

Scaling declare_scaling(OperationSignature& op) {
  const auto implied = [](const Tensors& inputs) {
    const int rank = std::max(rank_of(inputs, "a_scale"), rank_of(inputs, "b_scale"));
    return rank < 0 ? "none" : (rank < 2 ? "tensor" : "block");
  };
  const std::string name = op.text_key("scales", "none",
                                       {.help = "for operands of 8 bits: tensor, or for fp8, block",
                                        .infer = implied,
                                        .choices = {"none", "tensor", "block"}});
  return name == "none" ? Scaling::none : (name == "tensor" ? Scaling::per_tensor : Scaling::per_block);
}

/// The keys of a's and b's types.
void declare_operand_types(OperationSignature& op, GemmForm& form) {
  const auto is_fp8 = [](DType type) { return type == e4m3 || type == e5m2; };
  const auto mixed = [=](const Tensors& inputs) {
    const bool both =
        inputs.contains("a") && inputs.contains("b") && is_fp8(inputs.at("a").type) && is_fp8(inputs.at("b").type);
    return both && inputs.at("a").type != inputs.at("b").type ? to_string(inputs.at("b").type) : "";
  };
  form.input =
      op.type_key("dtype", bf16, {.help = "of a and b: bf16, f16, e4m3, e5m2, i8, or with tf32, f32", .type_of = "a"});
  const std::string b_type =
      op.text_key("b_dtype", "auto", {.help = "of b, where it is the other fp8 type", .infer = mixed});
  const DType of_b = b_type == "auto" ? form.input : parse_dtype(b_type);
  const bool allows_tf32 = op.flag_key("tf32", false, {.help = "1: allows f32 operands, which are rounded to tf32"});
  if (form.input == f32 && !allows_tf32)
    throw Error(
        "gemm: the type of a and b is f32, but must be bf16, f16 or e4m3, or e5m2 or i8; or set tf32, which rounds "
        "them to 11 bits");
  require_type("gemm", "the type of a and b", form.input, {bf16, f16, e4m3, e5m2, i8, f32});
  if (of_b == form.input) return;
  if (!is_fp8(of_b) || !is_fp8(form.input))
    throw Error("gemm: b_dtype may differ from dtype only if both are e4m3 or e5m2");
  form.other_input = of_b;
}

DType usual_output(const GemmForm& form) {
  if (form.residual == bf16 || form.residual == f16 || form.residual == f32) return *form.residual;
  if (form.input.bits() > 8) return form.input;
  return form.input == i8 && form.scaling == Scaling::none && !form.row_scale && !form.column_scale ? i32 : bf16;
}

std::vector<TensorExpr> declare_scales(OperationSignature& op, Scaling scaling, const GemmDims& dims, bool shares_b,
                                       bool are_vectors) {
  if (scaling == Scaling::none) {
    op.omit("a_scale");
    op.omit("b_scale");
    return {};
  }
  const ArgumentOptions options{
      .hint = "each scale has one element, or they are [m, ceil(k / 128)] and [ceil(n / 128), ceil(k / 128)]"};
  if (scaling == Scaling::per_tensor) {
    const std::vector<SizeExpr> one(are_vectors ? 1 : 0, 1);
    return {op.input("a_scale", f32, one, options).view({}, {}), op.input("b_scale", f32, one, options).view({}, {})};
  }
  const SizeExpr blocks = ceil_div(dims.k, kScaleBlock);
  const SizeExpr batch = dims.batch.value_or(1);
  return {batched(op.input("a_scale", f32, dims.of(dims.m, blocks), options), batch),
          batched(op.input("b_scale", f32, dims.of(ceil_div(dims.n, kScaleBlock), blocks, shares_b), options), batch)};
}

/// c may be any of them.
std::vector<TensorExpr> declare_epilogue_inputs(OperationSignature& op, const EpilogueSignature& epilogue,
                                                ArgumentOptions& of_c) {
  std::vector<TensorExpr> inputs;
  for (const auto& [type, rank] : epilogue) {
    const std::string name = of_c.in_place_of.emplace_back("input" + std::to_string(inputs.size()));
    std::vector<SizeExpr> extents;
    extents.reserve(rank);
    for (int dim = 0; dim < rank; ++dim) extents.push_back(op.dim(name + "_" + std::to_string(dim)));
    inputs.push_back(op.input(name, type, extents));
  }
  return inputs;
}

/// Matrices that share their b are one tall matrix, if their rows allow it. As a batch, each would take whole tiles,
/// and read all of b for them.
void stack_batch(OperationSignature& op, GemmOperands& operands, bool has_block_scales) {
  std::vector<TensorExpr*> with_rows{&operands.a, &operands.c};
  if (has_block_scales) with_rows.push_back(operands.scales.data());
  if (operands.row_scale) with_rows.push_back(&*operands.row_scale);
  if (operands.residual) with_rows.push_back(&*operands.residual);
  SizeExpr stacks = 1;
  for (const TensorExpr* each : with_rows) stacks = stacks && has_even_rows(*each);
  if (!op.value(stacks)) return;
  const auto first_of = [](const TensorExpr& shared) {
    return shared.view({1, shared.size(1), shared.size(2)}, {0, shared.stride(1), shared.stride(2)});
  };
  for (TensorExpr* each : with_rows) *each = stacked(*each);
  operands.b = first_of(operands.b);
  if (has_block_scales) operands.scales[1] = first_of(operands.scales[1]);
}

Kernel record_ones(const Target& target, DType type) {
  return record("ones", target, [&](Signature& sig) {
    constexpr int kThreads = 256;
    const Value n = sig.dim("n");
    const View ones = sig.output("ones", type, {n});
    block(kThreads);
    grid(ceil_div(n, kThreads));
    ones.store({block_index() * kThreads + thread_index()}, constant(f32, 1).to(type));
  });
}

void define_gemm_backward(OperationSignature& op) {
  const GemmDims dims = declare_dims(op, "b");
  const DType type = op.type_key("dtype", bf16, {.help = "bf16 or f16", .type_of = "a"});
  const std::optional<DType> bias = optional_type_key(op, "bias", {.help = "the type of dbias[n]"});
  for (const std::string fused : {"activation", "residual", "row_scale", "column_scale"}) {
    if (op.text_key(fused, "none", {.help = "that of the product: only none has a gradient"}) != "none")
      throw Error("gemm_backward has no form for a fused " + fused + "; apply that after the product instead");
  }
  require_type("gemm_backward", "the type of a and b", type, {bf16, f16});
  check_form("gemm_backward", {.input = type, .output = bias.value_or(type)}, op.target(), false);

  const SizeExpr batch = dims.batch.value_or(1);
  const TensorExpr a = batched(op.input("a", type, dims.of(dims.m, dims.k)), batch);
  const TensorExpr b = batched(op.input("b", type, dims.of(dims.n, dims.k)), batch);
  const TensorExpr dc = batched(op.input("dc", type, dims.of(dims.m, dims.n)), batch);
  const TensorExpr da = batched(op.output("da", type, dims.of(dims.m, dims.k)), batch);
  const TensorExpr db = batched(op.output("db", type, dims.of(dims.n, dims.k)), batch);
  if (!bias) op.omit("dbias", Access::out);
  const std::optional<TensorExpr> dbias = bias ? std::optional(op.output("dbias", *bias, {dims.n})) : std::nullopt;

  op.on_call([&] {
    // The size that varies is these products' k.
    const GemmRequest along_m{.m_varies = false};
    launch_gemm(op, {.input = type, .output = type}, {dc, b.transposed(), da});
    launch_gemm(op, {.input = type, .output = type}, {dc.transposed(), a.transposed(), db}, along_m);
    if (!dbias) return;
    // The sums down dc's columns are its product with a row of ones.
    op.require(has_even_rows(dc), "with a bias, the matrices of dc must follow one another in memory");
    const SizeExpr rows = batch * dims.m;
    const TensorExpr ones = op.temporary(type, {rows});
    op.launch({record_ones, type}, ones);
    launch_gemm(op, {.input = type, .output = *bias},
                {ones.view({1, 1, rows}, {0, 0, 1}), stacked(dc).transposed(),
                 dbias->view({1, 1, dims.n}, {0, 0, dbias->stride(0)})},
                along_m);
  });
}

const Export kGemm("gemm", [](OperationSignature& op) { define_gemm(op, std::nullopt); }, gemm_options());
const Export kGemmBackward("gemm_backward", define_gemm_backward, gemm_backward_options());

}  // namespace

void define_gemm(OperationSignature& op, const std::optional<EpilogueSignature>& epilogue) {
  const GemmDims dims = declare_dims(op, "a");
  const auto shares = [](const Tensors& inputs) {
    return rank_of(inputs, "a") <= 2 ? "" : (rank_of(inputs, "b") == 2 ? "1" : "0");
  };
  const auto scale_rank = [](const Tensors& inputs) {
    const int rank = rank_of(inputs, "a_scale");
    return rank == 0 || rank == 1 ? std::to_string(rank) : "";
  };
  GemmForm form;
  declare_operand_types(op, form);
  const bool shares_b = op.flag_key("share_b", false, {.help = "1: b has no batch", .infer = shares});
  form.bias = declare_type_of(op, "bias", "the type of bias[n]");
  form.activation = declare_activation(op);
  form.scaling = declare_scaling(op);
  const bool scales_are_vectors =
      op.flag_key("scale_rank", false, {.help = "of per-tensor scales: 0 or 1", .infer = scale_rank});
  form.residual =
      declare_type_of(op, "residual", "the type of residual[m, n], which brings the scalars alpha and beta");
  form.row_scale = declare_type_of(op, "row_scale", "the type of row_scale[m]");
  form.column_scale = declare_type_of(op, "column_scale", "the type of column_scale[n]");
  form.output = declare_output_type(
      op, usual_output(form),
      "bf16, f16, f32 or i32; auto is the residual's, or else dtype, bf16 for 8 bits, or i32 for i8 with no scale");
  const bool is_fast = op.flag_key("fast_accumulation", false, {.help = "1: fp8 sums stay in the tensor cores"});
  form.promotes = form.input.bits() == 8 && form.input.is_float() && (!is_fast || form.scaling == Scaling::per_block);
  GemmRequest request{.config = declare_config(op)};
  request.limits.may_split = !op.flag_key("batch_invariant", false, {.help = "1: a row's bits do not depend on m"});
  request.limits.may_use_temporaries =
      op.flag_key("temporaries", true, {.help = "0: one kernel, and no temporary memory"});
  form.paces_epilogue = epilogue && !request.config;
  check_form("gemm", form, op.target(), request.config.has_value());
  if (epilogue && form.output == i32) throw Error("gemm: an epilogue works on f32, so c must be a float");

  const SizeExpr batch = dims.batch.value_or(1);
  const std::vector<SizeExpr> c_extents = dims.of(dims.m, form.gated() ? dims.n / 2 : dims.n);
  const TensorExpr a = op.input("a", form.input, dims.of(dims.m, dims.k));
  const TensorExpr b = op.input("b", form.other_input.value_or(form.input), dims.of(dims.n, dims.k, shares_b),
                                {.hint = "a and b must both be of one type, with the same k, the last dimension"});
  const char* for_columns = "it needs {} floats, one for each row of b";
  const auto bias = optional_input(op, "bias", form.bias, {dims.n}, for_columns);
  const std::vector<TensorExpr> scales = declare_scales(op, form.scaling, dims, shares_b, scales_are_vectors);
  const auto residual = optional_input(op, "residual", form.residual, c_extents, "it has the shape of c");
  const auto row_scale = optional_input(op, "row_scale", form.row_scale, {c_extents.begin(), c_extents.end() - 1},
                                        "it needs {} floats, one for each row of a");
  const auto column_scale = optional_input(op, "column_scale", form.column_scale, {dims.n}, for_columns);
  ArgumentOptions c_options{.hint = form.gated() ? "with SwiGLU, b has two rows for each column of c" : ""};
  if (residual) c_options.in_place_of.emplace_back("residual");
  const std::vector<TensorExpr> extras = declare_epilogue_inputs(op, epilogue.value_or(EpilogueSignature()), c_options);
  const TensorExpr c = op.output("c", form.output, c_extents, c_options);

  GemmOperands operands{.a = batched(a, batch),
                        .b = batched(b, batch),
                        .c = batched(c, batch),
                        .scales = scales,
                        .bias = bias,
                        .column_scale = column_scale,
                        .epilogue_inputs = extras};
  if (row_scale)
    operands.row_scale =
        row_scale->view({batch, dims.m, 1}, {dims.batch ? row_scale->stride(0) : 0, row_scale->stride(-1), 0});
  if (residual) {
    operands.residual = batched(*residual, batch);
    operands.factors = {op.scalar("alpha", f32, {.fallback = "1", .help = "multiplies the product"}),
                        op.scalar("beta", f32, {.fallback = "1", .help = "multiplies the residual"})};
  }
  op.on_call([&] {
    if (form.gated())
      op.require(dims.n % 2 == 0, "with SwiGLU, n counts the rows of both halves of b, so it must be even, not {}",
                 dims.n);
    // An epilogue is told each tile's batch and rows, which must then be the caller's.
    if (dims.batch && shares_b && !epilogue) stack_batch(op, operands, form.scaling == Scaling::per_block);
    launch_gemm(op, form, operands, request);
  });
}

}  // namespace heddle::kernels
