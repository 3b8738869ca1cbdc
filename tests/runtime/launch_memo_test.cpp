#include "runtime/launch_memo.h"

#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("a remembered launch is found only by the very same arguments") {
  detail::LaunchMemo<int> memo(Plan(), 0);
  std::array<float, 2> memory{};
  const Tensor x(memory.data(), f32, {3, 64});
  const auto found = [&](const std::vector<Argument>& arguments, int max_sms = 0) {
    int value = 0;
    memo.find(max_sms, arguments, [&](int stored) { value = stored; });
    return value;
  };
  CHECK(found({x, 0.5, x}) == 0);
  memo.store(0, std::vector<Argument>{x, 0.5, x}, [](int& stored) { stored = 7; });
  CHECK(found({x, 0.5, x}) == 7);
  CHECK(found({x, 0.5, x}, 4) == 0);
  CHECK(found({x, 0.25, x}) == 0);
  CHECK(found({x, std::bit_cast<int64_t>(0.5), x}) == 0);
  CHECK(found({x, 0.5}) == 0);
  CHECK(found(std::vector<Argument>(100, x)) == 0);
  for (const Tensor& other : {Tensor(&memory[1], f32, {3, 64}), Tensor(x.data, i32, {3, 64}), x.slice(0, 0, 2),
                              Tensor(x.data, f32, {3, 64}, {128, 1}), Tensor(x.data, f32, {3, 64}, {}, 1)}) {
    CHECK(found({x, 0.5, other}) == 0);
  }
  // A slot in use is left alone.
  CHECK(memo.find(0, std::vector<Argument>{x, 0.5, x}, [&](int) { CHECK(found({x, 0.5, x}) == 0); }));
}

TEST_CASE("repeated launches see new data, and keep their own tensors") {
  const Executable copy = compile(samples::tma_copy(device().target(), f32), device());
  const std::array from{poisoned(f32, {40, 64}), poisoned(f32, {70, 32})};
  const std::array to{poisoned(f32, {40, 64}), poisoned(f32, {70, 32})};
  for (int turn = 0; turn < 6; ++turn) {
    const Numbers values = random_integers(from[turn % 2].size(), -99, 99, turn);
    from[turn % 2].write(values);
    copy(Stream(), from[turn % 2], to[turn % 2]);
    check_equal(to[turn % 2].read(), values);
  }
  check_refused([&] { copy(Stream(), from[0], to[1]); }, {"dimension 0 of argument 'y'"});
}
