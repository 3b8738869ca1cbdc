#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("a row scheduler deals out each tile once, and a causal one gives each block as much work") {
  constexpr int kTiles = 8, kLayers = 3, kBlocks = 4;
  const bool causal = GENERATE(false, true);
  const Buffer visits = device().upload(i32, {kLayers, kTiles}, Numbers(size_t{kLayers} * kTiles));
  const Buffer work = device().upload(i32, {kBlocks + 1}, Numbers(kBlocks + 1));
  const Kernel recorded = kernel([&](Signature& sig) {
    const View counts = sig.in_out("visits", i32, {kLayers, kTiles});
    const View totals = sig.in_out("work", i32, {kBlocks + 1});
    block(1);
    // So large that an SM holds one block.
    shared("ballast", u8, {target().shared_bytes - 1024});
    RowScheduler(sig.scalar("rows", i32), 16, {.layers = kLayers, .causal = causal}).for_each([&](const Tile& tile) {
      counts.atomic(Combine::add, {tile.layer, tile.rows.start / 16}, 1);
      totals.atomic(Combine::add, {block_index()}, causal ? Operand(tile.rows.start / 16 + 1) : Operand(1));
    });
  });
  launch(recorded, {visits, work, 16 * kTiles - 5}, {.max_sms = kBlocks});
  check_equal(visits.read(), Numbers(size_t{kLayers} * kTiles, 1));
  const double each = causal ? 27 : 6;
  check_equal(work.read(), {each, each, each, each, 0});
}

TEST_CASE("a grouped scheduler covers each group's rows once, with that group as the layer") {
  const Numbers sizes{5, 0, 33, -2, 16, 100};
  const Buffer owners = device().upload(i32, {64, 2}, Numbers(128));
  const Kernel recorded = kernel([&](Signature& sig) {
    const GroupedScheduler tiles(sig.input("sizes", i32, {6}), {64, 16}, {16, 8});
    const View marks = sig.in_out("owners", i32, {64, 2});
    block(32);
    tiles.for_each([&](const Tile& tile, const Value& end) {
      const Value row = tile.rows.start + thread_index();
      if_((row < end) & (thread_index() < 16),
          [&] { marks.atomic(Combine::add, {row, tile.cols.start / 8}, tile.layer + 1); });
    });
  });
  launch(recorded, {device().upload(i32, {6}, sizes), owners}, {.max_sms = 1});
  Numbers expected;
  for (const auto& [group, rows] : {std::pair(0, 5), std::pair(2, 33), std::pair(4, 16), std::pair(5, 10)})
    expected.resize(expected.size() + size_t{2} * rows, group + 1);
  check_equal(owners.read(), expected);
}

TEST_CASE("schedulers refuse sizes and tiles that make no sense") {
  check_not_recorded([](Signature&) { RowScheduler(64, 0); }, {"positive tile", "0 rows"});
  check_not_recorded([](Signature& sig) { GroupedScheduler(sig.input("sizes", i64, {2}), {8, 8}, {8, 8}); },
                     {"one dimension of i32", "sizes"});
}
