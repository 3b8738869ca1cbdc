#include <array>

#include "heddle/c.h"
#include "tests/op/support.h"
#include "tests/support/plans.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using BundleHandle = std::unique_ptr<heddle_bundle, decltype(&heddle_bundle_free)>;

BundleHandle open_bytes(const std::string& bytes) {
  heddle_bundle* bundle = nullptr;
  REQUIRE(heddle_bundle_from_bytes(bytes.data(), bytes.size(), &bundle) == HEDDLE_OK);
  return {bundle, heddle_bundle_free};
}

BundleHandle open_narrow() {
  return open_bytes(make_bundle(scale_and_sum(), parse_keys({"cols=1..100"}), {device().target()}).to_bytes());
}

/// It refers to `tensor`.
DLTensor to_dlpack(Tensor& tensor) {
  return {tensor.data, {kDLCUDA, 0}, tensor.rank, {kDLInt, 32, 1}, tensor.extents.data(), nullptr, 0};
}

void check_fails(heddle_status found, heddle_status expected, const std::vector<std::string>& parts,
                 SourceLine at = {}) {
  CHECK(found == expected);
  check_mentions(heddle_last_error(), parts, at);
}

}  // namespace

TEST_CASE("the C API describes a bundle or an artifact, with no GPU") {
  CHECK(heddle_version() == version());
  const BundleHandle bundle = open_narrow();
  check_mentions(heddle_bundle_signature(bundle.get()), {"scale_and_sum(in x: i32[rows..., cols]"});
  REQUIRE(heddle_bundle_parameter_count(bundle.get()) == 4);
  heddle_parameter y{};
  REQUIRE(heddle_bundle_parameter(bundle.get(), 1, &y) == HEDDLE_OK);
  CHECK((std::string(y.name) == "y" && y.kind == HEDDLE_OUTPUT && y.type.code == kDLInt && y.type.bits == 32));

  Tensor x(nullptr, i32, {2, 3, 100});
  const DLTensor view = to_dlpack(x);
  const heddle_argument input{.tensor = &view};
  std::array<int64_t, HEDDLE_MAX_RANK> shape{};
  int rank = 0;
  REQUIRE(heddle_bundle_output_shape(bundle.get(), &input, 1, 0, 1, shape.data(), &rank) == HEDDLE_OK);
  CHECK(Shape(shape.begin(), shape.begin() + rank) == Shape{2, 3, 100});
  x.extents[2] = 101;
  check_fails(heddle_bundle_output_shape(bundle.get(), &input, 1, 0, 1, shape.data(), &rank), HEDDLE_OUT_OF_RANGE,
              {"cols=101", "cols=1..100"});

  CHECK(std::string(heddle_bundle_signature(open_bytes(plain_artifact().to_bytes()).get())) ==
        "plain(in x: bf16[rows, 64], count: i32)");
}

TEST_CASE("the C API gives a status and a message for bad input") {
  heddle_bundle* none = nullptr;
  check_fails(heddle_bundle_from_file("/no/such.bundle", &none), HEDDLE_BAD_BUNDLE,
              {"/no/such.bundle", "No such file"});
  check_fails(heddle_bundle_from_bytes("HEDDLB\r\n\1", 9, &none), HEDDLE_BAD_BUNDLE, {"cut short"});
  check_fails(heddle_bundle_from_file(nullptr, &none), HEDDLE_BAD_BUNDLE, {"'path' is a null pointer"});
  CHECK(none == nullptr);
  const BundleHandle bundle = open_narrow();
  heddle_parameter parameter{};
  check_fails(heddle_bundle_parameter(bundle.get(), 4, &parameter), HEDDLE_ERROR, {"no parameter 4"});
  heddle_function* function = nullptr;
  check_fails(heddle_function_load(bundle.get(), 99, &function), HEDDLE_BAD_DEVICE, {"GPU"});
  check_fails(heddle_function_launch(function, nullptr, 0, nullptr), HEDDLE_ERROR, {"'function' is a null pointer"});
  heddle_function_free(function);
}

TEST_CASE("the C API launches, on the caller's stream and scratch") {
  if (skipped_without_gpu()) return;
  heddle_function* function = nullptr;
  REQUIRE(heddle_function_load(open_narrow().get(), 0, &function) == HEDDLE_OK);
  ScaleAndSum problem{{4, 70}};
  const std::array views{to_dlpack(problem.x), to_dlpack(problem.y), to_dlpack(problem.total)};
  const std::array<heddle_argument, 4> arguments{
      {{.tensor = views.data()}, {.tensor = &views[1]}, {.tensor = &views[2]}, {.kind = HEDDLE_INTEGER, .integer = 7}}};
  const Stream stream = device().create_stream();
  heddle_launch_options options{.stream = stream.handle()};
  REQUIRE(heddle_function_scratch_bytes(function, arguments.data(), 4, &options, &options.scratch_bytes) == HEDDLE_OK);
  const Buffer scratch = poisoned(u8, {options.scratch_bytes});
  options.scratch = scratch.data;
  CHECK(heddle_function_launch(function, arguments.data(), 4, &options) == HEDDLE_OK);
  problem.check(7);
  check_fails(heddle_function_launch(function, arguments.data(), 2, nullptr), HEDDLE_ERROR, {"'total' is missing"});
  heddle_function_free(function);
}
