// What a launch works out from its arguments, and what it refuses.

#include "samples/samples.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// y[rows, cols] = x[rows, cols] * scale, with a block for each row.
Kernel scale_rows() {
  return kernel([](Signature& sig) {
    const auto rows = sig.dim("rows");
    const auto cols = sig.dim("cols");
    const auto x = sig.input("x", f32, {rows, cols});
    const auto y = sig.output("y", f32, {rows, cols});
    const auto scale = sig.scalar("scale", f32);
    block(32);
    grid(rows);
    for_(thread_index(), cols, 32,
         [&](Value column) { y.store({block_index(), column}, x.load({block_index(), column}) * scale); });
  });
}

/// Counts the threads of `n` blocks in zeroed scratch, and passes each block's index through plain scratch.
Kernel count_in_scratch() {
  return kernel([](Signature& sig) {
    const auto n = sig.dim("n");
    const auto out = sig.output("out", i32, {n});
    const auto plain = scratch("plain", i32, {n});
    const auto counts = scratch("counts", i32, {n}, {.zeroed = true});
    block(32);
    grid(n);
    const auto mine = block_index();
    counts.atomic(Combine::add, {mine}, 1);
    if_(thread_index() == 5, [&] { plain.store({mine}, mine * 100); });
    sync_block();
    if_(thread_index() == 0, [&] { out.store({mine}, counts.load({mine}) + plain.load({mine})); });
  });
}

Tensor restrided(const Tensor& tensor, const Shape& shape, const Shape& strides) {
  return {tensor.data, tensor.type, shape, strides, tensor.device};
}

}  // namespace

TEST_CASE("one compile serves every shape and stride") {
  const Executable run = compile(scale_rows(), device());
  CHECK(to_string(run.plan()) == "(in x: f32[rows, cols], out y: f32[rows, cols], scale: f32)");
  const Buffer x = device().upload(f32, {5, 50}, tabulate(250, [](int64_t i) { return i; }));

  const Buffer window = poisoned(f32, {3, 41});
  run({}, x.slice(0, 1, 3).slice(1, 2, 41), window, 2);
  check_equal(window.read(), tabulate(123, [](int64_t i) { return 2 * ((i / 41 + 1) * 50 + i % 41 + 2); }));

  const Buffer repeated = poisoned(f32, {4, 7});
  run({}, restrided(x, {4, 7}, {0, 1}), repeated, 0.5);
  check_equal(repeated.read(), tabulate(28, [](int64_t i) { return i % 7 * 0.5; }));
}

TEST_CASE("a launch names the argument, dimension, value and rule that it refuses") {
  const Executable run = compile(scale_rows(), device());
  const Buffer x = poisoned(f32, {4, 6});
  const Buffer y = poisoned(f32, {4, 6});
  check_refused([&] { run({}, x, y); }, {"got 2 arguments, but takes 3", "scale: f32"});
  check_refused([&] { run({}, x, 1, 1); }, {"'y' must be a tensor"});
  check_refused([&] { run({}, x, y, y); }, {"'scale' must be a number"});
  check_refused([&] { run({}, poisoned(f16, {4, 6}), y, 1); }, {"'x' has type f16, but must be f32"});
  check_refused([&] { run({}, x, poisoned(f32, {24}), 1); }, {"'y' has rank 1", "must have rank 2"});
  check_refused([&] { run({}, x, y.slice(1, 0, 5), 1); },
                {"dimension 1 of argument 'y' is 5", "cols = 6", "dimension 1 of 'x'"});
  check_refused([&] { run({}, restrided(x, {4, 6}, {1, 4}), y, 1); }, {"dimension 1 of argument 'x' has stride 4"});
  check_refused([&] { run({}, x, restrided(y, {4, 6}, {0, 1}), 1); }, {"argument 'y' has stride 0"});
  check_refused([&] { run({}, Tensor(nullptr, f32, {4, 6}), y, 1); }, {"'x'", "null address"});
  check_refused([&] { run({}, Tensor(x.data, f32, {4, 6}, {}, 7), y, 1); }, {"'x' is on GPU 7"});
  check_refused([&] { run({}, Tensor(static_cast<char*>(x.data) + 2, f32, {4, 6}), y, 1); },
                {"'x' is 2 bytes past a multiple of 4"});
}

TEST_CASE("a launch refuses tensors that TMA cannot describe") {
  const Executable copy = compile(samples::tma_copy(device().target(), bf16), device());
  const Buffer odd = poisoned(bf16, {4, 511});
  const Buffer even = poisoned(bf16, {4, 520});
  const Buffer out = poisoned(bf16, {4, 512});
  check_refused([&] { copy({}, odd, out.slice(1, 0, 511)); },
                {"dimension 0 of argument 'x'", "1022 bytes", "multiple of 16"});
  check_refused([&] { copy({}, even.slice(1, 1, 512), out); }, {"argument 'x'", "2 bytes past a multiple of 16"});

  const Executable gemm = compile(samples::plain_gemm(device().target(), bf16, {.tile_n = 64}), device());
  const Buffer c = poisoned(bf16, {8, 8});
  check_refused([&] { gemm({}, poisoned(bf16, {8, 64}), poisoned(bf16, {8, 72}), c); },
                {"dimension 1 of argument 'b' is 72", "k = 64", "dimension 1 of 'a'"});
  check_refused([&] { gemm({}, poisoned(bf16, {8, 60}), poisoned(bf16, {8, 60}), c); },
                {"dimension 1 of argument 'a' is 60", "'k' must be a multiple of 8"});
}

