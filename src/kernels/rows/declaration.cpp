#include "src/kernels/rows/declaration.h"

#include "src/kernels/support.h"

namespace heddle::kernels {

RowDeclaration::RowDeclaration(OperationSignature& op, std::string name, const std::string& input)
    : rows(op.dim("rows", {.fallback = "64", .help = "rows: any leading dimensions", .leading = true})),
      cols(op.dim("cols", {"1000", "columns"})),
      form{.type = op.type_key("dtype", bf16, {.help = "bf16, f16 or f32", .type_of = input})},
      x(op.input(input, form.type, {rows, cols})),
      op_(op),
      name_(std::move(name)) {
  op.require(form.type == bf16 || form.type == f16 || form.type == f32, "the matrix must be bf16, f16 or f32");
}

DType RowDeclaration::declare_weight_type() const {
  const std::string text = op_.text_key("w_dtype", "dtype", {.help = "the type of w", .type_of = "w"});
  return text == "dtype" ? form.type : parse_dtype(text);
}

void RowDeclaration::declare_config(const std::string& key) {
  config_ = op_.text_key(key, "auto", {.help = "such as threads=256,cluster=2,vectors=4"});
}

TensorExpr RowDeclaration::output(const std::string& name, const std::vector<std::string>& in_place_of) const {
  return op_.output(name, form.type, {rows, cols}, {.in_place_of = in_place_of});
}

void RowDeclaration::align_with(const std::vector<TensorExpr>& others) {
  const int width = form.width();
  SizeExpr are_whole = has_aligned_rows(x, 1) && cols % width == 0;
  SizeExpr lie_alike = 1;
  for (const TensorExpr& other : others) {
    are_whole = are_whole && has_aligned_rows(other, 1);
    lie_alike = lie_alike && other.type() == x.type() && (x.address() - other.address()) % 16 == 0 &&
                x.stride(0) % width == other.stride(0) % width;
  }
  if (op_.value(are_whole)) {
    form.alignment = RowAlignment::whole;
  } else {
    form.alignment = op_.value(lie_alike) ? RowAlignment::ragged : RowAlignment::none;
  }
}

SizeExpr RowDeclaration::vectors() const {
  return form.alignment == RowAlignment::none ? ceil_div(cols, form.width()) : cols / form.width();
}

void RowDeclaration::configure(bool keeps) {
  const int largest = largest_row_cluster(op_.target());
  const SizeExpr useful_blocks = keeps ? largest : min(largest, ceil_div(8 * op_.target().sm_count, max(rows, 1)));
  configure({vectors(), useful_blocks}, row_chooser(op_.target(), form, keeps));
}

void RowDeclaration::configure(const std::vector<SizeExpr>& sizes, const Chooser& chooser) {
  form.config = parse_row_config(config_ == "auto" ? op_.choose(sizes, chooser) : config_);
  if (config_ == "auto") return;
  if (const std::string problem = form.problem(op_.value(vectors())); !problem.empty())
    throw ResourceError(name_ + ": " + problem);
}

Keys config_keys(const std::optional<RowConfig>& config) {
  Keys keys;
  if (config) keys.values["config"] = config_text(*config);
  return keys;
}

std::vector<std::string> row_cases(const std::string& keys) {
  // 2^28 elements each.
  std::vector<std::string> cases{"rows=262144 cols=1024", "rows=65536 cols=4096", "rows=8192 cols=32768",
                                 "rows=2048 cols=131072", "rows=5341 cols=50257"};
  for (std::string& each : cases) each += keys.empty() ? "" : " " + keys;
  return cases;
}

}  // namespace heddle::kernels
