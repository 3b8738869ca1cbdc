#include <algorithm>
#include <array>

#include "heddle/tile/copy.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Loads a view by TMA, and writes what arrived to a new output, with threads.
void load_and_show(Signature& sig, const View& from, const SharedOptions& options = {}, const TmaOptions& how = {}) {
  const Shape shape = from.shape();
  const View tile = shared("tile", from.type, shape, options);
  const Barriers landed("landed", 1, 1);
  tma_load(from, tile, landed[0], how);
  landed[0].wait(0);
  copy(tile, sig.output("y", from.type, {shape.begin(), shape.end()}, aligned()));
}

/// Puts a tensor into shared memory, ready for TMA to store.
View staged(const View& from) {
  View tile = shared("tile", from.type, from.shape());
  copy(from, tile);
  fence_async_proxy();
  sync_block();
  return tile;
}

double combined(Combine combine, double old, double x) {
  const auto a = static_cast<int64_t>(old);
  const auto b = static_cast<int64_t>(x);
  switch (combine) {
    case Combine::add: return old + x;
    case Combine::min: return std::min(old, x);
    case Combine::max: return std::max(old, x);
    case Combine::bit_and: return static_cast<double>(a & b);
    case Combine::bit_or: return static_cast<double>(a | b);
    case Combine::bit_xor: return static_cast<double>(a ^ b);
    case Combine::increment: return old >= x ? 0 : old + 1;
    case Combine::decrement: return old == 0 || old > x ? x : old - 1;
    default: return x;
  }
}

std::vector<Combine> reductions_of(DType type) {
  if (type == f32) return {Combine::add};
  std::vector<Combine> all{Combine::add, Combine::min, Combine::max};
  if (type.is_integer()) all.insert(all.end(), {Combine::bit_and, Combine::bit_or, Combine::bit_xor});
  if (type == u32) all.insert(all.end(), {Combine::increment, Combine::decrement});
  return all;
}

/// Checks that a copy between a tensor 'x' and a buffer is refused.
struct Refusal {
  DType type = bf16;
  Shape tensor{64, 64}, buffer{64, 64};
  int swizzle = 0;

  void operator()(const std::function<void(const View&, const View&, const Barrier&)>& body,
                  const std::vector<std::string>& parts, SourceLine at = {}) const {
    check_not_recorded(
        [&](Signature& sig) {
          cluster(2);
          const View x = sig.in_out("x", type, {tensor.begin(), tensor.end()});
          const View tile = shared("tile", type, buffer, {.swizzle = swizzle});
          const Barriers landed("landed", 1, 1);
          body(x, tile, landed[0]);
        },
        parts, at);
  }
};

}  // namespace

TEST_CASE("TMA loads slices with fixed and run-time starts, squeezed dimensions and zeros outside") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    const View x = sig.input("x", f32, {sig.dim("batch"), sig.dim("rows"), 12});
    load_and_show(sig, x(-1, range(sig.scalar("first", i64), 4), range(-4, 8)), {},
                  {.eviction = Eviction::first, .l2_promotion = 256});
  });
  const Buffer x = device().upload(f32, {2, 3, 12}, counting(72));
  for (const int64_t first : {int64_t{0}, int64_t{-2}, int64_t{2}, int64_t{1} << 32}) {
    const Buffer y = poisoned(f32, {4, 8});
    launch(recorded, {x, first, y});
    check_equal(y.read(), tabulate(32, [&](int64_t at) {
                  const int64_t row = first + at / 8;
                  return row >= 0 && row < 3 && at % 8 < 4 ? static_cast<double>(36 + row * 12 + 8 + at % 8 + 1) : 0;
                }));
  }
}

