// Records a kernel and runs it. Given a path, it also stores the kernel there, compiled ahead of time.

#include <heddle/heddle.h>

#include <fstream>
#include <iostream>

namespace hd = heddle;

hd::Kernel square(const hd::Target& target) {
  return hd::record("square", target, [](hd::Signature& sig) {
    auto n = sig.dim("n");
    auto x = sig.input("x", hd::f32, {n});
    auto y = sig.output("y", hd::f32, {n});
    hd::block(128);
    hd::grid(hd::ceil_div(n, 128));
    auto i = hd::block_index() * 128 + hd::thread_index();
    auto value = x.load({i});
    y.store({i}, value * value);
  });
}

int main(int count, char** words) {
  const hd::Device device = hd::open_device();
  const hd::Kernel kernel = square(device.target());
  const hd::Buffer y = device.allocate(hd::f32, {3});
  hd::compile(kernel, device)(hd::Stream(), device.upload(hd::f32, {3}, {1, 2, 3}), y);
  for (const double value : y.read()) std::cout << value << '\n';
  if (count > 1) std::ofstream(words[1], std::ios::binary) << hd::compile(kernel).to_bytes();
}
