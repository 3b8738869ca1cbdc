// The host's side of a first kernel: open a device, compile, launch, and read the result.

#include <iostream>

#include "samples/samples.h"

namespace hd = heddle;

int main() try {
  const hd::Device device = hd::open_device();  // The GPU, or else the simulator.
  const hd::Executable add = hd::compile(samples::vector_add(device.target(), hd::f32), device);
  std::cout << add.name() << to_string(add.plan()) << " on " << device.name() << '\n';

  const hd::Buffer x = device.upload(hd::f32, {3}, {1, 2, 3});
  const hd::Buffer y = device.upload(hd::f32, {3}, {10, 20, 30});
  const hd::Buffer z = device.allocate(hd::f32, {3});
  add(hd::Stream(), x, y, z);  // Checks the arguments and queues the kernel.

  const std::vector<double> sums = z.read();  // Waits for it.
  std::cout << "z = " << sums[0] << ' ' << sums[1] << ' ' << sums[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
