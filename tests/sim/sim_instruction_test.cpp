// What the instructions do, one level beneath the tile library. On a GPU, these tests hold the models to the hardware.

#include "tests/sim/twins.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Column = std::pair<std::function<Value()>, std::function<int64_t(int64_t)>>;

/// Each thread of a one-dimensional grid computes each column's value; the host does so from the thread's number.
void check_columns(int threads, int blocks, const Body& set_up, const std::vector<Column>& columns,
                   SourceLine at = {}) {
  const int64_t count = int64_t{threads} * blocks;
  const Buffer y = poisoned(i32, {std::ssize(columns), count});
  const auto body = [&](Signature& sig) {
    const View out = sig.output("y", i32, {std::ssize(columns), count});
    block(threads);
    grid(blocks);
    set_up();
    for (int64_t row = 0; row < std::ssize(columns); ++row)
      out.store({row, block_index() * threads + thread_index()}, columns[row].first().to(i32));
  };
  launch(kernel(body), {y});
  check_equal(y.read(), tabulate(y.extents[0] * count, [&](int64_t i) { return columns[i / count].second(i % count); }),
              at);
}

/// Moves a box of 2 x 64 bytes between shared memory and the first `width` columns of 3 x 64 bytes, which count from 1.
/// Returns the side that was written. The box starts as 255s.
Numbers move_box(bool stores, int width, int row, int column) {
  const Buffer x = device().upload(u8, {3, 64}, tabulate(192, [](int64_t i) { return i + 1; }));
  const Buffer y = poisoned(u8, {128});
  const auto body = [&](Signature& sig) {
    const View tensor = sig.in_out("x", u8, {3, 64});
    const View image = sig.output("y", u8, {128});
    block(128);
    const View box = shared("box", u8, {128});
    const Barrier full = Barriers("full", 1, 1)[0];
    // Not marked as a store's, since launches would then refuse a width that the hardware oversteps.
    const Value map =
        tensor_map({.name = "x", .type = u8, .address = tensor.base, .dimensions = {{3, 64, 2}, {width, 1, 64, 1}}});
    box.store({thread_index()}, 255);
    fence_async_proxy();
    sync_block();
    if_(thread_index() == 0, [&] {
      if (stores) {
        instruction("tma.store", {2, Combine::none, Eviction::normal}, {map, box.address({0}), column, row});
        commit_stores();
        return wait_stores(0);
      }
      full.arrive_expecting(128);
      instruction("tma.load", {2, false, Eviction::normal}, {map, box.address({0}), full.address(), column, row});
    });
    if (!stores) full.wait(0);
    image.store({thread_index()}, box.load({thread_index()}));
  };
  launch(kernel(body), {x, y});
  return (stores ? x : y).read();
}

}  // namespace

TEST_CASE("threads know their place in the block, the cluster and the grid") {
  const Buffer y = poisoned(i32, {2, 4, 4, 8});
  const auto body = [](Signature& sig) {
    const View out = sig.output("y", i32, {2, 4, 4, 8});
    cluster(2, 2);
    block(8);
    grid(4, 4, 2);
    const auto in_cluster = [](int axis) { return instruction("index_in_cluster", {axis}, {})[0]; };
    out.store({block_index(2), block_index(1), block_index(0), thread_index()},
              in_cluster(0) + 10 * in_cluster(1) + 100 * instruction("cluster_rank", {}, {})[0] + 1000 * grid_size(2));
  };
  launch(kernel(body), {y});
  check_equal(y.read(), tabulate(256, [](int64_t i) {
                const int64_t x = i / 8 % 2;
                const int64_t row = i / 32 % 2;
                return x + 10 * row + 100 * (x + 2 * row) + 2000;
              }));
}

TEST_CASE("lanes shuffle, vote and elect") {
  const auto moved = [](int lane, Shuffle mode) { return [=] { return shuffle(thread_index(), lane, mode); }; };
  check_columns(64, 1, [] {},
                {{moved(7, Shuffle::index), [](int64_t t) { return t / 32 * 32 + 7; }},
                 {moved(3, Shuffle::up), [](int64_t t) { return t % 32 < 3 ? t : t - 3; }},
                 {moved(5, Shuffle::down), [](int64_t t) { return t % 32 > 26 ? t : t + 5; }},
                 {moved(9, Shuffle::butterfly), [](int64_t t) { return t ^ 9; }},
                 {[] { return shuffle(thread_index(), thread_index() + 33); },
                  [](int64_t t) { return t / 32 * 32 + (t + 1) % 32; }},
                 {[] { return ballot(thread_index() % 40 < 3); }, [](int64_t t) { return t < 32 ? 7 : 7 << 8; }},
                 {[] { return ballot(elect_one()); }, [](int64_t) { return 1; }}});
}

