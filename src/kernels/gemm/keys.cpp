#include "src/kernels/gemm/keys.h"

#include <algorithm>

#include "src/kernels/gemm/launch.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

/// In the order of `Activation`.
const std::vector<std::string>& activation_names() {
  static const std::vector<std::string> kNames{"none", "gelu", "swiglu", "gelu_tanh", "silu", "relu"};
  return kNames;
}

}  // namespace

const std::string& name_of(Activation activation) { return activation_names().at(static_cast<size_t>(activation)); }

Activation declare_activation(OperationSignature& op) {
  const std::vector<std::string>& names = activation_names();
  const std::string name =
      op.text_key("activation", "none",
                  {.help = "gelu, gelu_tanh, silu, relu, or swiglu, which halves c's columns", .choices = names});
  return static_cast<Activation>(std::ranges::find(names, name) - names.begin());
}

std::optional<GemmConfig> declare_config(OperationSignature& op) {
  const std::string text = op.text_key("config", "auto", {.help = "such as 128x256,cluster=2x1"});
  return text == "auto" ? std::nullopt : std::optional(parse_gemm_config(text));
}

DType declare_output_type(OperationSignature& op, DType usual, const std::string& help) {
  const std::string text = op.text_key("out_dtype", "auto", {.help = help, .type_of = "c"});
  return text == "none" || text == "auto" ? usual : parse_dtype(text);
}

void check_form(const std::string& name, const GemmForm& form, const Target& target, bool has_config) {
  const bool is_fp8 = form.input == e4m3 || form.input == e5m2;
  if (is_fp8 && !target.has(Feature::fp8))
    throw Error(name + " has no form for " + to_string(form.input) + " on " + to_string(target.arch) +
                ", whose tensor cores have no fp8; it needs sm_89 or later");
  if (has_config && unit_for(target, form.input) == MatrixUnit::tcgen05)
    throw Error(name + " takes no config on " + to_string(target.arch) + ", where its tile is 256 x 256");
  require_type(name, "the type of c", form.output,
               form.input == i8 ? std::vector{bf16, f16, f32, i32} : std::vector{bf16, f16, f32});
  for (const auto& [what, type] : {std::pair("bias", form.bias),
                                   {"row_scale", form.row_scale},
                                   {"column_scale", form.column_scale},
                                   {"residual", form.residual}}) {
    if (type && !type->is_float())
      throw Error(name + ": the " + what + " is " + to_string(*type) + ", but must hold floats");
  }
  if (form.scaling != Scaling::none && !is_fp8 && (form.input != i8 || form.scaling == Scaling::per_block))
    throw Error(name +
                ": a_scale and b_scale go together, and only with e4m3 or e5m2 operands, or with one element each, i8");
  const bool fuses =
      form.loads_vectors() || form.residual || form.scaling != Scaling::none || form.activation != Activation::none;
  if (form.output == i32 && fuses)
    throw Error(name +
                ": an i32 c holds the exact sums, and takes no scale, bias, activation or residual; make c a float");
}

}  // namespace heddle::kernels
