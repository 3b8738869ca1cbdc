// Shipping, on the machine that serves: loads the saved GEMM and launches it. It links heddle::runtime alone.

#include <iostream>

#include "heddle/runtime.h"

namespace hd = heddle;

int main(int argc, char** argv) try {
  if (argc != 2) throw hd::Error("usage: lesson_09_serve ARTIFACT_FILE");
  const hd::Artifact artifact = hd::Artifact::from_file(argv[1]);
  std::cout << artifact.name << to_string(artifact.plan) << " for " << to_string(artifact.arch) << '\n';

  const hd::DriverStatus driver = hd::driver_status();
  if (driver.gpu_count == 0) {
    std::cout << "not launched, since an artifact runs only on a GPU: " << driver.problem << '\n';
    return 0;
  }
  const hd::Device gpu = hd::open_gpu();
  const hd::Executable gemm = hd::load(artifact, gpu);

  // The sizes were left open when it was compiled.
  constexpr int64_t kM = 300, kN = 520, kK = 72;
  const hd::Buffer a = gpu.upload(hd::bf16, {kM, kK}, std::vector<double>(kM * kK, 1));
  const hd::Buffer b = gpu.upload(hd::bf16, {kN, kK}, std::vector<double>(kN * kK, 2));
  const hd::Buffer c = gpu.allocate(hd::bf16, {kM, kN});
  gemm(hd::Stream(), a, b, c);

  if (c.read() != std::vector<double>(kM * kN, 2 * kK)) throw hd::Error("the product is wrong");
  std::cout << "the product is right on " << gpu.name() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
