// The parts of the tile library that have Blackwell forms: assembled by ptxas, and run on the simulator.

#include "heddle/tile/gather.h"
#include "heddle/tile/tcgen05.h"
#include "heddle/tile/work_queue.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

const Target kBlackwell{.arch = Arch::sm_100a, .sm_count = 4};

enum class Filler : uint8_t { tma, warps, threads, tma_and_copies, copies_with_one_warp_dropped };

/// c[steps, 128 * blocks, 64 * across] = a[steps, 128 * blocks, 32] * b[steps, 64 * across, 32]^T. Each step passes
/// through a ring of operands and a ring of sums. Blocks across the cluster share a.
Kernel ringed(Filler filler, int blocks, int across, int steps) {
  return record("ringed", kBlackwell, [&](Signature& sig) {
    const View a = sig.input("a", f16, {steps, 128 * blocks, 32}, {.alignment = 16});
    const View b = sig.input("b", f16, {steps, 64 * across, 32}, {.alignment = 16});
    const View c = sig.output("c", f32, {steps, 128 * blocks, 64 * across});
    cluster(blocks, across);
    const Slice rows = chunk(cluster_rank(ClusterAxes::x), 128);
    const Slice cols = chunk(cluster_rank(ClusterAxes::y), 64);
    const View as = shared("a", f16, {2, 128, 32}, swizzle(64));
    const View bs = shared("b", f16, {2, 64 / blocks, 32}, swizzle(64));
    const Staged shared_a = multicast(as, ClusterAxes::y);
    const bool copies = filler >= Filler::tma_and_copies;
    const bool drops = filler == Filler::copies_with_one_warp_dropped;
    const Producer producer = std::array{tma(shared_a, bs), warp_writers(1, as, bs), thread_writers(32, as, bs),
                                         tma(shared_a) + async_copiers(1, bs),
                                         tma(shared_a) + async_copiers(2, bs)}[static_cast<size_t>(filler)];
    const Pipeline operands(
        "operands",
        {.producer = producer, .consumer = tcgen05_reader(), .dropped_arrivals = drops ? 32 : 0, .blocks = blocks});
    const Pipeline sums("sums", {.producer = tcgen05_writer(),
                                 .consumer = filler == Filler::threads ? thread_readers(128) : warp_readers(4),
                                 .stages = 2,
                                 .blocks = blocks});
    const TensorMemory memory(128, {.blocks = blocks});

    role("fill", {.warps = 1}, [&] {
      Slot slot = operands.producer();
      for_(steps, [&](const Value& step) {
        const View own_b = b(step, cols(chunk(cluster_rank(ClusterAxes::x), 64 / blocks)));
        slot.acquire();
        filler == Filler::tma || copies ? slot.load(a(step, rows), as) : copy(a(step, rows), as[slot]);
        if (filler == Filler::tma) slot.load(b(step, cols), bs);
        if (filler != Filler::tma) copies ? copy_async(own_b, bs[slot]) : copy(own_b, bs[slot]);
        slot.commit();
        ++slot;
      });
    });
    role("multiply", {.warps = 1}, [&] {
      Slot slot = operands.consumer();
      if_(cluster_rank(ClusterAxes::x) == 0, [&] {
        Slot sum = sums.producer();
        for_(steps, [&](const Value&) {
          sum.acquire();
          slot.wait();
          tcgen05_mma(memory(chunk(sum.index(), 64)), as[slot], bs[slot].transposed(), {.accumulate = false});
          slot.release();
          sum.commit();
          ++slot;
          ++sum;
        });
      });
      if (copies && blocks == 2) if_(!leads_pair(), [&] { for_(steps, [&](const Value&) { slot.relay(), ++slot; }); });
    });
    role("store", {.warps = 4}, [&] {
      Slot sum = sums.consumer();
      for_(steps, [&](const Value& step) {
        sum.wait();
        store(load(memory(chunk(sum.index(), 64)), f32), c(step, rows, cols));
        sum.release();
        ++sum;
      });
    });
  });
}

}  // namespace

TEST_CASE("pipelines feed tcgen05 from each kind of producer, and drain its sums, on one block and on pairs") {
  constexpr int kSteps = 5;
  uint64_t seed = 0;
  for (const auto& [filler, blocks, across] : {std::tuple(Filler::tma, 1, 2),
                                               {Filler::tma, 2, 1},
                                               {Filler::tma, 2, 2},
                                               {Filler::warps, 1, 1},
                                               {Filler::threads, 2, 1},
                                               {Filler::tma_and_copies, 1, 1},
                                               {Filler::tma_and_copies, 2, 1},
                                               {Filler::copies_with_one_warp_dropped, 2, 2}}) {
    const int64_t m = int64_t{128} * blocks;
    const int64_t n = int64_t{64} * across;
    const Numbers a = random_integers(kSteps * m * 32, -4, 4, 1);
    const Numbers b = random_integers(kSteps * n * 32, -4, 4, 2);
    Numbers expected;
    for (int64_t step = 0; step < kSteps; ++step) {
      const Numbers part =
          host_gemm({a.begin() + step * m * 32, a.end()}, {b.begin() + step * n * 32, b.end()}, m, n, 32);
      expected.insert(expected.end(), part.begin(), part.end());
    }
    const Kernel kernel = ringed(filler, blocks, across, kSteps);
    CHECK(compile(kernel).report.spill_bytes == 0);
    for (const uint64_t schedule : {uint64_t{0}, ++seed}) {
      INFO("case " << seed << ", seed " << schedule);
      const Device gpu = Simulator({.target = kBlackwell, .seed = schedule}).device();
      const Buffer c = gpu.allocate(f32, {kSteps, m, n});
      compile(kernel, gpu)({}, gpu.upload(f16, {kSteps, m, 32}, a), gpu.upload(f16, {kSteps, n, 32}, b), c);
      check_equal(c.read(), expected);
    }
  }
}