TEST_CASE("each kind of barrier passes data between the threads that it joins") {
  const auto swapped = [](int mask, const Body& barrier) {
    return Column{[=] {
                    const View words = shared("words", i32, {128});
                    words.store({thread_index()}, thread_index());
                    barrier();
                    return words.load({thread_index() ^ mask});
                  },
                  [=](int64_t t) { return t ^ mask; }};
  };
  const auto named = [] {
    const NamedBarrier pair("pair", 64, 4);
    pair.arrive(warp_index() ^ 1);
    pair.sync(warp_index());
  };
  const auto waited = [] {
    const Barrier all = Barriers("all", 1, 128, {.publish = false})[0];
    sync_block();
    all.arrive();
    all.wait(0);
    all.arrive();
    while_([&] { return !all.try_wait(1); }, [] {});
  };
  const auto flagged = [] {
    const View count = shared("count", i32, {1});
    count.store({0}, 0, {.when = thread_index() == 0});
    sync_block();
    fence(Scope::block);
    count.atomic(Combine::add, {0}, 1);
    while_([&] { return count.load({0}, {.order = Order::relaxed}) < 128; }, [] {});
    fence(Scope::block, Order::seq_cst);
  };
  check_columns(128, 1, [] {},
                {swapped(31, [] { sync_warp(); }), swapped(127, [] { sync_block(); }), swapped(32, named),
                 swapped(96, waited), swapped(64, flagged)});
}

TEST_CASE("the blocks of a cluster reach each other's shared memory and barriers") {
  const auto exchange = [] {
    const View words = shared("words", i32, {2, 32});
    const Barrier full = Barriers("full", 1, 32)[0].with_scope(Scope::cluster);
    const Value next = (cluster_rank() + 1) % 4;
    words.in_block(next).store({0, thread_index()}, block_index());
    full.in_block(next).arrive();
    full.wait(0);
    words.store({1, thread_index()}, 10 * block_index());
    sync_cluster();
    const Value sum = words.load({0, thread_index()}) + words.in_block(next).load({1, thread_index()});
    sync_cluster();
    return sum;
  };
  const auto expected = [](int64_t t) { return t / 128 * 44 + (t / 32 + 3) % 4 + 10 * ((t / 32 + 1) % 4); };
  check_columns(32, 8, [] { cluster(4); }, {{exchange, expected}});
}

TEST_CASE("a role that grows gets the registers that another gives up") {
  const Buffer y = poisoned(i32, {384});
  const auto body = [](Signature& sig) {
    const View out = sig.output("y", i32, {384});
    role("large", {.warps = 8, .registers = 232}, [&] { out.store({thread_index()}, 1); });
    role("small", {.warps = 4, .registers = 40}, [&] { out.store({thread_index()}, 2); });
  };
  launch(kernel(body), {y});
  check_equal(y.read(), tabulate(384, [](int64_t i) { return i < 256 ? 1 : 2; }));
}

TEST_CASE("loads and stores of each width move their bytes and no others") {
  const Buffer x = device().upload(u8, {80}, tabulate(80, [](int64_t i) { return i; }));
  const Buffer y = poisoned(u8, {80});
  const auto body = [](Signature& sig) {
    const View from = sig.input("x", u8, {80}, {.alignment = 16});
    const View to = sig.output("y", u8, {80}, {.alignment = 16});
    block(1);
    const View between = shared("between", u8, {80});
    for (int log = 0; log < 5; ++log) {
      between.store_run({16 * log}, from.load_run({16 * log}, 1 << log));
      to.store_run({16 * log}, between.load_run({16 * log}, 1 << log));
    }
  };
  launch(kernel(body), {x, y});
  check_equal(y.read(), tabulate(80, [](int64_t i) { return i % 16 < 1 << i / 16 ? i : 255; }));
}

