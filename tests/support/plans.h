#pragma once

#include "heddle/runtime/artifact.h"

namespace heddle::testing {

/// An artifact built with no compiler, for the tests and fuzzers of heddle::runtime alone. It takes x: bf16[rows, 64],
/// which a tensor map describes, and count: i32, which must be positive. Its grid is rows * count.
inline Artifact plain_artifact() {
  using Op = Plan::Op;
  enum : uint8_t { rows, width, address, stride, count, zero, one, two, grid, positive, row_bytes };
  Plan plan;
  plan.nodes = {{.op = Op::dim, .type = i32, .a = 0},
                {.type = i32, .value = 64},
                {.op = Op::data, .a = 0},
                {.op = Op::stride, .a = 0, .b = 0},
                {.op = Op::scalar, .type = i32, .a = 1},
                {.type = i32, .value = 0},
                {.type = i32, .value = 1},
                {.value = 2},
                {.op = Op::mul, .type = i32, .a = rows, .b = count},
                {.op = Op::lt, .type = boolean, .a = zero, .b = count},
                {.op = Op::mul, .a = stride, .b = two}};
  plan.dims = {{.name = "rows", .argument = 0, .axis = 0}};
  plan.parameters = {{"x", bf16, true, Access::in, {rows, width}, {Plan::kNone, one}, 2}, {"count", i32}};
  plan.requirements = {{positive, count, "count is {}; it must be positive"}};
  plan.tensor_maps = {{"x", bf16, address, {{width, two, 64, 1}, {rows, row_bytes, 8, 0}}}};
  plan.kernel_parameters = {count};
  plan.grid = {grid, one, one};
  plan.threads = 32;
  return {.name = "plain", .plan = plan, .report = {.warnings = {"a warning"}}, .code = "no code"};
}

}  // namespace heddle::testing