TEST_CASE("copies share a descriptor unless tensor, box, swizzle or type differ") {
  const auto descriptors = [](const std::function<void(const View&, const View&, const Barrier&)>& more) {
    const auto body = [&](Signature& sig) {
      cluster(2);
      block(32);
      const View x = sig.input("x", bf16, {sig.dim("rows"), sig.dim("cols")});
      const View tile = shared("tile", bf16, {16, 64});
      const Barriers landed("landed", 1, 1);
      tma_load(x(chunk(0, 8), chunk(0, 64)), tile(chunk(0, 8)), landed[0]);
      more(x, tile, landed[0]);
    };
    return record("test", {}, body).plan().tensor_maps.size();
  };
  CHECK(descriptors([](const View& x, const View& tile, const Barrier& landed) {
          tma_load(x(chunk(block_index(), 8), chunk(3, 64)), tile(chunk(1, 8)), landed);
          tma_load(x(chunk(5, 16), chunk(1, 64)), tile, landed, {.multicast = ClusterAxes::x});
          tma_prefetch(x(chunk(2, 8), chunk(2, 64)));
        }) == 1);
  CHECK(descriptors([](const View& x, const View& tile, const Barrier& landed) {
          tma_load(x(chunk(0, 16), chunk(0, 64)), tile, landed);
          const View swizzled = shared("swizzled", bf16, {8, 64}, swizzle(128));
          tma_load(x(chunk(0, 8), chunk(0, 64)), swizzled, landed);
          tma_prefetch(x(chunk(1, 8), chunk(0, 64)), swizzled);
        }) == 3);
}

TEST_CASE("tiles put their counts first, in global and in swizzled shared views") {
  const Buffer y = poisoned(f32, {2, 2, 4, 8, 16});
  const Buffer z = poisoned(f32, {2, 2, 1, 8, 64});
  launch(kernel([](Signature& sig) {
           block(128);
           const View x = sig.input("x", f32, {2, 16, 64});
           CHECK(x.tiled({5, 24}, Rounding::down).shape() == Shape{2, 3, 2, 5, 24});
           const View tile = shared("tile", f32, {2, 16, 64}, swizzle(128));
           const Barriers landed("landed", 1, 1);
           tma_load(x.tiled({8, 32}), tile.tiled({8, 32}), landed[0]);
           landed[0].wait(0);
           copy(tile.tiled({8, 16}), sig.output("y", f32, {2, 2, 4, 8, 16}, aligned()));
           copy(tile.tiled({8, 64}), sig.output("z", f32, {2, 2, 1, 8, 64}, aligned()));
         }),
         {device().upload(f32, {2, 16, 64}, counting(2048)), y, z});
  check_equal(y.read(), tabulate(2048, [](int64_t at) {
                const int64_t row = at / 512 * 8 + at / 16 % 8;
                return static_cast<double>(row * 64 + at / 128 % 4 * 16 + at % 16 + 1);
              }));
  check_equal(z.read(), counting(2048));
}

TEST_CASE("a launch checks that a run-time extent is whole tiles, or one short tile") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    load_and_show(sig, sig.input("x", f32, {sig.dim("n")})(range(0, 16)).tiled({8}));
  });
  const Buffer y = poisoned(f32, {2, 8});
  for (const int64_t n : {0, 5, 8, 24}) {
    launch(recorded, {device().upload(f32, {n}, counting(n)), y});
    check_equal(y.read(), tabulate(16, [&](int64_t at) { return at < n ? static_cast<double>(at + 1) : 0; }));
  }
  check_refused([&] { launch(recorded, {poisoned(f32, {12}), y}); }, {"tiles of 8", "extent", "is 12"});
}

TEST_CASE("above five dimensions the outer ones fuse, and each still clips") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    const View x = sig.input("x", f32, {sig.dim("a"), 2, sig.dim("c"), 2, 2, 2, 4});
    load_and_show(sig, x(1, sig.scalar("b", i32), 2));
  });
  CHECK(recorded.plan().tensor_maps.at(0).axes.size() == 5);
  const Buffer x = device().upload(f32, {3, 2, 3, 2, 2, 2, 4}, counting(576));
  for (const int b : {1, 2, -1}) {
    const Buffer y = poisoned(f32, {2, 2, 2, 4});
    launch(recorded, {x, b, y});
    check_equal(y.read(), tabulate(32, [&](int64_t at) { return b == 1 ? static_cast<double>(11 * 32 + at + 1) : 0; }));
  }
}

TEST_CASE("a dimension with stride 0 repeats its row") {
  const Buffer x = device().upload(f32, {8}, counting(8));
  const Buffer y = poisoned(f32, {4, 8});
  launch(kernel([](Signature& sig) {
           block(32);
           load_and_show(sig, sig.input("x", f32, {4, 8}));
         }),
         {Tensor(x.data, f32, {4, 8}, {0, 1}), y});
  check_equal(y.read(), tabulate(32, [](int64_t at) { return static_cast<double>(at % 8 + 1); }));
}

