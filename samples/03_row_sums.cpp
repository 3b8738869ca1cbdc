// A pipeline: one warp keeps a ring of stages full with TMA, while a warpgroup adds up those that have landed.

#include "samples/samples.h"

namespace samples {

hd::Kernel row_sums(const hd::Target& target, hd::DType type, int stages) {
  return hd::record("row_sums", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto cols = sig.dim("cols");
    auto x = sig.input("x", type, {rows, cols});
    auto y = sig.output("y", hd::f32, {rows});

    hd::grid(hd::ceil_div(rows, 64));
    auto my_rows = hd::chunk(hd::block_index(), 64);
    auto steps = hd::ceil_div(cols, 64);

    auto tiles = hd::shared("tiles", type, {stages, 64, 64}, hd::swizzle(128));
    const hd::Pipeline ring("ring", {.producer = hd::tma(tiles), .consumer = hd::warp_readers(4)});

    hd::role("load", {.warps = 1}, [&] {
      auto slot = ring.producer();
      hd::for_(steps, [&](hd::Value step) {
        slot.acquire();  // Waits until the stage is empty.
        slot.load(x(my_rows, hd::chunk(step, 64)), tiles);
        ++slot;
      });
    });

    hd::role("add", {.warps = 4}, [&] {
      auto slot = ring.consumer();
      auto sum = hd::zeros(hd::f32, {64, 64});
      hd::for_(steps, [&](hd::Value) {
        slot.wait();  // Waits until the stage is full.
        sum += hd::load(tiles[slot], sum.layout()).to(hd::f32);
        slot.release();
        ++slot;
      });
      hd::store(hd::reduce(sum, 1, hd::fold::sum), y(my_rows));
    });
  });
}

}  // namespace samples