TEST_CASE("atomics return what was there and leave the combination") {
  struct Case {
    Combine combine;
    DType type;
    int before, value, after;
  };
  std::vector<Column> columns;
  for (const Case& each : {Case{Combine::add, i32, 6, -9, -3},
                           {Combine::add, f32, 6, -9, -3},
                           {Combine::add, i64, 6, -9, -3},
                           {Combine::min, i32, 6, -9, -9},
                           {Combine::max, i32, 6, -9, 6},
                           {Combine::max, u32, 6, -9, -9},
                           {Combine::bit_and, i32, 6, 3, 2},
                           {Combine::bit_or, i32, 6, 3, 7},
                           {Combine::bit_xor, i32, 6, 3, 5},
                           {Combine::increment, u32, 6, 7, 7},
                           {Combine::increment, u32, 6, 6, 0},
                           {Combine::decrement, u32, 6, 7, 5},
                           {Combine::decrement, u32, 0, 7, 7},
                           {Combine::exchange, i32, 6, 3, 3},
                           {Combine::compare_exchange, i32, 6, 6, 50},
                           {Combine::compare_exchange, i32, 6, 3, 6}}) {
    const auto run = [each] {
      const View cell = shared("cell", each.type, {1});
      const Value value = constant(i32, each.value).to(each.type);
      cell.store({0}, each.before);
      const Value old = each.combine == Combine::compare_exchange ? cell.compare_exchange({0}, value, 50)
                                                                  : cell.atomic(each.combine, {0}, value);
      return 1000 * old.to(i32) + cell.load({0}).to(i32);
    };
    columns.emplace_back(run, [each](int64_t) { return 1000 * each.before + each.after; });
  }
  check_columns(1, 1, [] {}, columns);
}

TEST_CASE("ldmatrix and stmatrix give each lane a pair from each 8 x 8 matrix") {
  std::vector<Column> columns;
  for (const bool transposed : {false, true}) {
    // The position, among 4 x 8 x 8 elements, of one half of a lane's word of a matrix.
    const auto position = [transposed](int64_t lane, int64_t matrix, int64_t half) {
      const int64_t along = lane % 4 * 2 + half;
      return matrix * 64 + (transposed ? along * 8 + lane / 4 : lane / 4 * 8 + along);
    };
    const auto loaded = [transposed] {
      const View rows = shared("rows", u16, {32, 8});
      for (int column = 0; column < 8; ++column)
        rows.store({thread_index(), column}, (thread_index() * 8 + column).to(u16));
      sync_warp();
      return instruction("ldmatrix", {4, transposed}, {rows.address({thread_index(), 0})})[3];
    };
    columns.emplace_back(loaded, [=](int64_t lane) { return position(lane, 3, 0) | position(lane, 3, 1) << 16; });
    const auto stored = [transposed] {
      const View rows = shared("rows", u16, {16, 8});
      const Value word = (thread_index() * 0x20002 + 0x10000).to(u32);
      instruction("stmatrix", {2, transposed}, {rows.address({thread_index() % 16, 0}), ~word, word});
      sync_warp();
      return rows.load({8 + thread_index() / 8, thread_index() % 8});
    };
    columns.emplace_back(stored, [=](int64_t element) {
      int64_t source = 0;
      while (position(source / 2, 0, source % 2) != element) ++source;
      return source;
    });
  }
  check_columns(32, 1, [] {}, columns);
}

TEST_CASE("a TMA load gives zeros past each edge") {
  for (const auto& [width, row, column] : {std::tuple(50, 0, 0), {64, -1, -16}, {64, 2, 32}}) {
    check_equal(move_box(false, width, row, column), tabulate(128, [w = width, r = row, c = column](int64_t i) {
                  const int64_t y = r + i / 64;
                  const int64_t x = c + i % 64;
                  return y >= 0 && y < 3 && x >= 0 && x < w ? y * 64 + x + 1 : 0;
                }));
  }
}

TEST_CASE("a TMA store clips to whole rows, and to whole pieces of 16 bytes") {
  check_equal(move_box(true, 50, 0, 0), tabulate(192, [](int64_t i) { return i < 128 ? 255 : i + 1; }));
  check_equal(move_box(true, 48, 2, 16),
              tabulate(192, [](int64_t i) { return i >= 128 + 16 && i < 128 + 48 ? 255 : i + 1; }));
}

TEST_CASE("bulk loads end on a barrier that was told their bytes in two parts") {
  const Buffer x = device().upload(i32, {64}, tabulate(64, [](int64_t i) { return i; }));
  const Buffer y = poisoned(i32, {32});
  const auto body = [](Signature& sig) {
    const View from = sig.input("x", i32, {64}, {.alignment = 16});
    const View to = sig.output("y", i32, {32});
    block(32);
    const View words = shared("words", i32, {32});
    const Barrier full = Barriers("full", 1, 1)[0];
    if_(elect_one(), [&] {
      full.expect(48);
      instruction("bulk.load", {Eviction::normal}, {words.address({0}), from.address({4}), 48, full.address()});
      full.arrive_expecting(80);
      instruction("bulk.load", {Eviction::first}, {words.address({12}), from.address({40}), 80, full.address()});
    });
    full.wait(0);
    to.store({thread_index()}, words.load({thread_index()}));
  };
  launch(kernel(body), {x, y});
  check_equal(y.read(), tabulate(32, [](int64_t i) { return i < 12 ? i + 4 : i + 28; }));
}
