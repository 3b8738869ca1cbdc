// Runs each broken kernel and its mended twin on the simulator, whether or not there is a GPU.

#include <iostream>

#include "samples/samples.h"

namespace hd = heddle;

namespace {

void simulate(const hd::Kernel& kernel, int64_t rows) {
  const hd::Device device = hd::Simulator().device();
  const hd::Buffer x = device.upload(hd::f32, {rows, 128}, std::vector<double>(rows * 128, 1));
  const hd::Buffer y = device.allocate(hd::f32, {128});
  hd::compile(kernel, device)(hd::Stream(), x, y);
  try {
    device.synchronize();  // The kernel runs here.
    std::cout << kernel.name() << " of " << rows << " rows has no finding, and y[0] = " << y.read()[0] << '\n';
  } catch (const hd::FindingsError& error) {
    for (const hd::Finding& finding : error.findings()) std::cout << to_string(finding) << '\n';
  }
}

}  // namespace

int main() try {
  const hd::Target hopper = hd::parse_target("sm_90a");
  for (const auto record : {samples::buffer_sum, samples::ring_sum}) {
    std::cout << "broken: ";
    simulate(record(hopper, samples::Twin::broken), 8);
    std::cout << "mended: ";
    simulate(record(hopper, samples::Twin::mended), 8);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
