// Bundles, warm-up over ranges, and the frozen cache.

#include <cmath>
#include <set>

#include "heddle/kernels.h"
#include "runtime/binding.h"
#include "runtime/operation_call.h"
#include "tests/jit/support.h"
#include "tests/op/support.h"

// A version 1 bundle, which every later release must load. Never make it again. It is `scale_and_sum` for up to 4096
// rows, with cubins for sm_80 and sm_90a.
asm(".pushsection .rodata\n"
    "heddle_bundle_fixture_begin: .incbin \"tests/runtime/fixtures/version_1.bundle\"\n"
    "heddle_bundle_fixture_end:\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const unsigned char heddle_bundle_fixture_begin[],
    heddle_bundle_fixture_end[];

using namespace heddle;
using namespace heddle::testing;

namespace {

const std::span<const unsigned char> kStored(heddle_bundle_fixture_begin, heddle_bundle_fixture_end);

/// The kernels that one of a bundle's architectures would launch, each after it has checked its own arguments.
std::vector<const Artifact*> chosen(const Bundle& bundle, const std::vector<Argument>& arguments, size_t position = 0) {
  const detail::BundleCode& code = bundle.contents()->codes.at(position);
  detail::OperationCall call(bundle.plan(), arguments, 132);
  const int32_t variant = call.choose(code.decisions);
  if (variant < 0) return {};
  call.evaluate(code.variants[variant].nodes);
  std::vector<const Artifact*> kernels;
  const std::vector<char*> temporaries(4, reinterpret_cast<char*>(256));
  for (const detail::Launch& launch : code.variants[variant].launches) {
    const Artifact& kernel = *kernels.emplace_back(&code.kernels[launch.kernel]);
    const detail::OperationCall::LaunchArguments passed(call, launch, temporaries, Tensor::kUnknown);
    const detail::Binding binding(kernel.name, kernel.plan, {.sm_count = 132, .max_clusters = 16}, 0, passed.list());
    for (const Plan::TensorMap& map : kernel.plan.tensor_maps) binding.tensor_map(map);
  }
  return kernels;
}

/// With an address of its own, at which there is nothing.
Tensor dense(DType type, const Shape& shape) {
  static uintptr_t next = 0;
  return {reinterpret_cast<void*>(next += uintptr_t{1} << 36), type, shape};
}

Kernel fill_with_width(const Target& target, int width) {
  return record("fill_with_width", target, [&](Signature& sig) {
    const Value n = sig.dim("n");
    const View y = sig.output("y", i32, {n});
    require(n <= width, "too long");
    block(width);
    y.store({thread_index()}, constant(i32, width));
  });
}

/// y[n] = the threads of the block that wrote it. The fewest that cover n are best.
Operation widths() {
  return define("widths", [](OperationSignature& op) {
    const SizeExpr n = op.dim("n");
    const TensorExpr y = op.output("y", i32, {n});
    const Chooser chooser{
        .best = [](const Shape& sizes) { return std::to_string((sizes[0] + 31) / 32 * 32); },
        .cost = [](const std::string& config,
                   const Shape& sizes) { return std::stoi(config) < sizes[0] ? HUGE_VAL : std::stod(config); }};
    op.on_call([&] { op.launch({fill_with_width, std::stoi(op.choose({n}, chooser))}, y); });
  });
}

double width_for(const Operation& operation, int64_t n) {
  const Buffer y = poisoned(i32, {n});
  run(operation, device(), {}, {{"y", y}});
  return y.read()[0];
}

}  // namespace

TEST_CASE("a bundle holds each variant that its ranges reach, for each architecture") {
  const Operation operation = scale_and_sum();
  const Bundle both = make_bundle(operation, {}, {Target(), parse_target("sm_80"), Target()});
  CHECK(both.architectures() == std::vector{Arch::sm_90a, Arch::sm_80});
  CHECK(both.kernel_count() == 6);
  const Bundle stored = Bundle::from_bytes(both.to_bytes());
  CHECK(stored.to_bytes() == both.to_bytes());
  const auto threads = [](const Bundle& bundle, const Shape& shape) {
    return chosen(bundle, {dense(i32, shape), dense(i32, shape), dense(i32, {})}).at(0)->plan.threads;
  };
  CHECK(threads(stored, {1000, 7, 32}) == 32);
  CHECK(threads(stored, {33}) == 256);
  check_refused([&] { threads(stored, {1, 257}); }, {"at most 256 columns, not 257"});

  const Bundle narrow = make_bundle(operation, parse_keys({"cols=8..32", "factor=5"}), {Target()});
  CHECK(narrow.kernel_count() == 2);
  check_mentions(to_string(narrow.plan()), {"factor: i32 = 5"});
  CHECK_THROWS_AS(threads(narrow, {1, 33}), RangeError);
  check_refused([&] { threads(narrow, {1, 7}); }, {"cols=7", "cols=8..32"});
  check_refused([&] { make_bundle(operation, parse_keys({"cols=300..400"}), {Target()}); },
                {"no call in these ranges", "not 300"});
}

TEST_CASE("the version 1 bundle loads whole") {
  const Bundle bundle = Bundle::from_bytes(kStored);
  CHECK(to_string(bundle.plan()) ==
        "scale_and_sum(in x: i32[rows..., cols], out y: i32[rows..., cols], out total: i32[], factor: i32 = 2)");
  CHECK(bundle.kernel_count() == 6);
  CHECK(bundle.to_bytes() == std::string(kStored.begin(), kStored.end()));
  const std::vector<Arch> architectures{Arch::sm_80, Arch::sm_90a};
  REQUIRE(bundle.architectures() == architectures);
  for (size_t position = 0; position < architectures.size(); ++position) {
    const auto kernels_for = [&](const Shape& shape) {
      const Tensor in_place = dense(i32, shape);
      return chosen(bundle, {in_place, in_place, dense(i32, {})}, position);
    };
    for (const auto& [cols, threads] : {std::pair(32, 32), std::pair(33, 256)}) {
      const std::vector<const Artifact*> kernels = kernels_for({3, 7, cols});
      REQUIRE(kernels.size() == 2);
      CHECK(kernels[0]->plan.threads == threads);
      CHECK(kernels[1]->name == "sum_partials");
      CHECK(kernels[0]->arch == architectures[position]);
      CHECK(kernels[0]->code.starts_with("\177ELF"));
    }
    check_refused([&] { kernels_for({1, 257}); }, {"at most 256 columns, not 257"});
    CHECK_THROWS_AS(kernels_for({4097, 1}), RangeError);
    const std::vector<detail::Temporary>& temporaries = bundle.contents()->codes[position].variants.at(0).temporaries;
    CHECK((temporaries.size() == 1 && temporaries[0].type == i32 && temporaries[0].zeroed));
  }
}

TEST_CASE("the version 1 bundle launches both its variants") {
  if (skipped_without_gpu() || skipped_if(device().target().arch != Arch::sm_90a, "it needs sm_90a")) return;
  const LoadedBundle call = load(Bundle::from_bytes(kStored), device());
  const ScaleAndSum narrow{{5, 20}};
  call(Stream(), narrow.x, narrow.y, narrow.total);
  narrow.check(2);
  const ScaleAndSum wide{{2, 3, 200}};
  call(Stream(), wide.x, wide.y, wide.total, 3);
  wide.check(3);
}

TEST_CASE("a bundle keeps few of a chooser's configs, and serves every size with the best of those") {
  const Bundle bundle = make_bundle(widths(), parse_keys({"n=1..1024"}), {Target()}, {.max_configs = 4});
  REQUIRE(bundle.kernel_count() == 4);
  std::set<int> kept;
  for (const Artifact& kernel : bundle.contents()->codes[0].kernels) kept.insert(kernel.plan.threads);
  for (int n = 1; n <= 1024; ++n)
    REQUIRE(chosen(bundle, {dense(i32, {n})}).at(0)->plan.threads == *kept.lower_bound(n));
}

TEST_CASE("a bundle of gemm serves a server's sizes with at most 16 kernels") {
  const Bundle bundle = make_bundle(operation_named("gemm"), parse_keys({"m=1..8192", "n=4096", "k=4096"}), {Target()});
  CHECK(bundle.kernel_count() <= 16);
  const Tensor b = dense(bf16, {4096, 4096});
  const auto kernels_for = [&](const Shape& shape) {
    return chosen(bundle, {dense(bf16, shape), b, dense(bf16, shape)});
  };
  for (int64_t m = 1; m <= 8192; ++m) REQUIRE(kernels_for({m, 4096}).size() == 1);
  CHECK(kernels_for({256, 1, 4096}) == kernels_for({256, 4096}));
  check_refused([&] { kernels_for({8193, 4096}); }, {"m=8193", "m=1..8192"});
  CHECK(chosen(bundle, {dense(bf16, {8, 4096}), b.transposed(), dense(bf16, {8, 4096})}).empty());
  for (const Artifact& kernel : bundle.contents()->codes[0].kernels) CHECK(kernel.report.warnings.empty());
}

TEST_CASE("bundles follow guards on alignment, and leave open the sizes that pick no kernel") {
  const Bundle softmax = make_bundle(operation_named("softmax"), parse_keys({"cols=250..270"}), {Target()});
  for (int64_t cols = 250; cols <= 270; ++cols) {
    for (const int64_t rows : {0, 1, 1000000})
      REQUIRE(chosen(softmax, {dense(bf16, {rows, cols}), dense(bf16, {rows, cols})}).size() == 1);
  }
  const Bundle attention =
      make_bundle(operation_named("attention"), parse_keys({"seq=65..999", "dim=64", "causal=1"}), {Target()});
  CHECK(attention.kernel_count() == 2);
  const Shape queries{7, 100, 6, 64};
  const Tensor keys = dense(bf16, {7, 900, 2, 64});
  CHECK(chosen(attention, {dense(bf16, queries), keys, keys, dense(bf16, queries)}).size() == 1);
}

TEST_CASE("a damaged or newer bundle is refused with the cause") {
  const std::string whole = make_bundle(scale_and_sum(), {}, {Target()}).to_bytes();
  check_refused([&] { Bundle::from_bytes(whole.substr(0, whole.size() - 9)); }, {"bundle is cut short"});
  check_refused([] { Bundle::from_bytes("a text"); }, {"not a Heddle bundle"});
  check_refused([&] { Artifact::from_bytes(whole); }, {"this is a bundle"});
  std::string changed = whole;
  changed[whole.size() / 2] ^= 1;
  check_refused([&] { Bundle::from_bytes(changed); }, {"bundle is damaged", "checksum"});
  changed = whole;
  changed[8] = 2;
  check_refused([&] { Bundle::from_bytes(changed); }, {"format version 2", "upgrade"});
  check_refused([&] { load(Bundle::from_bytes(whole), Simulator().device()); }, {"on a GPU alone"});
}

TEST_CASE("a loaded bundle runs, with its temporaries, in a graph too") {
  if (skipped_without_gpu()) return;
  const LoadedBundle call =
      load(make_bundle(scale_and_sum(), {}, {parse_target("sm_80"), device().target()}), device());
  const Stream stream = device().create_stream();
  for (const Shape& shape : {Shape{5, 20}, {2, 3, 200}}) {
    const ScaleAndSum problem{shape};
    const Graph graph = device().capture(stream, [&] { call(stream, problem.x, problem.y, problem.total, 3); });
    for (int replay = 0; replay < 2; ++replay) device().replay(stream, graph);
    problem.check(3);
  }
}

TEST_CASE("attention does without decoding in a frozen cache that has only attention_call's kernel") {
  const FreshCache cache;
  const Device& on = device();
  const Buffer q = on.upload(f16, {1, 1, 1, 24}, Numbers(24, 1)), k = on.upload(f16, {1, 5, 1, 24}, Numbers(120, 2));
  const Call alone = attention_call(on.target(), q, k, k, q);
  compile(alone.record());
  compile(alone, on);
  const Frozen frozen;
  const Tensors tensors{{"q", q}, {"k", k}, {"v", k}, {"o", q}};
  const Dispatcher dispatcher(operation_named("attention"), on.target(), {}, tensors);
  const std::vector<Call> calls = dispatcher.calls(dispatcher.arrange(tensors));
  REQUIRE(calls.size() == 1);
  CHECK(calls[0].record().name() == "attention");
  attention(on, {}, q, k, k, q);
  check_equal(q.read(), Numbers(24, 2));
}

TEST_CASE("gemm leaves block scales in place in a frozen cache that has only gemm_call's kernel") {
  const FreshCache cache;
  const Tensor a = dense(e4m3, {4096, 4096}), c = dense(bf16, {4096, 4096});
  const Tensor a_scale = dense(f32, {4096, 32}), b_scale = dense(f32, {32, 32});
  const Tensors tensors{{"a", a}, {"b", a}, {"c", c}, {"a_scale", a_scale}, {"b_scale", b_scale}};
  const Dispatcher dispatcher(operation_named("gemm"), Target(), {}, tensors);
  compile(gemm_call({}, a, a, c, {.a_scale = a_scale, .b_scale = b_scale}).record());
  {
    const Frozen frozen;
    const std::vector<Call> calls = dispatcher.calls(dispatcher.arrange(tensors));
    REQUIRE(calls.size() == 1);
    compile(calls[0].record());
  }
  CHECK(dispatcher.calls(dispatcher.arrange(tensors)).size() == 2);
}

TEST_CASE("a frozen cache serves a size with the best kernel that it has") {
  const FreshCache cache;
  const Operation operation = widths();
  for (const int n : {64, 512, 256}) CHECK(width_for(operation, n) == n);
  {
    const Frozen frozen;
    CHECK(width_for(operation, 1) == 64);
    CHECK(width_for(operation, 65) == 256);
    // As in a new process, which has only the disk.
    clear_memory_cache();
    CHECK(width_for(widths(), 300) == 512);
    check_refused([&] { width_for(operation, 513); }, {"frozen"});
  }
  CHECK(width_for(operation, 65) == 96);
}

TEST_CASE("a warm-up over a range lets a frozen cache serve all of it") {
  const FreshCache cache;
  const Operation& gemm = operation_named("gemm");
  const size_t count = warm_up(gemm, {parse_keys({"m=1..48", "n=1024", "k=2048"})}, Target()).size();
  const Frozen frozen;
  for (int64_t m = 1; m <= 48; m += 3)
    compile(gemm_call({}, dense(bf16, {m, 2048}), dense(bf16, {1024, 2048}), dense(bf16, {m, 1024})).record());
  // A size beyond it has a slower kernel, but has one.
  compile(gemm_call({}, dense(bf16, {5000, 2048}), dense(bf16, {1024, 2048}), dense(bf16, {5000, 1024})).record());
  CHECK(cache.files().size() == count);
}
