// A GEMM whose rows are spread over the devices. One warp of each block fetches the peers' shards into local scratch,
// once each, while the others multiply: first this device's shard, and then each peer's rows as they land.

#include "samples/kernels/all_gather_gemm.h"

namespace samples {

hd::Kernel all_gather_gemm(const hd::Target& target, hd::DType type, int devices) {
  if (devices < 1 || devices > 8)
    throw hd::Error("all_gather_gemm takes from 1 to 8 devices, not " + std::to_string(devices));
  return hd::record("all_gather_gemm", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m");
    auto n = sig.dim("n", {.multiple_of = 8});
    auto k = sig.dim("k", {.multiple_of = 8});
    auto a = sig.input("a", type, {m, k}, {.symmetric = true});
    auto b = sig.input("b", type, {n, k});
    auto c = sig.output("c", type, {devices, m, n});
    auto signals = sig.in_out("signals", hd::i32, {sig.dim("blocks"), devices}, {.symmetric = true});
    hd::require(hd::device_count() == devices, "it was recorded for another number of devices than {}",
                hd::device_count());

    // Each device starts from itself and goes round the ring, so that no link serves two readers at once.
    auto owner = [&](const hd::Operand& turn) { return (hd::device_id() + turn) % devices; };
    auto down = hd::ceil_div(m, 128);
    auto across = hd::ceil_div(k, 128);
    auto gathered = hd::scratch("gathered", type, {devices - 1, m, k});
    auto landed = hd::scratch("landed", hd::i32, {devices, down}, {.zeroed = true});
    const hd::SignalOptions local{.scope = hd::Scope::gpu};

    const hd::TileScheduler tiles({m, n}, {128, 128}, {.layers = devices});
    auto piece = hd::shared("piece", type, {128, 128});
    const hd::Barriers fetched("fetched", 1, 1);
    auto as = hd::shared("a", type, {4, 128, 64}, hd::swizzle(128));
    auto bs = hd::shared("b", type, {4, 128, 64}, hd::swizzle(128));
    hd::TileStore store({.warpgroups = 2});
    const hd::Pipeline ring("operands", {.producer = hd::tma(as, bs), .consumer = hd::wgmma_readers(2)});
    auto steps = hd::ceil_div(k, 64);

    hd::role("gather", {.warps = 1}, [&] {
      hd::sync_devices(signals);  // Every device's earlier kernels have written its shard.
      hd::if_(hd::elect_one(), [&] {
        const hd::TmaOptions alone{.issuer = hd::Issuer::caller};
        hd::Var parity(0);
        for (int turn = 1; turn < devices; ++turn) {
          hd::for_(hd::block_index(), down * across, hd::grid_size(), [&](hd::Value index) {
            auto rows = hd::chunk(index / across, 128);
            auto cols = hd::chunk(index % across, 128);
            hd::tma_load(a.on_device(owner(turn))(rows, cols), piece, fetched[0], alone);
            fetched[0].wait(parity);
            parity ^= 1;
            hd::tma_store(piece, gathered(turn - 1, rows, cols), alone);
            hd::wait_stores(0);
            hd::send_signal(landed, {turn - 1, index / across}, local);
          });
        }
      });
      hd::sync_devices(signals);  // No peer still reads this shard, so the kernels that follow may overwrite it.
    });

    hd::role("load", {.warps = 1}, [&] {
      auto slot = ring.producer();
      tiles.for_each([&](const hd::Tile& tile) {
        auto shard = hd::max(tile.layer - 1, 0);
        hd::if_(tile.layer > 0, [&] { hd::wait_signals(landed, {shard, tile.rows.start / 128}, across, local); });
        hd::for_(steps, [&](hd::Value step) {
          auto depth = hd::chunk(step, 64);
          slot.acquire();
          hd::if_(
              tile.layer == 0, [&] { slot.load(a(tile.rows, depth), as); },
              [&] { slot.load(gathered(shard, tile.rows, depth), as); });
          slot.load(b(tile.cols, depth), bs);
          ++slot;
        });
      });
    });

    hd::role("multiply", {.warps = 8}, [&](hd::Value group) {
      auto slot = ring.consumer();
      auto rows = hd::chunk(group, 64);
      tiles.for_each([&](const hd::Tile& tile) {
        auto sum = hd::zeros(hd::f32, {64, 128});
        hd::for_(steps, [&](hd::Value step) {
          slot.wait();
          hd::wgmma(sum, as[slot](rows), bs[slot].transposed());
          hd::wgmma_wait(1);
          hd::if_(step > 0, [&] { slot.previous().release(); });
          ++slot;
        });
        hd::wgmma_wait(0, sum);
        hd::if_(steps > 0, [&] { slot.previous().release(); });
        store(sum.to(type), c(owner(tile.layer), tile.rows(rows), tile.cols));
      });
    });
  });
}

}  // namespace samples
