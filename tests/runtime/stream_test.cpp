#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// x = 10 * x + digit, so that the result spells out the order of the launches.
Executable append_digit() {
  return compile(kernel([](Signature& sig) {
                   const auto x = sig.in_out("x", i32, {1});
                   block(1);
                   x.store({0}, x.load({0}) * 10 + sig.scalar("digit", i32));
                 }),
                 device());
}

}  // namespace

TEST_CASE("buffers hold values of every width") {
  for (const DType type : {i2, i4, i8, i16, i64, e2m1, e4m3, f16, bf16, f32, f64}) {
    const Numbers values{1, -2, 0, -1, 1};
    check_equal(device().upload(type, {5}, values).read(), values);
  }
  CHECK(device().upload(u4, {3}, {1, 2, 3}).read_bytes() == std::vector<uint8_t>{0x21, 0x03});
  CHECK(device().allocate(f32, {0, 5}).read().empty());
  check_refused([] { device().upload(f32, {2, 2}, {1, 2, 3}); }, {"3 values", "[2, 2]"});
  check_refused([] { device().allocate(f32, {2}).write_bytes(std::vector<uint8_t>(7)); }, {"7 bytes", "8 bytes"});
  check_refused([] { device().allocate(u8, {int64_t{1} << 55}); }, {"36028797018963968 bytes"});
}

TEST_CASE("a stream keeps its order, and events order streams") {
  const Executable append = append_digit();
  const Buffer x = device().upload(i32, {1}, {0});
  const Stream first = device().create_stream();
  const Stream second = device().create_stream();
  append(first, x, 1);
  append(first, x, 2);
  device().wait(second, device().record_event(first));
  append(second, x, 3);
  device().wait(first, device().record_event(second));
  append(first, x, 4);
  device().synchronize(first);
  check_equal(x.read(), {1234});
  check_refused([&] { device().wait(first, Event()); }, {"event is empty", "Device::record_event"});
}

TEST_CASE("events measure time on a GPU alone") {
  const Executable append = append_digit();
  const Buffer x = device().upload(i32, {1}, {0});
  const Event start = device().record_event({});
  append({}, x, 1);
  const Event end = device().record_event({});
  if (device().is_simulated()) {
    check_refused([&] { device().milliseconds(start, end); }, {"does not model time"});
  } else {
    CHECK(device().milliseconds(start, end) > 0);
  }
  check_equal(x.read(), {1});
}

TEST_CASE("a graph runs when it is replayed, and not when it is captured") {
  const Executable append = append_digit();
  const Buffer x = device().upload(i32, {1}, {0});
  const Stream stream = device().create_stream();
  const Graph graph = device().capture(stream, [&] {
    append(stream, x, 1);
    append(stream, x, 2);
  });
  check_equal(x.read(), {0});
  device().replay(stream, graph);
  append(stream, x, 7);
  device().replay(stream, graph);
  check_equal(x.read(), {12712});
  check_refused([] { device().capture({}, [] {}); }, {"default stream", "create_stream"});
  check_refused([&] { device().replay(stream, Graph()); }, {"graph is empty", "Device::capture"});
}

TEST_CASE("a stream is usable after its capture has thrown") {
  const Executable append = append_digit();
  const Buffer x = device().upload(i32, {1}, {0});
  const Stream stream = device().create_stream();
  const auto work = [&] {
    append(stream, x, 1);
    append(stream, x);
  };
  check_refused([&] { device().capture(stream, work); }, {"got 1 arguments"});
  append(stream, x, 2);
  check_equal(x.read(), {2});
}
