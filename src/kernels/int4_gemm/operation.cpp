// The definitions of int4_gemm and int4_repack, and their C++ calls.

#include "heddle/kernels/int4_gemm.h"
#include "src/kernels/gemm/aligned_copy.h"
#include "src/kernels/gemm/launch.h"
#include "src/kernels/int4_gemm/form.h"
#include "src/kernels/int4_gemm/repack.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

bool has_type(const Tensors& inputs, const char* name, DType type) {
  return inputs.contains(name) && inputs.at(name).type == type;
}

/// The keys that say what the weights are.
void declare_format(OperationSignature& op, Int4Form& form) {
  const auto format = [](const Tensors& inputs) { return has_type(inputs, "scales", u8) ? "mxfp4" : "int4"; };
  const auto has_zeros = [](const Tensors& inputs) { return inputs.contains("zeros") ? "1" : "0"; };
  form.is_mx =
      op.text_key("format", "int4",
                  {.help = "int4, or mxfp4, whose scales are u8", .infer = format, .choices = {"int4", "mxfp4"}}) ==
      "mxfp4";
  form.has_zeros =
      op.flag_key("zeros", false, {.help = "1: the weights are unsigned, with zero points", .infer = has_zeros});
  if (form.is_mx && form.has_zeros) throw Error("MXFP4 weights, whose scales are u8, have no zero points");
}

std::vector<SizeExpr> repacked_extents(const Int4Form& form, const SizeExpr& n, const SizeExpr& groups) {
  return {ceil_div(n, 16), form.is_mx ? ceil_div(groups, 2) : groups, form.is_mx ? 32 : 16};
}

TensorExpr as_words(OperationSignature& op, const TensorExpr& repacked) {
  const int per_word = 4 / repacked.type().bytes();
  op.require(has_aligned_rows(repacked, 2) && (repacked.stride(1) == 8 * per_word || repacked.stride(1) == 0),
             "repacked scales and zeros must lie in memory as int4_repack left them");
  return repacked.view(u32, {repacked.size(0), repacked.size(1), 8}, {repacked.stride(0) / per_word, 8, 1});
}

void define_int4_gemm(OperationSignature& op) {
  Int4Form form;
  form.type = op.type_key("dtype", bf16, {.help = "of a and c: bf16 or f16", .type_of = "a"});
  require_type("int4_gemm", "the type of a", form.type, {bf16, f16});
  declare_format(op, form);
  const auto is_repacked = [](const Tensors& inputs) { return has_type(inputs, "w", i32) ? "1" : "0"; };
  form.is_repacked = op.flag_key("repacked", false, {.help = "1: the weights are int4_repack's", .infer = is_repacked});
  const int64_t group =
      op.count_key("group", form.is_mx ? kMxGroup : 128, {.help = "the weights that share a scale: 32, 64 or 128"});
  if (group != kMxGroup && (form.is_mx || (group != 64 && group != 128)))
    throw Error("int4_gemm: a group has 32, 64 or 128 weights, and with MXFP4 32, not " + std::to_string(group));
  if (form.is_mx && form.type != bf16)
    throw Error("int4_gemm: MXFP4 needs a of bf16, since f16 lacks the range of its scales");
  form.group = static_cast<int>(group);
  const std::string config = op.text_key("config", "auto", {.help = "such as 128x16,depth=256,stages=4"});
  const SizeExpr m = op.dim("m", {.fallback = "20", .help = "rows of a", .leading = true});
  const SizeExpr n = op.dim("n", {"200", "rows of w"});
  const SizeExpr k =
      op.dim("k", {.fallback = "640", .help = "the depth: a multiple of the group", .multiple_of = group});

  const TensorExpr a = op.input("a", form.type, {m, k});
  // safetensors and PyTorch have no 4-bit integers, so the weights come as bytes, or repacked as words.
  const int per_element = form.is_repacked ? 8 : 2;
  const TensorExpr w = op.input("w", form.is_repacked ? i32 : u8, {n, k / per_element});
  const std::vector<SizeExpr> extents =
      form.is_repacked ? repacked_extents(form, n, k / group) : std::vector{n, k / group};
  const std::string hint =
      "there is one for each group of " + std::to_string(group) + " weights, unless the key `group` says otherwise";
  const TensorExpr scales = op.input("scales", form.is_mx ? u8 : form.type, extents, {.hint = hint});
  const auto zeros = optional_input(
      op, "zeros", form.has_zeros ? std::optional(form.is_repacked ? form.type : u8) : std::nullopt, extents, hint);
  const TensorExpr c = op.output("c", form.type, {m, n});

  op.on_call([&] {
    op.require(has_aligned_rows(w, 1), "the rows of w must be contiguous, and start on multiples of 16 bytes");
    const TensorExpr aligned = op.value(has_aligned_rows(a, 1)) ? batched(a, 1) : aligned_copy(op, batched(a, 1));
    form.has_aligned_output = op.value(has_aligned_rows(c, 1) && n % 8 == 0);
    form.config = config == "auto" ? choose_int4_config(op, form, m, n, k) : parse_int4_config(config);
    if (const char* problem = form.problem(op.target()))
      throw ResourceError("int4_gemm cannot use the config " + config + ": " + problem);
    std::vector<LaunchOperand> arguments{aligned.view({m, k}, {aligned.stride(1), 1}),
                                         w.view(form.weight_type(), {n, k}, {per_element * w.stride(0), 1})};
    for (const std::optional<TensorExpr>& factors : {std::optional(scales), zeros}) {
      if (factors) arguments.emplace_back(form.is_repacked ? as_words(op, *factors) : *factors);
    }
    arguments.emplace_back(c);
    op.launch({record_int4_gemm, form}, arguments);
  });
}

