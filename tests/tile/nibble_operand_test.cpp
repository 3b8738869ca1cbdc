// 4-bit elements, loaded from shared memory in the layout of the 16-bit operand that they become.

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("4-bit operands load in whole vectors wherever their window allows") {
  const int swizzled = GENERATE(0, 64);
  const auto [first, depth, wide] = GENERATE(table<int, int, bool>({{32, 96, true}, {16, 64, false}, {0, 48, false}}));
  const DType type = swizzled == 0 ? u4 : i4;
  const Kernel widen = kernel([&](Signature& sig) {
    const View x = sig.input("x", type, {128, 128}, {.alignment = 16});
    const View y = sig.output("y", f16, {128, depth});
    block(128);
    const View window = shared("tile", type, {128, 128}, swizzle(swizzled))(all, range(first, depth));
    const Layout layout = Layout::operand(f16, 128, depth);
    // A thread reads only elements that it wrote, and writes only those that it read, so it needs no sync.
    store(load(x(all, range(first, depth)), layout), window);
    const Fragment elements = load(window, layout);
    store(elements, window);
    store(elements.to(f16), y);
  });
  const Numbers x = type == u4 ? random_integers(128 * 128, 0, 15) : random_integers(128 * 128, -8, 7);
  const Buffer y = poisoned(f16, {128, depth});
  launch(widen, {device().upload(type, {128, 128}, x), y});
  check_equal(y.read(), tabulate(y.size(), [&](int64_t at) { return x[at / depth * 128 + first + at % depth]; }));
  CHECK((emit(widen, Stage::ptx).find("ld.shared::cta.v4") != std::string::npos) == wide);
}
