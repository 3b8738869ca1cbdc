#include "heddle/kernels.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// y = rmsnorm(x) * w^T, whose eps is the caller's, or with `fixed_eps` a constant.
void normalized_product(OperationSignature& op) {
  const bool fixed_eps = op.flag_key("fixed_eps", false);
  const SizeExpr m = op.dim("m", {.leading = true}), n = op.dim("n"), k = op.dim("k");
  const TensorExpr x = op.input("x", bf16, {m, k}), gain = op.input("gain", f32, {k}), w = op.input("w", bf16, {n, k});
  const TensorExpr y = op.output("y", f32, {m, n});
  const ScalarExpr eps = op.scalar("eps", f32, {.fallback = "0", .least = 0});
  const TensorExpr normalized = op.temporary(bf16, {m, k});
  op.call(operation_named("rmsnorm"),
          {{"x", x}, {"w", gain}, {"y", normalized}, {"eps", fixed_eps ? LaunchOperand(12.0) : LaunchOperand(eps)}});
  op.call(operation_named("gemm"), {{"a", normalized}, {"b", w}, {"c", y}}, parse_keys({"out_dtype=f32"}));
}

void run_with_square(const std::function<void(OperationSignature&, const TensorExpr&, const TensorExpr&)>& body) {
  const Operation broken = define("broken", [&](OperationSignature& op) {
    const SizeExpr n = op.dim("n");
    const TensorExpr x = op.input("x", bf16, {n, n});
    body(op, x, op.output("y", bf16, {n, n}));
  });
  run(broken, device(), {}, {{"x", poisoned(bf16, {8, 8})}, {"y", poisoned(bf16, {8, 8})}});
}

}  // namespace

TEST_CASE("a definition calls the library's operations, on its arguments and its temporaries") {
  const Operation operation = define("normalized_product", normalized_product);
  // The odd width makes gemm copy its operands to temporaries of its own.
  for (const int64_t k : {64, 37}) {
    const int64_t m = 6, n = 24;
    const Numbers signs = random_integers(m * k, 0, 1), w = random_integers(n * k, -3, 3, 2);
    const Numbers x = tabulate(m * k, [&](int64_t i) { return 4 * signs[i] - 2; });
    const Numbers product = host_gemm(x, w, m, n, k);
    const Buffer y = poisoned(f32, {2, 3, n});
    const std::array inputs{device().upload(bf16, {2, 3, k}, x), device().upload(f32, {k}, Numbers(k, 8)),
                            device().upload(bf16, {n, k}, w)};
    for (const auto& [key, factor] : {std::pair("eps=0", 4), {"eps=60", 1}, {"fixed_eps=1", 2}}) {
      run(operation, device(), {}, {{"x", inputs[0]}, {"gain", inputs[1]}, {"w", inputs[2]}, {"y", y}},
          parse_keys({key}));
      check_equal(y.read(), tabulate(m * n, [&](int64_t i) { return factor * product[i]; }));
    }
  }
}

TEST_CASE("a bundle holds the kernels of the operations that its definition calls") {
  const std::vector<Target> targets{parse_target("sm_80"), parse_target("sm_90a")};
  const Bundle bundle = make_bundle(define("normalized_product", normalized_product),
                                    parse_keys({"m=1..300", "n=128", "k=64"}), targets, {.max_configs = 2});
  CHECK(Bundle::from_bytes(bundle.to_bytes()).kernel_count() >= 4);
  if (device().is_simulated() || device().target().arch != Arch::sm_90a) return;
  const Buffer y = poisoned(f32, {200, 128});
  load(bundle, device())({}, device().upload(bf16, {200, 64}, Numbers(12800, 2)),
                         device().upload(f32, {64}, Numbers(64, 1)), device().upload(bf16, {128, 64}, Numbers(8192, 1)),
                         y);
  check_equal(y.read(), Numbers(25600, 64));
}

TEST_CASE("a call in a definition says which operand does not fit") {
  const auto check_call = [](const std::function<NamedOperands(const TensorExpr&, const TensorExpr&)>& operands,
                             const std::vector<std::string>& parts) {
    check_refused(
        [&] {
          run_with_square([&](auto& op, auto& x, auto& y) { op.call(operation_named("softmax"), operands(x, y)); });
        },
        parts);
  };
  check_call([](auto& x, auto&) { return NamedOperands{{"x", x}}; }, {"nested_call_test.cpp", "'y' is missing"});
  check_call([](auto& x, auto& y) { return NamedOperands{{"x", x}, {"z", y}}; }, {"softmax has no argument 'z'"});
  check_call([](auto& x, auto& y) { return NamedOperands{{"x", x}, {"y", y.slice(0, 0, 4)}}; },
             {"call of softmax", "dimension 0 of 'y' must be 8"});
  check_call([](auto& x, auto& y) { return NamedOperands{{"x", y}, {"y", x}}; }, {"'x'", "input"});
}

TEST_CASE("a call in a definition keeps to the least values of its scalars") {
  const auto check_eps = [](const std::function<LaunchOperand(OperationSignature&)>& eps, const std::string& part) {
    const auto body = [&](OperationSignature& op, const TensorExpr& x, const TensorExpr& y) {
      op.call(operation_named("rmsnorm"), {{"x", x}, {"w", x.view({x.size(1)}, {1})}, {"y", y}, {"eps", eps(op)}});
    };
    check_refused([&] { run_with_square(body); }, {"rmsnorm needs its eps to be 0 or more", part});
  };
  check_eps([](auto&) { return -0.5; }, "not -0.5");
  check_eps([](auto&) { return -2; }, "not -2");
  check_eps([](auto& op) { return op.scalar("eps", f32, {.fallback = "1"}); }, "{.least = 0}");
}