TEST_CASE("one elected lane of each warpgroup issues a copy, or each caller whose condition holds") {
  const Buffer y = device().upload(f32, {3, 32}, Numbers(96));
  launch(kernel([](Signature& sig) {
           block(256);
           const View tile = staged(sig.input("x", f32, {32}));
           const View sums = sig.in_out("y", f32, {3, 32});
           tma_store(tile, sums[0], {.arrive = false, .combine = Combine::add});
           tma_store(tile, sums[1], {.arrive = false, .combine = Combine::add, .when = warp_index() >= 4});
           tma_store(tile, sums[2], {.issuer = Issuer::caller, .combine = Combine::add, .when = thread_index() < 3});
           wait_stores_read(0);
         }),
         {device().upload(f32, {32}, counting(32)), y});
  check_equal(y.read(), tabulate(96, [](int64_t at) {
                return static_cast<double>((at % 32 + 1) * std::array{2, 1, 3}[at / 32]);
              }));
}

TEST_CASE("tiles stream through two stages, with the bytes posted by the caller and stores waited for in groups") {
  for (const bool linear : {false, true}) {
    const Buffer y = poisoned(f32, {20, 16});
    launch(kernel([&](Signature& sig) {
             block(128);
             const View x = sig.input("x", f32, {20, 16}).tiled({4, 16});
             const View out = sig.output("y", f32, {20, 16}).tiled({4, 16});
             const View stages = shared("stages", f32, {2, 4, 16});
             const Barriers full("full", 2, 1);
             for_(5, [&](Value step) {
               const Value stage = step & 1;
               wait_stores_read(1);
               sync_warpgroup();
               if_(elect_one_of(128), [&] { full[stage].arrive_expecting(copy_bytes(stages[stage])); });
               if (linear) bulk_load(x(step, 0), stages[stage], full[stage], {.arrive = false});
               if (!linear) tma_load(x(step, 0), stages[stage], full[stage], {.arrive = false});
               full[stage].wait(step >> 1 & 1);
               linear ? bulk_store(stages[stage], out(4 - step, 0)) : tma_store(stages[stage], out(4 - step, 0));
             });
             wait_stores(0);
           }),
           {device().upload(f32, {20, 16}, counting(320)), y});
    check_equal(y.read(), tabulate(320, [](int64_t at) {
                  const int64_t tile = 4 - at / 64;
                  return static_cast<double>(tile * 64 + at % 64 + 1);
                }));
  }
}

TEST_CASE("reducing stores combine every type that the hardware can, with and without a descriptor") {
  for (const DType type : {f16, bf16, f32, i32, u32, i64, u64}) {
    INFO(to_string(type));
    const std::vector<Combine> combines = reductions_of(type);
    const int64_t rows = 2 * std::ssize(combines);
    const int low = type.is_integer() && !type.is_signed() ? 0 : -9;
    const Numbers x = random_integers(64, low, 9, 1);
    const Numbers old = random_integers(rows * 64, low, 9, 2);
    const Buffer y = device().upload(type, {rows, 64}, old);
    launch(kernel([&](Signature& sig) {
             block(32);
             const View tile = staged(sig.input("x", type, {64}));
             const View out = sig.in_out("y", type, {rows, 64});
             for (int64_t row = 0; const Combine combine : combines) {
               tma_store(tile, out[row++], {.combine = combine});
               bulk_store(tile, out[row++], {.combine = combine, .eviction = Eviction::last});
             }
             wait_stores(0);
           }),
           {device().upload(type, {64}, x), y});
    check_equal(y.read(),
                tabulate(rows * 64, [&](int64_t at) { return combined(combines[at / 128], old[at], x[at % 64]); }));
  }
}

