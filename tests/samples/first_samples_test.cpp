#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("vector_add is right at every length, and writes nothing past the end") {
  for (const DType type : {f32, bf16, i32}) {
    for (const int64_t n : {0, 1, 256, 700}) {
      const Numbers x = random_integers(n, -100, 100, 1);
      const Numbers y = random_integers(n, -100, 100, 2);
      const Buffer z = device().upload(type, {n + 3}, Numbers(n + 3, 7));
      launch(samples::vector_add(device().target(), type),
             {device().upload(type, {n}, x), device().upload(type, {n}, y), z.slice(0, 0, n)});
      check_equal(z.read(), tabulate(n + 3, [&](int64_t i) { return i < n ? x[i] + y[i] : 7; }));
    }
  }
}

TEST_CASE("tma_copy is right on ragged shapes") {
  for (const DType type : {u8, bf16, f32}) {
    for (const Shape& shape : {Shape{1, 16}, Shape{32, 256}, Shape{70, 528}}) {
      const Numbers x = random_integers(element_count(shape), 0, 200);
      const Buffer y = poisoned(type, shape);
      launch(samples::tma_copy(device().target(), type), {device().upload(type, shape, x), y});
      check_equal(y.read(), x);
    }
  }
}

TEST_CASE("a TMA store never touches the columns beside its tensor") {
  const Kernel copy = samples::tma_copy(device().target(), i8);
  const Buffer x = device().upload(i8, {32, 512}, Numbers(32 * 512, 5));
  const Buffer y = poisoned(i8, {32, 512});
  check_refused([&] { launch(copy, {x.slice(1, 0, 466), y.slice(1, 0, 466)}); },
                {"dimension 1 of argument 'y' is 466", "whole units of 16 bytes"});
  check_equal(y.read(), Numbers(32 * 512, -1));

  launch(copy, {x.slice(1, 0, 464), y.slice(1, 0, 464)});
  check_equal(y.read(), tabulate(32 * 512, [](int64_t i) { return i % 512 < 464 ? 5 : -1; }));
}

TEST_CASE("row_sums is right on ragged and empty shapes, whether or not the ring wraps") {
  for (const int stages : {1, 4}) {
    for (const Shape& shape : {Shape{1, 8}, Shape{70, 584}, Shape{3, 0}, Shape{0, 8}}) {
      const Numbers x = random_integers(element_count(shape), -100, 100);
      const Buffer y = poisoned(f32, {shape[0]});
      launch(samples::row_sums(device().target(), bf16, stages), {device().upload(bf16, shape, x), y});
      check_equal(y.read(), host_gemm(x, Numbers(shape[1], 1), shape[0], 1, shape[1]));
    }
  }
}
