// Profiling: runs lesson 5's GEMM with its regions switched on, prints those of one block, and writes the whole trace.

#include <fstream>
#include <iostream>

#include "samples/samples.h"

namespace hd = heddle;

int main(int argc, char** argv) try {
  if (argc != 2) throw hd::Error("usage: lesson_08 TRACE_FILE");
  const hd::Device device = hd::open_device();
  const hd::ProfiledKernel gemm([&] { return samples::plain_gemm(device.target(), hd::bf16); });

  // The simulator gets a small problem, and only two SMs so that each block still takes several tiles.
  const int64_t size = device.is_simulated() ? 384 : 4096;
  const hd::LaunchOptions launch{.max_sms = device.is_simulated() ? 2 : 0};
  const hd::Buffer a = device.allocate(hd::bf16, {size, size});
  const hd::Buffer c = device.allocate(hd::bf16, {size, size});
  a.fill_bytes(0x3c);  // About 0.01 in bf16.
  const hd::Trace trace = gemm.run(device, launch, {a, a, c});

  std::cout << "block 0 on " << device.name() << '\n';
  for (const hd::Trace::Span& span : trace.spans) {
    if (span.block != 0) continue;
    std::cout << "  " << trace.tracks[span.track] << ": " << trace.regions[span.region];
    if (!device.is_simulated()) std::cout << " at " << span.start_us << " us, for " << span.duration_us << " us";
    std::cout << '\n';
  }

  std::ofstream file(argv[1]);
  if (!(file << hd::to_chrome_trace({trace}) << std::flush)) throw hd::Error(std::string("cannot write ") + argv[1]);
  std::cout << "wrote " << trace.spans.size() << " spans to " << argv[1] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