void define_int4_repack(OperationSignature& op) {
  Int4Form form;
  declare_format(op, form);
  const DType scale_type = op.type_key("dtype", form.is_mx ? u8 : bf16,
                                       {.help = "of the scales: bf16 or f16, or for MXFP4 u8", .type_of = "scales"});
  require_type("int4_repack", "the type of the scales", scale_type,
               form.is_mx ? std::vector{u8} : std::vector{bf16, f16});
  const SizeExpr n = op.dim("n", {"200", "rows of w"});
  const SizeExpr bytes = op.dim("bytes", {.fallback = "320", .help = "of each row: k / 2", .multiple_of = 16});
  const SizeExpr groups = op.dim("groups", {"5", "scales of each row"});
  const TensorExpr w = op.input("w", u8, {n, bytes});
  const TensorExpr scales = op.input("scales", scale_type, {n, groups});
  const auto zeros = optional_input(op, "zeros", form.has_zeros ? std::optional(u8) : std::nullopt, {n, groups}, "");
  const TensorExpr repacked_w = op.output("repacked_w", i32, {n, bytes / 4});
  const std::vector<SizeExpr> extents = repacked_extents(form, n, groups);
  const TensorExpr repacked_scales = op.output("repacked_scales", scale_type, extents);
  if (!zeros) op.omit("repacked_zeros", Access::out);
  if (zeros)
    op.launch({record_repack_factors, u8, scale_type}, *zeros, op.output("repacked_zeros", scale_type, extents));
  op.launch({record_repack_factors, scale_type, scale_type}, scales, repacked_scales);
  op.launch({record_repack_weights, !form.is_mx && !form.has_zeros, form.is_mx}, w, repacked_w);
}

const Export kInt4Gemm("int4_gemm", define_int4_gemm, int4_gemm_options());
const Export kInt4Repack("int4_repack", define_int4_repack, int4_repack_options());

Tensors tensors_of(const Int4Weights& weights) {
  Tensors tensors{{"w", weights.w}, {"scales", weights.scales}};
  if (weights.zeros) tensors["zeros"] = *weights.zeros;
  return tensors;
}

}  // namespace

RepackedInt4Weights int4_repack(const Device& device, const LaunchOptions& launch, const Int4Weights& weights) {
  static const Operation& operation = operation_named("int4_repack");
  Tensors tensors = tensors_of(weights);
  std::vector<Buffer> memory;
  for (const TensorSpec& spec : Dispatcher(operation, device.target(), {}, tensors).tensors(tensors)) {
    if (spec.access == Access::out) tensors[spec.name] = memory.emplace_back(device.allocate(spec.type, spec.shape));
  }
  run(operation, device, launch, tensors);
  return {{memory[0], memory[1], weights.zeros ? std::optional<Tensor>(memory[2]) : std::nullopt, weights.group},
          memory};
}

void int4_gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Int4Weights& weights,
               const Tensor& c, const Int4GemmOptions& options) {
  static const Operation& operation = operation_named("int4_gemm");
  Tensors tensors = tensors_of(weights);
  tensors.insert({{"a", a}, {"c", c}});
  Keys keys;
  if (weights.scales.type != u8) keys.values["group"] = std::to_string(weights.group);
  if (options.config) keys.values["config"] = *options.config;
  run(operation, device, launch, tensors, keys);
}

}  // namespace heddle