TEST_CASE("a multicast reaches the blocks that differ along its axes, and no others") {
  for (const ClusterAxes axes : {ClusterAxes::x, ClusterAxes::y, ClusterAxes::xz, ClusterAxes::all}) {
    const int others = 7 & ~static_cast<int>(axes);
    const Buffer y = poisoned(f32, {8, 2, 4, 32});
    launch(kernel([&](Signature& sig) {
             cluster(2, 2, 2);
             block(32);
             const View x = sig.input("x", f32, {8, 2, 4, 32});
             const View tile = shared("tile", f32, {2, 4, 32}, swizzle(128));
             const Barriers landed("landed", 1, 1);
             const Value source = cluster_rank(static_cast<ClusterAxes>(others));
             tma_prefetch(x[source], tile, {.multicast = axes});
             tma_load(x[source], tile, landed[0], {.multicast = axes});
             landed[0].wait(0);
             copy(tile, sig.output("y", f32, {8, 2, 4, 32}, aligned())[cluster_rank()]);
             sync_cluster();
           }),
           {device().upload(f32, {8, 2, 4, 32}, counting(2048)), y});
    check_equal(y.read(), tabulate(2048, [&](int64_t at) {
                  int64_t source = 0;
                  for (int axis = 2; axis >= 0; --axis) {
                    if ((others >> axis & 1) != 0) source = source * 2 + (at / 256 >> axis & 1);
                  }
                  return static_cast<double>(source * 256 + at % 256 + 1);
                }));
  }
}

TEST_CASE("a prefetch needs no buffer, may lie outside, and changes nothing") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    const View x = sig.input("x", f32, {sig.dim("rows"), 8});
    tma_prefetch(x(range(2, 4)), {}, {.eviction = Eviction::last});
    tma_prefetch(x(range(100, 4)).transposed());
    load_and_show(sig, x(range(0, 4)));
  });
  check_mentions(emit(recorded, Stage::ptx), {"cp.async.bulk.prefetch.tensor.2d.L2.global.tile"});
  CHECK(recorded.plan().tensor_maps.size() == 1);
  const Buffer y = poisoned(f32, {4, 8});
  launch(recorded, {device().upload(f32, {4, 8}, counting(32)), y});
  check_equal(y.read(), counting(32));
}

TEST_CASE("bulk copies take their size at run time, and launches check it") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    const Value n = sig.dim("n");
    const View x = sig.input("x", f32, {n});
    const View y = sig.in_out("y", f32, {64});
    const View buffer = shared("buffer", f32, {32});
    const Barriers landed("landed", 1, 1);
    bulk_load(x, buffer, landed[0], {.eviction = Eviction::first});
    landed[0].wait(0);
    bulk_store(buffer, y(range(4, n)), {.combine = Combine::add});
    wait_stores(0);
  });
  for (const int64_t n : {0, 4, 32}) {
    const Buffer y = device().upload(f32, {64}, Numbers(64, 0.5));
    launch(recorded, {device().upload(f32, {n}, counting(n)), y});
    check_equal(y.read(), tabulate(64, [&](int64_t at) { return at >= 4 && at < n + 4 ? at - 2.5 : 0.5; }));
  }
  const Buffer y = poisoned(f32, {64});
  const Buffer x = poisoned(f32, {40});
  check_refused([&] { launch(recorded, {x.slice(0, 0, 6), y}); }, {"size in bytes", "multiple of 16", "is 24"});
  check_refused([&] { launch(recorded, {x, y}); }, {"40 positions", "'buffer'"});
  check_refused([&] { launch(recorded, {x.slice(0, 1, 8), y}); }, {"address of 'x'", "multiple of 16"});
}

TEST_CASE("a bulk copy takes short rows if they are dense, which launches check") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    grid(2);
    const Slice rows = chunk(block_index(), 2);
    const View x = sig.input("x", f32, {4, 2});
    const View buffer = shared("buffer", f32, {2, 2});
    const Barriers landed("landed", 1, 1);
    bulk_load(x(rows), buffer, landed[0]);
    landed[0].wait(0);
    bulk_store(buffer, sig.output("y", f32, {4, 2})(rows));
    wait_stores(0);
  });
  const Buffer y = poisoned(f32, {4, 2});
  launch(recorded, {device().upload(f32, {4, 2}, counting(8)), y});
  check_equal(y.read(), counting(8));
  check_refused([&] { launch(recorded, {poisoned(f32, {4, 4}).slice(1, 0, 2), y}); }, {"dense", "'x'", "stride 4"});
}

