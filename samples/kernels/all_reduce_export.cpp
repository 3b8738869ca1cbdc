// To the launcher, the first dimension of each tensor is the device.

#include "samples/export_support.h"
#include "samples/kernels/all_reduce.h"

namespace samples {
namespace {

hd::Reference sum_over_devices(const hd::Keys&, const hd::HostTensors& inputs) {
  return [&x = inputs.at("x")](const std::string&, int64_t index) {
    double sum = 0;
    for (int64_t device = 0; device < x.shape[0]; ++device) sum += x[device * x.shape[1] + index % x.shape[1]];
    return sum;
  };
}

const hd::Export kAllReduce("all_reduce",
                            [](const hd::Target& target, const hd::Keys& keys) {
                              return all_reduce(target, keys.type("dtype"),
                                                {device_count(keys), keys.flag("multicast")});
                            },
                            {.summary = "x[devices, n]: each device's row becomes the sum of them all",
                             .keys = {{"devices", "2", "simulated devices, or processes"},
                                      {"n", "40000", "elements: a multiple of 16 bytes"},
                                      {"dtype", "bf16", "bf16, f16 or f32"},
                                      {"multicast", "0", "1 stores to all devices at once"},
                                      {"blocks", "132", "rows of signals; a run has one for each SM"}},
                             .reference = sum_over_devices});

}  // namespace
}  // namespace samples
