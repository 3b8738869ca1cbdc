// Each device adds up its own share of the elements, reading every device's copy, and writes the sums back to them all.
// Nobody else touches that share in between, so the work needs no second buffer.

#include "samples/kernels/all_reduce.h"

namespace samples {

hd::Kernel all_reduce(const hd::Target& target, hd::DType type, const AllReduceConfig& config) {
  if (type != hd::bf16 && type != hd::f16 && type != hd::f32)
    throw hd::Error("all_reduce takes bf16, f16 or f32, not " + to_string(type));
  if (config.devices < 1) throw hd::Error("all_reduce needs 1 device or more");
  return hd::record("all_reduce", target, [&](hd::Signature& sig) {
    constexpr int kThreads = 512;
    const int vector = 16 / type.bytes();
    const int piece = kThreads * vector;
    auto n = sig.dim("n", {.multiple_of = vector, .type = hd::i64});
    auto blocks = sig.dim("blocks");
    auto x = sig.in_out("x", type, {n}, {.alignment = 16, .symmetric = true});
    auto signals = sig.in_out("signals", hd::i32, {blocks, config.devices}, {.symmetric = true});
    hd::require(hd::device_count() == config.devices, "it was recorded for another number of devices than {}",
                hd::device_count());

    auto pieces = hd::ceil_div(n, piece);
    hd::block(kThreads);
    hd::grid(hd::min(hd::ceil_div(pieces, config.devices), hd::max(1, hd::min(blocks, hd::max_clusters()))));
    auto layout = hd::Layout::strided({piece}, vector, kThreads);

    hd::sync_devices(signals);  // Every device's earlier kernels have written its x.
    auto first = (hd::block_index() * config.devices + hd::device_id()).to(hd::i64);
    hd::for_(first, pieces, hd::grid_size() * config.devices, [&](hd::Value index) {
      auto part = x(hd::chunk(index, piece));
      auto sum = hd::load(part.on_device(0), layout).to(hd::f32);
      for (int peer = 1; peer < config.devices; ++peer) sum += hd::load(part.on_device(peer), layout).to(hd::f32);
      auto result = sum.to(type);
      if (config.multicast) return hd::store(result, part.on_all_devices());
      for (int peer = 0; peer < config.devices; ++peer) hd::store(result, part.on_device(peer));
    });
    hd::sync_devices(signals);  // Every device's sums are here, for the kernels that follow.
  });
}

}  // namespace samples
