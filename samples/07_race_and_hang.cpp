// Two ways to add up the rows of a matrix, each with a fault that a small test on a GPU can miss.

#include "samples/samples.h"

namespace samples {

hd::Kernel buffer_sum(const hd::Target& target, Twin twin) {
  return hd::record("buffer_sum", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto x = sig.input("x", hd::f32, {rows, 128});
    auto y = sig.output("y", hd::f32, {128});
    hd::block(128);
    auto buffer = hd::shared("buffer", hd::f32, {128});
    const hd::Barriers landed("landed", 1, 1);

    hd::Var sum(hd::f32, 0);
    hd::for_(rows, [&](hd::Value row) {
      hd::tma_load(x(row), buffer, landed[0]);
      landed[0].wait(row % 2);
      if (twin == Twin::broken) hd::sync_block();
      sum += buffer.load({hd::thread_index()});
      hd::fence_async_proxy();
      if (twin == Twin::mended) hd::sync_block();
    });
    y.store({hd::thread_index()}, sum);
  });
}

hd::Kernel ring_sum(const hd::Target& target, Twin twin) {
  return hd::record("ring_sum", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto x = sig.input("x", hd::f32, {rows, 128});
    auto y = sig.output("y", hd::f32, {128});
    auto stages = hd::shared("stages", hd::f32, {4, 128});
    const hd::Pipeline ring("ring", {.producer = hd::tma(stages), .consumer = hd::warp_readers(4)});

    hd::role("load", {.warps = 1}, [&] {
      auto slot = ring.producer();
      hd::for_(rows, [&](hd::Value row) {
        slot.acquire();
        slot.load(x(row), stages);
        ++slot;
      });
    });

    hd::role("add", {.warps = 4}, [&] {
      auto slot = ring.consumer();
      hd::Var sum(hd::f32, 0);
      hd::for_(rows, [&](hd::Value) {
        slot.wait();
        sum += stages[slot].load({hd::thread_in_role()});
        if (twin == Twin::mended) slot.release();
        ++slot;
      });
      y.store({hd::thread_in_role()}, sum);
    });
  });
}

}  // namespace samples
