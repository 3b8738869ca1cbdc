// Tuning an operation, and the few configs that serve a size that varies.

#include <set>

#include "heddle/op/tune.h"
#include "runtime/variants.h"
#include "tests/jit/support.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

Kernel write_threads(const Target& target, int threads) {
  return record("write_threads", target, [&](Signature& sig) {
    const Value n = sig.dim("n");
    const View y = sig.output("y", i32, {n});
    block(threads);
    y.store({thread_index()}, constant(i32, threads));
  });
}

/// y[0] tells which config ran.
Operation telltale(int64_t varies_up_to = 0) {
  return define("telltale", [=](OperationSignature& op) {
    const SizeExpr n = op.dim("n");
    const TensorExpr y = op.output("y", i32, {n});
    Chooser chooser = one_of({"32", "64", "96"});
    chooser.last_varies_up_to = varies_up_to;
    op.on_call([&] { op.launch({write_threads, std::stoi(op.choose({n}, chooser))}, y); });
  });
}

double config_for(const Operation& operation, int64_t n) {
  const Buffer y = poisoned(i32, {n});
  run(operation, device(), {}, {{"y", y}});
  return y.read()[0];
}

TuneOptions favouring(const std::string& best, bool again = false) {
  return {.again = again, .measure = [best](const std::string& config) { return config == best ? 1.0 : 2.0; }};
}

}  // namespace

TEST_CASE("a tuning is kept for its sizes, on disk too, until it is made again") {
  const FreshCache cache;
  const Operation operation = telltale();
  const Buffer y = poisoned(i32, {7});
  CHECK(config_for(operation, 7) == 32);
  const TunedChoice tuned = tune(operation, device(), {{"y", y}}, {}, favouring("96")).at(0);
  CHECK(tuned.sizes == Shape{7});
  CHECK(tuned.configs == std::vector<std::string>{"32", "64", "96"});
  CHECK(config_for(operation, 7) == 96);
  CHECK(config_for(operation, 8) == 32);
  clear_memory_cache();
  CHECK(config_for(telltale(), 7) == 96);

  CHECK(tune(operation, device(), {{"y", y}}, {}, favouring("64")).at(0).configs.empty());
  CHECK(config_for(operation, 7) == 96);
  tune(operation, device(), {{"y", y}}, {}, favouring("64", true));
  CHECK(config_for(operation, 7) == 64);
}

TEST_CASE("where a size varies, neighbours keep their own tunings") {
  const FreshCache cache;
  const Operation operation = telltale(8192);
  tune(operation, device(), {{"y", poisoned(i32, {520})}}, {}, favouring("96"));
  tune(operation, device(), {{"y", poisoned(i32, {521})}}, {}, favouring("64"));
  CHECK(config_for(operation, 520) == 96);
  CHECK(config_for(operation, 521) == 64);
  CHECK(config_for(operation, 522) == 32);
}

TEST_CASE("a tuning goes into bundles") {
  const FreshCache cache;
  const Operation operation = telltale();
  const auto threads_in_bundle = [&] {
    std::set<int> threads;
    const Bundle bundle = make_bundle(operation, typed_keys("n=1..100"), {device().target()});
    for (const Artifact& kernel : bundle.contents()->codes[0].kernels) threads.insert(kernel.plan.threads);
    return threads;
  };
  CHECK(threads_in_bundle() == std::set{32});
  tune(operation, device(), {{"y", poisoned(i32, {7})}}, {}, favouring("96"));
  CHECK(threads_in_bundle() == std::set{32, 96});
}

TEST_CASE("tuning needs a GPU or a measure, and leaves the caller's tensors alone") {
  const FreshCache cache;
  const Buffer y = poisoned(i32, {7});
  if (device().is_simulated()) return check_refused([&] { tune(telltale(), device(), {{"y", y}}); }, {"needs a GPU"});
  const TunedChoice tuned = tune(telltale(), device(), {{"y", y}}).at(0);
  for (const Trial& trial : tuned.trials) CHECK(trial.microseconds > 0);
  CHECK(config_for(telltale(), 7) == std::stoi(tuned.best));
  check_equal(y.read(), Numbers(7, -1));
}

TEST_CASE("calls with every m up to 8192 on one weight share at most 16 kernels") {
  for (const auto& [name, keys] : {std::pair("gemm", "n=4096 k=4096"),
                                   {"gemm", "n=1024 k=14336"},
                                   {"gemm", "n=28672 k=4096"},
                                   {"int4_gemm", "n=4096 k=4096"}}) {
    INFO(name << " " << keys);
    const Operation& operation = operation_named(name);
    const Dispatcher dispatcher(operation, Target());
    Tensors tensors;
    for (const TensorSpec& spec : Dispatcher(operation, Target(), typed_keys(std::string("m=1 ") + keys)).tensors())
      tensors[spec.name] = Tensor(nullptr, spec.type, spec.shape);
    std::set<std::string> kernels;
    for (int64_t m = 1; m <= 8192; ++m) {
      for (const char* tall : {"a", "c"}) tensors[tall] = Tensor(nullptr, bf16, {m, tensors[tall].shape()[1]});
      for (const Call& call : dispatcher.calls(dispatcher.arrange(tensors))) kernels.insert(call.id);
    }
    CHECK(kernels.size() > 3);
    CHECK(kernels.size() <= 16);
  }
}