TEST_CASE("the simulator finds a bulk store whose source is overwritten too early, or not fenced") {
  const auto found = [](bool fences, bool waits) {
    return findings([&](Signature& sig) {
      block(32);
      const View buffer = shared("buffer", f32, {32});
      fill(buffer, 1.0);
      if (fences) fence_async_proxy();
      sync_block();
      bulk_store(buffer, sig.output("y", f32, {32}));
      wait_stores_read(waits ? 0 : 1);
      sync_block();
      fill(buffer, 2.0);
      wait_stores(0);
    });
  };
  CHECK(found(true, true).empty());
  CHECK(found(false, true).at(0).kind == Finding::Kind::unfenced_read);
  CHECK(found(true, false).at(0).kind == Finding::Kind::race);
}

TEST_CASE("launches refuse tensors that TMA cannot describe") {
  const Kernel recorded = kernel([](Signature& sig) {
    block(32);
    const View x = sig.in_out("x", i8, {sig.dim("rows", {.type = i64}), sig.dim("cols")});
    const View tile = shared("tile", i8, {8, 64});
    fill(tile, 1);
    fence_async_proxy();
    sync_block();
    tma_store(tile, x(range(0, 8), range(sig.scalar("first", i32), 64)));
    wait_stores(0);
  });
  const Buffer x = device().upload(i8, {32, 512}, Numbers(32 * 512));
  const auto refused = [&](const Tensor& tensor, int first, const std::vector<std::string>& parts) {
    check_refused([&] { launch(recorded, {tensor, first}); }, parts);
  };
  refused(x.slice(1, 0, 466), 448, {"'x'", "466", "16 bytes"});
  refused(x.slice(1, 2, 64), 0, {"'x'", "2 bytes past"});
  refused(Tensor(x.data, i8, {8, 64}, {511, 1}), 0, {"'x'", "511", "multiple of 16"});
  refused(Tensor(x.data, i8, {2, 64}, {int64_t{1} << 40, 1}), 0, {"'x'", "2^40"});
  refused(Tensor(x.data, i8, {int64_t{1} << 31, 64}), 0, {"dimension 0 of 'x'", "2147483648"});
  refused(x, 2, {"start", "multiple of 16", "is 2"});
  launch(recorded, {x.slice(1, 0, 464), 448});
  check_equal(x.read(), tabulate(32 * 512, [](int64_t at) { return at < 4096 && at % 512 / 16 == 28 ? 1 : 0; }));
}

TEST_CASE("views refuse transforms that make no sense") {
  const Refusal refused;
  refused([](auto& x, auto&, auto&) { x.permuted({0, 0}); }, {"[0, 0]", "not a permutation"});
  refused([](auto& x, auto&, auto&) { x.tiled({8, 8, 8}); }, {"[8, 8, 8]", "no more dimensions"});
  refused([](auto& x, auto&, auto&) { x[0].tiled({8, 8}); }, {"[8, 8]", "no more dimensions"});
  refused([](auto& x, auto&, auto&) { x.tiled({0}); }, {"positive"});
  refused([](auto& x, auto&, auto&) { x.tiled({24}); }, {"tiles of 24", "extent", "is 64"});
  refused([](auto& x, auto&, auto&) { x(all, range(0, 24)).tiled({16}); }, {"tiles of 16", "size", "is 24"});
  refused([](auto& x, auto&, auto&) { x(all, range(8, 32)).tiled({16}, Rounding::down); }, {"start", "is 8"});
  refused([](auto& x, auto&, auto&) { x(all, range(block_index(), 32)).tiled({16}); }, {"start", "assume_multiple"});
  refused([](auto& x, auto&, auto&) { x.address({1}); }, {"2 dimensions", "index has 1"});
  refused([](auto& x, auto&, auto&) { x(0, 0, 0); }, {"2 dimensions", "3 slices"});
  refused([](auto&, auto& tile, auto&) { tile(range(60, 8)); }, {"8 positions from 60", "outside"});
  Refusal{.buffer = {8, 192}, .swizzle = 128}([](auto&, auto& tile, auto&) { tile.tiled({48}); }, {"48", "straddle"});
}