TEST_CASE("pipelines refuse what tcgen05 cannot do") {
  const auto declare = [](const PipelineOptions& options) { return [=](Signature&) { Pipeline("ring", options); }; };
  const auto refused = [&](const PipelineOptions& options, const std::string& message) {
    check_refused([&] { record("test", kBlackwell, declare(options)); }, {"pipeline 'ring'", message});
  };
  check_not_recorded(declare({tcgen05_writer(), warp_readers(4), 2}), {"needs sm_100a", "sm_90a"});
  for (const Producer& producer : {warp_writers(1), async_copiers(1)})
    check_not_recorded(declare({producer, tcgen05_reader(), 2}), {"needs sm_100a", "sm_90a"});
  refused({.producer = tcgen05_writer(), .consumer = warp_readers(4), .stages = 2, .blocks = 3}, "spans 3 blocks");
  refused({.producer = tcgen05_writer(), .consumer = warp_readers(4), .stages = 2, .blocks = 2}, "even size along x");
  refused({.producer = warp_writers(1), .consumer = warp_readers(4), .stages = 2, .blocks = 2}, "with a tcgen05 side");
  refused({tcgen05_writer(), tcgen05_reader(), 2}, "warps or threads must drain it");
}

TEST_CASE("gather and scatter move four rows at once, and clip each") {
  for (const auto& [width, swizzle_bytes] : {std::pair(64, 128), {16, 32}, {8, 0}}) {
    const auto body = [columns = width, bytes = swizzle_bytes](Signature& sig) {
      const View x = sig.input("x", i32, {10, columns});
      const View lists = sig.input("lists", i32, {2, 8});
      const View y = sig.output("y", i32, {9, columns});
      block(128);
      const View tile = shared("tile", i32, {8, columns}, swizzle(bytes));
      const Barrier full = Barriers("full", 1, 1)[0];
      tma_gather(x, listed_in(lists[0]), tile, full);
      full.wait(0);
      tma_scatter(tile, y, listed_in(lists[1]));
      wait_stores_read(0);
    };
    const Kernel kernel = record("permute", kBlackwell, body);
    check_mentions(emit(kernel, Stage::ptx), {"tile::gather4", "tile::scatter4"});
    compile(kernel);
    const Device gpu = Simulator({.target = kBlackwell}).device();
    const Buffer x = gpu.upload(i32, {10, width}, tabulate(10 * width, [](int64_t i) { return i + 1; }));
    const Buffer y = gpu.allocate(i32, {9, width});
    compile(kernel, gpu)({}, x, gpu.upload(i32, {2, 8}, {9, 0, 10, 3, 3, -1, 7, 5, 8, 6, 0, 1, 2, 3, 9, -2}), y);
    // The row of x in each row of y: kZeros for one outside x, and kUntouched where nothing is stored.
    constexpr int kZeros = -1;
    constexpr int kUntouched = -2;
    check_equal(y.read(), tabulate(9 * width, [columns = width](int64_t i) -> int64_t {
                  const int row =
                      std::array{kZeros, 3, 3, kZeros, kUntouched, kUntouched, 0, kUntouched, 9}[i / columns];
                  return row < 0 ? row + 1 : int64_t{row} * columns + i % columns + 1;
                }));
  }
}

TEST_CASE("a work queue takes its items by cancelling clusters, each once") {
  for (const int blocks : {1, 2}) {
    const Kernel kernel = record("count", kBlackwell, [&](Signature& sig) {
      const Value items = sig.dim("items");
      const View counts = sig.in_out("counts", i32, {items});
      block(64);
      WorkQueue(items, {.cluster = {blocks, 1}}).for_each([&](const Value& item) {
        counts.atomic(Combine::add, {item}, 1);
      });
    });
    check_mentions(emit(kernel, Stage::ptx), {"clusterlaunchcontrol.try_cancel"});
    compile(kernel);
    for (const uint64_t seed : {0, 1, 2}) {
      const Device gpu = Simulator({.target = kBlackwell, .seed = seed}).device();
      const Buffer counts = gpu.upload(i32, {23}, Numbers(23, 0));
      compile(kernel, gpu)({}, counts);
      check_equal(counts.read(), Numbers(23, 64 * blocks));
    }
  }
}
