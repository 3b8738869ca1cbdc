#include "samples/export_support.h"
#include "samples/samples.h"

namespace samples {
namespace {

const hd::Export kVectorAdd(
    "vector_add", [](const hd::Target& target, const hd::Keys& keys) { return vector_add(target, keys.type("dtype")); },
    {.summary = "z[n] = x[n] + y[n]",
     .keys = {{"n", "10000", "elements"}, {"dtype", "bf16", "their type"}},
     .reference = [](const hd::Keys&, const hd::HostTensors& inputs) -> hd::Reference {
       return [&x = inputs.at("x"), &y = inputs.at("y")](const std::string&, int64_t i) { return x[i] + y[i]; };
     }});

const hd::Export kTmaCopy("tma_copy",
                          [](const hd::Target& target, const hd::Keys& keys) {
                            return tma_copy(target, keys.type("dtype"));
                          },
                          {.summary = "y[rows, cols] = x[rows, cols], with TMA",
                           .keys = {{"rows", "100", "rows"},
                                    {"cols", "520", "columns: a multiple of 16 bytes"},
                                    {"dtype", "bf16", "the elements' type"}},
                           .reference = [](const hd::Keys&, const hd::HostTensors& inputs) -> hd::Reference {
                             return [&x = inputs.at("x")](const std::string&, int64_t index) { return x[index]; };
                           },
                           .tolerance = exact,
                           .bench_cases = {"rows=16384 cols=16384"}});

hd::Reference sum_rows(const hd::Keys&, const hd::HostTensors& inputs) {
  return [&x = inputs.at("x")](const std::string&, int64_t row) {
    double sum = 0;
    for (int64_t col = 0; col < x.shape[1]; ++col) sum += x[row * x.shape[1] + col];
    return sum;
  };
}

const hd::Export kRowSums("row_sums",
                          [](const hd::Target& target, const hd::Keys& keys) {
                            return row_sums(target, keys.type("dtype"), int_key(keys, "stages"));
                          },
                          {.summary = "y[rows] = the sum of each row of x[rows, cols], through a pipeline",
                           .keys = {{"rows", "100", "rows"},
                                    {"cols", "520", "columns: a multiple of 16 bytes"},
                                    {"dtype", "bf16", "the type of x"},
                                    {"stages", "4", "of the pipeline"}},
                           .reference = sum_rows,
                           .bench_cases = {"rows=8192 cols=16384"}});

}  // namespace
}  // namespace samples
