// gemm in the registry of operations.

#include "heddle/kernels/gemm.h"
#include "src/kernels/registry.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

Activation activation_of(const Keys& keys) {
  const std::string& name = keys.text("activation");
  if (name != "none" && name != "gelu" && name != "swiglu")
    throw Error("activation=" + name + " is not none, gelu or swiglu");
  return name == "none" ? Activation::none : (name == "gelu" ? Activation::gelu : Activation::swiglu);
}

Keys infer(const Tensors& inputs) {
  const auto rank = [&](const char* name) { return inputs.contains(name) ? inputs.at(name).rank : 0; };
  const auto dims = [&](const char* name, const char* rows) {
    return rank(name) == 3 ? std::vector<std::string>{"batch", rows, "k"} : std::vector<std::string>{rows, "k"};
  };
  Keys keys = keys_from_shapes({{"a", dims("a", "m")}, {"b", dims("b", "n")}})(inputs);
  keys.values.emplace("batch", "none");
  if (rank("a") == 3) keys.values["share_b"] = rank("b") == 2 ? "1" : "0";
  keys.values["bias"] = inputs.contains("bias") ? to_string(inputs.at("bias").type) : "none";
  keys.values["scales"] = "none";
  for (const char* name : {"a_scale", "b_scale"}) {
    if (inputs.contains(name) && keys.values["scales"] != "block")
      keys.values["scales"] = rank(name) < 2 ? "tensor" : "block";
  }
  if (keys.values["scales"] == "tensor") keys.values["scale_rank"] = std::to_string(rank("a_scale"));
  return keys;
}

TensorSpecs tensors(const Keys& keys) {
  const int64_t m = keys.count("m");
  const int64_t n = keys.count("n");
  const int64_t k = keys.count("k");
  const DType type = keys.type("dtype");
  const DType natural = type == e4m3 ? bf16 : type;
  const bool gated = activation_of(keys) == Activation::swiglu;
  if (gated && n % 2 != 0)
    throw Error("with SwiGLU, n counts the rows of both halves of b, so it must be even, not " + std::to_string(n));
  const auto shape = [&](int64_t rows, int64_t columns, bool is_shared = false) {
    return keys.text("batch") == "none" || is_shared ? Shape{rows, columns} : Shape{keys.count("batch"), rows, columns};
  };
  TensorSpecs specs{{"a", Access::in, type, shape(m, k)}, {"b", Access::in, type, shape(n, k, keys.flag("share_b"))}};
  if (keys.text("bias") != "none") specs.push_back({"bias", Access::in, keys.type("bias"), {n}});
  if (const std::string& scales = keys.text("scales"); scales == "block") {
    specs.push_back({"a_scale", Access::in, f32, shape(m, divide_up(k, 128))});
    specs.push_back({"b_scale", Access::in, f32, shape(divide_up(n, 128), divide_up(k, 128), keys.flag("share_b"))});
  } else if (scales == "tensor") {
    for (const char* name : {"a_scale", "b_scale"})
      specs.push_back({name, Access::in, f32, Shape(keys.flag("scale_rank") ? 1 : 0, 1)});
  } else if (scales != "none") {
    throw Error("scales=" + scales + " is not none, tensor or block");
  }
  specs.push_back({"c", Access::out, keys.text("out_dtype") == "auto" ? natural : keys.type("out_dtype"),
                   shape(m, gated ? n / 2 : n)});
  return specs;
}

std::vector<Call> calls(const Keys& keys, const Tensors& given, const Target& target) {
  const auto optional = [&](const char* name) {
    return given.contains(name) ? std::optional(given.at(name)) : std::nullopt;
  };
  GemmOptions options{.bias = optional("bias"),
                      .activation = activation_of(keys),
                      .a_scale = optional("a_scale"),
                      .b_scale = optional("b_scale"),
                      .fast_accumulation = keys.flag("fast_accumulation")};
  if (keys.text("config") != "auto") options.config = parse_gemm_config(keys.text("config"));
  return {gemm_call(target, given.at("a"), given.at("b"), given.at("c"), options)};
}

Operation describe_gemm() {
  return {.name = "gemm",
          .summary = "c[m, n] = a[m, k] * b[n, k]^T",
          .keys = {{"m", "256", "rows of a"},
                   {"n", "256", "rows of b"},
                   {"k", "256", "columns of both"},
                   {"dtype", "bf16", "of a and b: bf16, f16 or e4m3"},
                   {"out_dtype", "auto", "bf16, f16 or f32; auto is dtype, or bf16 for e4m3"},
                   {"batch", "none", "a leading dimension of a, b and c"},
                   {"share_b", "0", "1: b has no batch"},
                   {"bias", "none", "the type of bias[n]"},
                   {"activation", "none", "gelu, or swiglu, which halves c's columns"},
                   {"scales", "none", "for e4m3: tensor or block"},
                   {"scale_rank", "0", "of per-tensor scales: 0 or 1"},
                   {"fast_accumulation", "0", "1: e4m3 sums stay in the tensor cores"},
                   {"config", "auto", "such as 128x256,cluster=2x1"}},
          .inputs = {"a", "b", "bias", "a_scale", "b_scale"},
          .infer = infer,
          .tensors = tensors,
          .calls = calls};
}

const OperationRegistration kGemm(describe_gemm);

}  // namespace
}  // namespace heddle