TEST_CASE("empty tensors may be null, and a dimension of one position may have any stride") {
  const Executable gemm = compile(samples::plain_gemm(device().target(), bf16, {.tile_n = 64}), device());
  const Buffer b = device().upload(bf16, {8, 8}, Numbers(64, 2));
  gemm({}, Tensor(nullptr, bf16, {0, 8}), b, Tensor(nullptr, bf16, {0, 8}));

  const Buffer c = poisoned(bf16, {1, 8});
  gemm({}, Tensor(nullptr, bf16, {1, 0}), Tensor(nullptr, bf16, {8, 0}), c);
  check_equal(c.read(), Numbers(8, 0));

  const Buffer a = device().upload(bf16, {1, 8}, Numbers(8, 3));
  gemm({}, restrided(a, {1, 8}, {13, 1}), b, restrided(c, {1, 8}, {7, 1}));
  check_equal(c.read(), Numbers(8, 48));
}

TEST_CASE("the grid, host values and requirements follow the arguments") {
  const Executable run = compile(
      kernel([](Signature& sig) {
        const auto out = sig.output("out", i32, {4});
        const auto height = sig.scalar("height", i32);
        require(height != 13, "a height of {} is unlucky", height);
        block(1);
        grid(2, height);
        if_((block_index(0) == 1) & (block_index(1) == height - 1),
            [&] { out.store_run({0}, {grid_size(0), grid_size(1), from_host(100 / (height - 7)), sm_count()}); });
      }),
      device());
  const Buffer out = poisoned(i32, {4});
  run({}, out, 0);
  check_equal(out.read(), Numbers(4, -1));
  run({}, out, 3);
  check_equal(out.read(), {2, 3, -25, 1.0 * device().target().sm_count});
  run.launch({.max_sms = 5}, std::vector<Argument>{out, 10});
  check_equal(out.read(), {2, 10, 33, 5});

  check_refused([&] { run({}, out, 13); }, {"a height of 13 is unlucky"});
  check_refused([&] { run({}, out, 7); }, {"(100 / ", "divides by zero"});
  check_refused([&] { run({}, out, 65536); }, {"height = 65536 blocks along y", "65535"});
  check_refused([&] { run({}, out, -1); }, {"height = -1 blocks along y"});
}

TEST_CASE("scalars of every width reach the kernel") {
  const Buffer out = poisoned(f64, {6});
  launch(kernel([](Signature& sig) {
           const auto seen = sig.output("out", f64, {6});
           block(1);
           int index = 0;
           for (const DType type : {boolean, i8, u16, i64, bf16, f64})
             seen.store({index++}, sig.scalar("a_" + to_string(type), type).to(f64));
         }),
         {out, true, -128, 65535, -(int64_t{1} << 40), 1.5, 0.1});
  check_equal(out.read(), {1, -128, 65535, -0x1p40, 1.5, 0.1});
}

TEST_CASE("scratch is zeroed for each launch, whoever provides it") {
  const Executable run = compile(count_in_scratch(), device());
  const Buffer out = poisoned(i32, {70});
  const std::vector<Argument> arguments{out};
  const int64_t bytes = run.scratch_bytes({}, arguments);
  CHECK(bytes == 2 * 512);
  const Buffer own = poisoned(u8, {bytes + 256});
  for (const LaunchOptions& options : {LaunchOptions{}, LaunchOptions{.scratch = own.data, .scratch_bytes = bytes}}) {
    out.fill_bytes(0xff);
    run.launch(options, arguments);
    run.launch(options, arguments);
    check_equal(out.read(), tabulate(70, [](int64_t i) { return 32 + 100 * i; }));
  }
  const Numbers after = own.read();
  check_equal({after.begin() + bytes, after.end()}, Numbers(256, 255));

  check_refused([&] { run.launch({.scratch = own.data, .scratch_bytes = 1000}, arguments); }, {"needs 1024", "1000"});
  check_refused([&] { run.launch({.scratch = own.slice(0, 16, bytes).data, .scratch_bytes = bytes}, arguments); },
                {"aligned to 256"});
}

TEST_CASE("scratch is zeroed for each replay of a graph") {
  const Executable run = compile(count_in_scratch(), device());
  const Buffer out = poisoned(i32, {3});
  const Stream stream = device().create_stream();
  const Graph graph = device().capture(stream, [&] { run(stream, out); });
  device().replay(stream, graph);
  device().replay(stream, graph);
  check_equal(out.read(), {32, 132, 232});
}
