// Attention's inner loop in small: the scores are worked on while the product with the last scores is in flight.

#include <algorithm>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int kSide = 64, kSteps = 3;

/// For each tile k: o = (o + p * k) / 2, and then p = clamp(q * k^T, 0, 3).
Kernel overlapped(const Target& target) {
  return record("overlapped", target, [](Signature& sig) {
    const auto q = sig.input("q", bf16, {kSide, kSide});
    const auto k = sig.input("k", bf16, {kSteps * kSide, kSide});
    const auto out = sig.output("out", f32, {kSide, kSide});
    const auto steps = sig.scalar("steps", i32);
    block(128);
    const auto qs = shared("q", bf16, {kSide, kSide}, swizzle(128));
    const auto ks = shared("k", bf16, {kSteps, kSide, kSide}, swizzle(128));
    const Barriers landed("landed", 1, kSteps + 1);
    tma_load(q, qs, landed[0]);
    for (int step = 0; step < kSteps; ++step) tma_load(k(chunk(step, kSide)), ks[step], landed[0]);
    landed[0].wait(0);

    auto o = zeros(f32, {kSide, kSide});
    auto p = zeros(bf16, {kSide, kSide});
    for_(steps, [&](Value step) {
      auto scores = zeros(f32, {kSide, kSide});
      wgmma(scores, qs, ks[step].transposed(), {.accumulate = false});
      wgmma(o, p, ks[step]);
      wgmma_wait(1, scores);
      const auto clamped = heddle::min(heddle::max(scores, 0), 3);
      wgmma_wait(0, o);
      o = o * 0.5;
      p = clamped.to(bf16);
    });
    store(o, out);
  });
}

}  // namespace

TEST_CASE("one accumulator can be worked on while another is in flight") {
  constexpr int kTile = kSide * kSide;
  const Numbers q = random_integers(kTile, -1, 1, 1);
  const Numbers k = random_integers(kSteps * kTile, -1, 1, 2);
  Numbers o(kTile);
  Numbers p(kTile);
  for (int step = 0; step < kSteps; ++step) {
    const Numbers tile(k.begin() + step * kTile, k.begin() + (step + 1) * kTile);
    const Numbers turned = tabulate(kTile, [&](int64_t i) { return tile[i % kSide * kSide + i / kSide]; });
    const Numbers product = host_gemm(p, turned, kSide, kSide, kSide);
    const Numbers scores = host_gemm(q, tile, kSide, kSide, kSide);
    o = tabulate(kTile, [&](int64_t i) { return (o[i] + product[i]) / 2; });
    p = tabulate(kTile, [&](int64_t i) { return std::clamp(scores[i], 0.0, 3.0); });
  }
  const Buffer out = poisoned(f32, {kSide, kSide});
  launch(overlapped(device().target()),
         {device().upload(bf16, {kSide, kSide}, q), device().upload(bf16, {kSteps * kSide, kSide}, k), out, kSteps});
  check_equal(out.read(), o);
}

TEST_CASE("ptxas neither spills nor serialises two accumulators") {
  const Report report = compile(overlapped({})).report;
  CHECK(report.registers > 0);
  CHECK(report.spill_bytes == 0);
  CHECK(report.warnings.empty());
}
