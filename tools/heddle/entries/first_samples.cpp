#include "samples/samples.h"
#include "tools/heddle/catalog.h"

namespace heddle::tool {
namespace {

Entry vector_add() {
  return {.operation = {.name = "vector_add",
                        .summary = "z[n] = x[n] + y[n]",
                        .keys = {{"n", "10000", "elements"}, {"dtype", "bf16", "their type"}},
                        .inputs = {"x", "y"},
                        .infer = keys_from_shapes({{"x", {"n"}}, {"y", {"n"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              const Shape shape{keys.count("n")};
                              const DType type = keys.type("dtype");
                              return TensorSpecs{{"x", Access::in, type, shape},
                                                 {"y", Access::in, type, shape},
                                                 {"z", Access::out, type, shape}};
                            },
                        .calls = single_kernel(
                            [](const Keys& keys, const Target& target) {
                              return samples::vector_add(target, keys.type("dtype"));
                            },
                            {"x", "y", "z"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x"), &y = inputs.at("y")](const std::string&, int64_t index) {
              return x[index] + y[index];
            };
          }};
}

Entry tma_copy() {
  return {.operation = {.name = "tma_copy",
                        .summary = "y[rows, cols] = x[rows, cols], with TMA",
                        .keys = {{"rows", "100", "rows"},
                                 {"cols", "520", "columns: a multiple of 16 bytes"},
                                 {"dtype", "bf16", "the elements' type"}},
                        .inputs = {"x"},
                        .infer = keys_from_shapes({{"x", {"rows", "cols"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              const Shape shape{keys.count("rows"), keys.count("cols")};
                              return TensorSpecs{{"x", Access::in, keys.type("dtype"), shape},
                                                 {"y", Access::out, keys.type("dtype"), shape}};
                            },
                        .calls = single_kernel(
                            [](const Keys& keys, const Target& target) {
                              return samples::tma_copy(target, keys.type("dtype"));
                            },
                            {"x", "y"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x")](const std::string&, int64_t index) { return x[index]; };
          },
          .tolerance = [](const Keys&, DType) { return 0.0; },
          .bench_cases = {"rows=16384 cols=16384"}};
}

Entry row_sums() {
  return {.operation = {.name = "row_sums",
                        .summary = "y[rows] = the sum of each row of x[rows, cols], through a pipeline",
                        .keys = {{"rows", "100", "rows"},
                                 {"cols", "520", "columns: a multiple of 16 bytes"},
                                 {"dtype", "bf16", "the type of x"},
                                 {"stages", "4", "of the pipeline"}},
                        .inputs = {"x"},
                        .infer = keys_from_shapes({{"x", {"rows", "cols"}}}),
                        .tensors =
                            [](const Keys& keys) {
                              const int64_t rows = keys.count("rows");
                              return TensorSpecs{{"x", Access::in, keys.type("dtype"), {rows, keys.count("cols")}},
                                                 {"y", Access::out, f32, {rows}}};
                            },
                        .calls = single_kernel(
                            [](const Keys& keys, const Target& target) {
                              return samples::row_sums(target, keys.type("dtype"), int_key(keys, "stages"));
                            },
                            {"x", "y"})},
          .reference = [](const Keys&, const HostTensors& inputs) -> Reference {
            return [&x = inputs.at("x")](const std::string&, int64_t row) {
              double sum = 0;
              for (int64_t col = 0; col < x.shape[1]; ++col) sum += x[row * x.shape[1] + col];
              return sum;
            };
          },
          .bench_cases = {"rows=8192 cols=16384"}};
}

const Registration kVectorAdd(vector_add), kTmaCopy(tma_copy), kRowSums(row_sums);

}  // namespace
}  // namespace heddle::tool
