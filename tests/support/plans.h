#pragma once

#include "heddle/runtime/bundle.h"
#include "runtime/variants.h"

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

/// A bundle of it, with a guard, a requirement, a view, a temporary and leading dimensions.
inline Bundle plain_bundle() {
  using Op = Plan::Op;
  using Kind = detail::StoredOperand::Kind;
  detail::BundleContents contents = *Bundle(plain_artifact()).contents();
  contents.plan.keys = {{"dtype", "bf16"}};
  contents.plan.leading_dim = 0;
  contents.plan.rules[0] = {.hint = "{} elements", .exclusive = true};
  contents.plan.rules[1] = {.has_default = true, .default_value = 3, .least = 1};
  enum : uint8_t { rows, width, zero, fits, one };
  detail::BundleCode& code = contents.codes[0];
  code.decisions = {
      {.nodes = {{.op = Op::dim, .a = 0}, {.value = 64}, {.value = 0}, {.op = Op::le, .a = zero, .b = rows}},
       .tested = fits,
       .branches = {{{1, 1}, 1}},
       .refusal = "rows is {}",
       .shown = rows},
      {.tested = rows, .branches = {{{0, 7}, 2}, {{8, 4096}, 3}}},
      {.variant = 0},
      {.variant = 1}};
  const detail::StoredOperand count{.kind = Kind::integer, .index = one};
  const auto view = [](Kind kind) {
    return detail::StoredOperand{
        .kind = kind, .type = bf16, .offset_bytes = zero, .extents = {rows, width}, .strides = {width, one}};
  };
  code.variants.push_back(
      {.nodes = {{.value = 1}},
       .temporaries = {{"copy", bf16, {rows, width}, true}},
       .launches = {{0, {view(Kind::argument_view), count}}, {0, {view(Kind::temporary_view), count}}}});
  return Bundle(std::make_shared<const detail::BundleContents>(contents));
}

}  // namespace heddle::testing