TEST_CASE("TMA refuses copies that it cannot do") {
  const Refusal refused;
  const auto load = [](const View& x, const View& tile, const Barrier& b) { tma_load(x, tile, b); };
  const auto multicast_load = [](auto& x, auto& tile, auto& b) { tma_load(x, tile, b, {.multicast = ClusterAxes::x}); };
  refused([](auto& x, auto& tile, auto& b) { tma_load(tile, x, b); }, {"from global memory to shared"});
  refused([](auto& x, auto& tile, auto& b) { tma_load(x(range(0, 8)), tile, b); }, {"bf16[8, 64]", "bf16[64, 64]"});
  refused([](auto& x, auto&, auto& b) { tma_load(x, shared("other", f16, {64, 64}), b); }, {"one type", "f16"});
  refused([](auto& x, auto& tile, auto& b) { tma_load(x.transposed(), tile, b); }, {"innermost", "stride 1"});
  refused([](auto& x, auto& tile, auto& b) { tma_load(x(all, range(2, 64)), tile, b); }, {"16 bytes", "is 2"});
  refused([](auto& x, auto& tile, auto& b) { tma_load(x, tile, b, {.combine = Combine::add}); }, {"only a store"});
  refused([](auto& x, auto& tile, auto& b) { tma_load(x, tile, b, {.l2_promotion = 32}); }, {"promotion of 32"});
  refused([](auto& x, auto& tile, auto&) { tma_store(tile, x, {.multicast = ClusterAxes::x}); }, {"only a load"});
  refused([](auto& x, auto& tile, auto&) { tma_store(tile, x(range(constant(i32, -1), 64))); }, {"negative", "-1"});
  refused([](auto& x, auto& tile, auto&) { tma_store(tile, x(range(0, block_index()))(range(0, 64))); },
          {"where the kernel computes"});
  refused([](auto& x, auto& tile,
             auto& b) { tma_load(global_view("moved", bf16, x.address({block_index(), 0}), {64, 64}), tile, b); },
          {"for TMA", "'moved'"});
  refused([](auto&, auto&, auto&) { wait_stores(-1); }, {"-1 groups"});
  Refusal{.tensor = {8, 4}, .buffer = {8, 4}}(load, {"8 bytes long", "multiple of 16"});
  Refusal{.type = i4, .tensor = {8, 33}, .buffer = {8, 33}}(load, {"whole number of bytes", "33"});
  Refusal{.swizzle = 128}(
      [](auto& x, auto& tile, auto& b) { tma_load(x(all, chunk(0, 32)), tile(all, chunk(0, 32)), b); },
      {"whole lines"});
  Refusal{.tensor = {3, 64}, .buffer = {3, 64}, .swizzle = 128}(multicast_load, {"among 2 blocks"});
  Refusal{.tensor = {2, 8}, .buffer = {2, 8}}(multicast_load, {"aligned to 128"});
  for (const auto& [type, combine] : {std::pair(f32, Combine::max), std::pair(f16, Combine::bit_or),
                                      std::pair(i64, Combine::increment), std::pair(i8, Combine::add)}) {
    Refusal{.type = type}([how = combine](auto& x, auto& tile, auto&) { tma_store(tile, x, {.combine = how}); },
                          {"no such reducing store", to_string(type)});
  }
  check_refused(
      [] {
        record("test", parse_target("sm_80"), [](Signature& sig) {
          block(32);
          tma_prefetch(sig.input("x", f32, {32}));
        });
      },
      {"sm_80", "sm_90", __FILE__});
}

TEST_CASE("bulk copies refuse what is not one aligned run") {
  const Refusal refused;
  refused([](auto& x, auto& tile, auto& b) { bulk_load(x(all, range(0, 8)), tile(all, range(0, 8)), b); }, {"dense"});
  refused([](auto& x, auto& tile, auto& b) { bulk_load(x(range(0, 8)), tile, b); }, {"one type and shape"});
  refused([](auto& x, auto& tile, auto& b) { bulk_load(x(0, range(0, 4)), tile(0, range(0, 4)), b); },
          {"size in bytes", "is 8"});
  refused([](auto& x, auto& tile, auto&) { bulk_store(tile(0, range(4, 8)), x(0, range(0, 8))); },
          {"16 bytes", "'tile'", "is 4"});
  refused([](auto& x, auto& tile, auto& b) { bulk_load(x, tile, b, {.multicast = ClusterAxes::x}); }, {"multicast"});
  Refusal{.swizzle = 128}([](auto& x, auto& tile, auto& b) { bulk_load(x, tile, b); }, {"no swizzle"});
}
