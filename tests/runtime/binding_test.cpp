// Plans evaluated with no device and no compiler, so that this file can run under the sanitizers.

#include "runtime/binding.h"

#include "tests/support/plans.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

void* const kAddress = reinterpret_cast<void*>(0x10000);

struct Bound {
  uint32_t blocks;
  detail::TensorMapFields map;
};

Bound bind_plan(const Artifact& artifact, const Tensor& x, const Argument& count) {
  const std::vector<Argument> arguments{x, count};
  const detail::Binding binding(artifact.name, artifact.plan, {}, 0, arguments);
  return {binding.grid()[0], binding.tensor_map(artifact.plan.tensor_maps[0])};
}

}  // namespace

TEST_CASE("a stored plan works out the grid and the tensor map") {
  const Artifact artifact = Artifact::from_bytes(plain_artifact().to_bytes());
  CHECK(to_string(artifact.plan) == "(in x: bf16[rows, 64], count: i32)");
  const Bound bound = bind_plan(artifact, Tensor(kAddress, bf16, {10, 64}, {72, 1}), 3);
  CHECK(bound.blocks == 30);
  CHECK(bound.map.address == 0x10000);
  CHECK(bound.map.extents[1] == 10);
  CHECK(bound.map.stride_bytes[1] == 144);
  CHECK(bind_plan(artifact, Tensor(nullptr, bf16, {0, 64}), 3).map.empty);
}

TEST_CASE("a plan refuses numbers that it cannot honour") {
  const Artifact artifact = plain_artifact();
  const Tensor x(kAddress, bf16, {65536, 64});
  check_refused([&] { bind_plan(artifact, x, -4); }, {"plain: count is -4; it must be positive"});
  check_refused([&] { bind_plan(artifact, x, 65536); }, {"(rows * count) is 4294967296", "overflows i32"});
  check_refused([&] { bind_plan(artifact, x, (int64_t{1} << 31) + 1); }, {"'count' is 2147483649", "i32 cannot hold"});
  check_refused([&] { bind_plan(artifact, x, 1.5); }, {"'count' is 1.5"});
  check_refused([&] { bind_plan(artifact, Tensor(kAddress, bf16, {int64_t{1} << 31, 64}), 1); },
                {"is 2147483648", "'rows' cannot hold"});
}

TEST_CASE("host arithmetic is defined at its edges") {
  using Op = Plan::Op;
  CHECK(detail::apply(Op::div, i32, -7, 2) == -3);
  CHECK(detail::apply(Op::rem, i32, -7, 2) == -1);
  CHECK(detail::apply(Op::div, i64, INT64_MIN, -1) == INT64_MIN);
  CHECK(detail::apply(Op::rem, i64, INT64_MIN, -1) == 0);
  CHECK_FALSE(detail::apply(Op::div, i32, 1, 0).has_value());
  CHECK(detail::apply(Op::add, i64, INT64_MAX, 1) == INT64_MIN);
  CHECK(detail::apply(Op::shl, i32, 1, 32) == 0);
  CHECK(detail::apply(Op::shr, i32, -8, 100) == -1);
  CHECK(detail::apply(Op::lt, u64, 1, -1) == 1);
}

TEST_CASE("no cut and no flipped bit of an artifact goes unnoticed") {
  const std::string bytes = plain_artifact().to_bytes();
  const auto accepted = [](const std::string& damaged) {
    try {
      return !Artifact::from_bytes(damaged).name.empty();
    } catch (const Error&) {
      return false;
    }
  };
  REQUIRE(accepted(bytes));
  int missed = 0;
  for (size_t index = 0; index < bytes.size(); ++index) {
    std::string flipped = bytes;
    flipped[index] = static_cast<char>(flipped[index] ^ 1 << index % 8);
    missed += accepted(flipped) + accepted(bytes.substr(0, index));
  }
  CHECK(missed == 0);
}
