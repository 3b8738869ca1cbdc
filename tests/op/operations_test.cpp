// One test for all operations: whatever is exported with a reference is run by its defaults, and checked.

#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("every operation agrees with its reference, and compiles with no warning") {
  int checked = 0;
  for (const Operation& operation : operations()) {
    if (!operation.options().reference || tool::spans_devices(Dispatcher(operation, std::nullopt))) continue;
    check_against_reference(operation.name, "");
    ++checked;
  }
  CHECK(checked >= 20);
}

TEST_CASE("gemm's gradient takes a bias, a batch and ragged sizes") {
  check_against_reference("gemm_backward", "m=70 n=40 k=24 bias=f32");
  check_against_reference("gemm_backward", "batch=3 m=9 n=17 k=30 bias=f16 dtype=f16");
}
