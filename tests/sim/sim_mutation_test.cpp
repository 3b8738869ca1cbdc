#include "samples/samples.h"
#include "tests/support/mutation.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("the plain GEMM has a finding without any one of its fences, waits, arrives and barriers") {
  // One cluster takes three tiles, each of more steps than the ring has stages.
  const Launcher three_tiles = [](const Executable& gemm, const Device& gpu) {
    const Buffer a = gpu.allocate(bf16, {256, 192});
    const Buffer b = gpu.allocate(bf16, {384, 192});
    const Buffer c = gpu.allocate(bf16, {256, 384});
    gemm.launch({.max_sms = 2}, std::vector<Argument>{a, b, c});
  };
  CHECK(check_mutants(samples::plain_gemm({}, bf16, {.tile_n = 128, .stages = 2}), three_tiles) >= 20);
}
