// Shipping, on the machine that builds: compiles lesson 5's GEMM and saves it. This needs no GPU.

#include <iostream>

#include "samples/samples.h"

namespace hd = heddle;

int main(int argc, char** argv) try {
  if (argc != 2) throw hd::Error("usage: lesson_09_save ARTIFACT_FILE");
  const hd::Kernel kernel = samples::plain_gemm(hd::parse_target("sm_90a"), hd::bf16);
  const hd::Artifact artifact = hd::compile(kernel, {.warnings_are_errors = true});
  artifact.to_file(argv[1]);
  std::cout << "saved " << artifact.name << " to " << argv[1] << (artifact.is_ptx ? ", as PTX\n" : ", as a cubin\n");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
