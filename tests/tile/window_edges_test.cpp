// Windows that the kernel places on a tensor: their parts must not reach the rows after them.

#include <cmath>

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int64_t kRows = 160, kCols = 136;

/// Each element's own row and column, as a number that f32 and f16 hold.
Fragment marks(DType type) {
  const Layout layout = Layout::accumulator(64, kCols);
  return (coordinates(layout, 0) * 8 + coordinates(layout, 1)).to(type);
}

/// What `marks` leaves in a poisoned matrix when it is stored in each of these runs of rows.
Numbers marked(const std::vector<std::pair<int64_t, int64_t>>& runs) {
  Numbers matrix(kRows * kCols, NAN);
  for (const auto& [first, count] : runs) {
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t col = 0; col < kCols; ++col) matrix[(first + row) * kCols + col] = row * 8 + col;
    }
  }
  return matrix;
}

}  // namespace

TEST_CASE("a part that is wider than its window clips at the window's end") {
  const Buffer x = device().upload(i32, {12}, tabulate(12, [](int64_t at) { return at + 1; }));
  const Buffer seen = poisoned(i32, {32});
  launch(kernel([](Signature& sig) {
           const View window = sig.in_out("x", i32, {12})(chunk(block_index() + 1, 4));
           const View out = sig.output("seen", i32, {32});
           block(32);
           const Layout layout = Layout::strided({32}, 1, 32);
           const Fragment read = load(window(range(0, 32)), layout);
           store(read, out);
           sync_block();
           store(-read, window(range(0, 32)));
           sync_block();
           window(range(3, 2)).store({1}, 99);
         }),
         {x, seen});
  check_equal(seen.read(), tabulate(32, [](int64_t at) { return at < 4 ? at + 5 : 0; }));
  check_equal(x.read(), {1, 2, 3, 4, -5, -6, -7, -8, 9, 10, 11, 12});
}

TEST_CASE("a range is not cut further where its end would be lost") {
  const std::vector<std::string> advice{"past the end of its range", "x(outer)(inner)"};
  check_not_recorded([](Signature&) { range(0, block_index())(chunk(0, 64)); }, advice);
  check_not_recorded([](Signature&) { chunk(block_index(), 4)(range(0, 64)); }, advice);
  check_not_recorded([](Signature&) { chunk(block_index(), 4)(4); }, advice);
}

TEST_CASE("TileStore stops at an edge that the kernel computed, between stores by TMA") {
  const DType type = GENERATE(f16, f32);
  const int count = GENERATE(0, 21);
  const Buffer y = poisoned(type, {kRows, kCols});
  launch(kernel([&](Signature& sig) {
           const View out = sig.output("y", type, {kRows, kCols}, {.alignment = 16});
           const Value rows = sig.input("count", i32, {}).load({});
           block(128);
           TileStore write({.buffers = 3});
           write(marks(type), out(range(0, 64)));
           write(marks(type), out(range(67, rows))(range(0, 64)));
           write(marks(type), out(range(96, 64)));
         }),
         {y, device().upload(i32, {}, {static_cast<double>(count)})});
  check_equal(y.read(), marked({{0, 64}, {67, count}, {96, 64}}));
}

TEST_CASE("TileStore stops at such an edge of a transposed view") {
  const Buffer y = poisoned(f16, {kCols, kRows});
  launch(kernel([](Signature& sig) {
           const View out = sig.output("y", f16, {kCols, kRows}).transposed();
           block(128);
           TileStore()(marks(f16), out(range(3, block_index() + 37))(range(0, 64)));
         }),
         {y});
  const Numbers upright = marked({{3, 37}});
  check_equal(y.read(), tabulate(y.size(), [&](int64_t at) { return upright[at % kRows * kCols + at / kRows]; }));
}

TEST_CASE("TileStore refuses to combine up to such an edge") {
  check_not_recorded(
      [](Signature& sig) {
        const View out = sig.output("y", f32, {kRows, kCols});
        TileStore({.combine = Combine::add})(marks(f32), out(range(0, block_index()))(range(0, 64)));
      },
      {"clips only at edges that the host knows"});
}
