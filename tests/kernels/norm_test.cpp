// The norms with what is fused into them, and the gradients of the row kernels. The Python tests hold the gradients to
// PyTorch's too.

#include <cmath>

#include "heddle/kernels/rows.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("the norms fuse a residual, a bias and FP8 output") {
  for (const std::string sizes : {"rows=9 cols=200", "rows=5 cols=4096", "rows=3 cols=5001", "rows=2 cols=32768"}) {
    check_against_reference("rmsnorm", sizes + " residual=bf16");
    check_against_reference("rmsnorm", sizes + " scales=row");
    check_against_reference("rmsnorm", sizes + " residual=bf16 scales=block");
    check_against_reference("layer_norm", sizes + " dtype=f32");
    check_against_reference("layer_norm", sizes + " dtype=f16 bias=f32 residual=f16 scales=row");
  }
  check_against_reference("layer_norm", "rows=2 cols=140000 bias=bf16 residual=bf16 scales=block");
}

TEST_CASE("the row kernels' gradients are right from a few columns to many") {
  for (const std::string sizes :
       {"rows=70 cols=8", "rows=33 cols=1001", "rows=5 cols=4096", "rows=3 cols=32768", "rows=2 cols=70000"}) {
    check_against_reference("rmsnorm_backward", sizes);
    check_against_reference("layer_norm_backward", sizes + " bias=f32 dsum=bf16");
    check_against_reference("softmax_backward", sizes);
    check_against_reference("cross_entropy_backward", sizes);
  }
  check_against_reference("rmsnorm_backward", "rows=2500 cols=520 dtype=f32 dsum=f32");
  // Each block, or cluster, takes enough rows to go round its ring.
  check_against_reference("layer_norm_backward", "rows=2700 cols=520 dtype=f32 bias=f32");
  check_against_reference("layer_norm_backward", "rows=210 cols=20000");
  check_against_reference("rmsnorm_backward", "rows=0 cols=64");
  check_against_reference("layer_norm_backward", "rows=0 cols=64");
}

TEST_CASE("the fused norms and the gradients are right with no TMA, no clusters and less shared memory") {
  const Device on = device_as(parse_target("sm_89"));
  for (const std::string sizes : {"rows=5 cols=4096", "rows=2 cols=20000"}) {
    check_against_reference("layer_norm", sizes + " bias=bf16 residual=bf16 scales=block", on);
    check_against_reference("rmsnorm_backward", sizes + " dsum=bf16", on);
    check_against_reference("softmax_backward", sizes, on);
    check_against_reference("cross_entropy_backward", sizes, on);
  }
}

TEST_CASE("a norm adds to its residual in place, and scales to the whole range of e4m3") {
  const Buffer residual = device().upload(f32, {1, 4}, {1, 2, -3, -4});
  const Buffer y = poisoned(e4m3, {1, 4});
  const Buffer scale = poisoned(f32, {1});
  rmsnorm(device(), {}, device().upload(f32, {1, 4}, {1, 0, 1, 2}), device().upload(f32, {4}, {7, 14, 7, 3.5}), y,
          {.eps = 0, .residual = residual, .sum = residual, .y_scale = scale});
  check_equal(residual.read(), {2, 2, -2, -2});
  check_equal(y.read(), {224, 448, -224, -112});
  CHECK(relative_error(scale.read(), {14.0 / 448}) < 1e-6);
}

TEST_CASE("layer_norm keeps its precision where the mean is far greater than the deviation") {
  const Buffer x = device().upload(f32, {1, 4}, {1e6 - 1, 1e6 + 1, 1e6 - 1, 1e6 + 1});
  layer_norm(device(), {}, x, device().upload(f32, {4}, Numbers(4, 2)), x,
             {.eps = 0, .bias = device().upload(bf16, {4}, {1, 1, 0, 0})});
  CHECK(relative_error(x.read(), {-1, 3, -2, 2}) < 1e-6);
}

TEST_CASE("the gradients' C++ calls reach their kernels") {
  const Buffer x = device().upload(f32, {1, 4}, {2, -2, 2, -2});
  const Buffer dy = device().upload(f32, {1, 4}, {4, 0, 0, 0});
  const Buffer ones = device().upload(f32, {4}, Numbers(4, 1));
  const Buffer dx = poisoned(f32, {1, 4});
  const Buffer dw = poisoned(f32, {4});
  const Buffer dbias = poisoned(bf16, {4});
  rmsnorm_backward(device(), {}, x, ones, dy, {dx, dw}, {.eps = 0, .dsum = x});
  CHECK(relative_error(dx.read(), {3.5, -1.5, 1.5, -1.5}) < 1e-6);
  layer_norm_backward(device(), {}, x, ones, dy, {dx, dw, dbias}, {.eps = 0});
  CHECK(relative_error(dx.read(), {1, 0, -1, 0}) < 1e-6);
  CHECK(relative_error(dw.read(), {4, 0, 0, 0}) < 1e-6);
  check_equal(dbias.read(), {4, 0, 0, 0});
  const Buffer even = device().upload(f32, {1, 4}, Numbers(4, 0.25));
  softmax_backward(device(), {}, even, dy, dx);
  check_equal(dx.read(), {0.75, -0.25, -0.25, -0.25});
  cross_entropy_backward(device(), {}, even, device().upload(i64, {1}, {2}), device().upload(f32, {1}, {8}), even);
  CHECK(relative_error(even.read(), {2, 2, -6, 2}) < 1e-6);
}

TEST_CASE("the norms say what is wrong with their options") {
  const Buffer x = poisoned(bf16, {2, 256});
  const Buffer w = poisoned(bf16, {256});
  const Buffer y = poisoned(e4m3, {2, 256});
  check_refused([&] { rmsnorm(device(), {}, x, w, x, {.residual = x}); }, {"residual and sum go together"});
  check_refused([&] { rmsnorm(device(), {}, x, w, x, {.bias = w}); }, {"bias"});
  check_refused([&] { layer_norm(device(), {}, x, w, y); }, {"e4m3", "y_scale"});
  check_refused([&] { layer_norm(device(), {}, x, w, y, {.y_scale = poisoned(f32, {2, 3})}); }, {"y_scale", "3"});
}
