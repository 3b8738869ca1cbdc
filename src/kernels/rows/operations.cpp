// The row kernels in the registry of operations.

#include "heddle/kernels/rows.h"
#include "src/kernels/registry.h"

namespace heddle {
namespace {

std::vector<Operation::Key> matrix_keys() {
  return {{"rows", "64", "rows"}, {"cols", "1000", "columns, up to 262144"}, {"dtype", "bf16", "bf16, f16 or f32"}};
}

TensorSpec matrix(const char* name, Access access, const Keys& keys) {
  return {name, access, keys.type("dtype"), {keys.count("rows"), keys.count("cols")}};
}

Operation describe_softmax() {
  return {
      .name = "softmax",
      .summary = "y[rows, cols] = softmax(x), along each row",
      .keys = matrix_keys(),
      .inputs = {"x"},
      .infer = keys_from_shapes({{"x", {"rows", "cols"}}}),
      .tensors =
          [](const Keys& keys) { return TensorSpecs{matrix("x", Access::in, keys), matrix("y", Access::out, keys)}; },
      .calls = [](const Keys&, const Tensors& given,
                  const Target& target) { return std::vector{softmax_call(target, given.at("x"), given.at("y"))}; }};
}

Operation describe_rmsnorm() {
  std::vector<Operation::Key> all_keys = matrix_keys();
  all_keys.insert(all_keys.end(), {{"eps", "1e-6", "added to the mean square"}, {"w_dtype", "dtype", "the type of w"}});
  return {.name = "rmsnorm",
          .summary = "y[rows, cols] = x / sqrt(mean(x^2) + eps) * w[cols], along each row",
          .keys = all_keys,
          .inputs = {"x", "w"},
          .infer =
              [](const Tensors& inputs) {
                Keys keys = keys_from_shapes({{"x", {"rows", "cols"}}, {"w", {"cols"}}})(inputs);
                keys.values["w_dtype"] = to_string(inputs.at("w").type);
                return keys;
              },
          .tensors =
              [](const Keys& keys) {
                const DType weights = keys.type(keys.text("w_dtype") == "dtype" ? "dtype" : "w_dtype");
                return TensorSpecs{matrix("x", Access::in, keys),
                                   {"w", Access::in, weights, {keys.count("cols")}},
                                   matrix("y", Access::out, keys)};
              },
          .calls =
              [](const Keys& keys, const Tensors& given, const Target& target) {
                return std::vector{rmsnorm_call(target, given.at("x"), given.at("w"), given.at("y"), keys.real("eps"))};
              }};
}

Operation describe_cross_entropy() {
  return {
      .name = "cross_entropy",
      .summary = "loss[rows] = -log(softmax(logits[rows, cols])[labels[rows]]); a label of -100 gives 0",
      .keys = matrix_keys(),
      .inputs = {"logits", "labels"},
      .infer = keys_from_shapes({{"logits", {"rows", "cols"}}, {"labels", {"rows"}}}),
      .tensors =
          [](const Keys& keys) {
            const Shape rows{keys.count("rows")};
            return TensorSpecs{matrix("logits", Access::in, keys),
                               {"labels", Access::in, i64, rows},
                               {"loss", Access::out, f32, rows}};
          },
      .calls =
          [](const Keys&, const Tensors& given, const Target& target) {
            return std::vector{cross_entropy_call(target, given.at("logits"), given.at("labels"), given.at("loss"))};
          }};
}

const OperationRegistration kSoftmax(describe_softmax), kRmsnorm(describe_rmsnorm),
    kCrossEntropy(describe_cross_entropy);

}  // namespace
}  // namespace heddle
