#include "samples/export_support.h"
#include "samples/kernels/transpose.h"

namespace samples {
namespace {

constexpr int kLargestSetting = 16384;
constexpr TransposeConfig kUsualTranspose;

hd::Kernel transpose_kernel(const hd::Target& target, const hd::Keys& keys) {
  return transpose(target, keys.type("dtype"),
                   {setting(keys, "tile_rows", kLargestSetting), setting(keys, "tile_cols", kLargestSetting),
                    setting(keys, "band", kLargestSetting)});
}

const hd::Export kTranspose(
    "transpose", transpose_kernel,
    {.summary = "y[cols, rows] = x[rows, cols]^T",
     .keys = {{"rows", "208", "rows: a multiple of 16 bytes"},
              {"cols", "336", "columns: a multiple of 16 bytes"},
              {"dtype", "bf16", "the elements' type"},
              {"tile_rows", std::to_string(kUsualTranspose.tile_rows), "a multiple of 64, and of 128 bytes"},
              {"tile_cols", std::to_string(kUsualTranspose.tile_cols), "a multiple of 128 bytes"},
              {"band", std::to_string(kUsualTranspose.band), "rows of tiles taken column by column"}},
     .reference = [](const hd::Keys&, const hd::HostTensors& inputs) -> hd::Reference {
       return [&x = inputs.at("x")](const std::string&, int64_t index) {
         return x[index % x.shape[0] * x.shape[1] + index / x.shape[0]];
       };
     },
     .tolerance = exact,
     .bench_cases = {"rows=32768 cols=16384"}});

}  // namespace
}  // namespace samples
