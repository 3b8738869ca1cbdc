// The launcher on a user's own file, and on bundles.

#include <filesystem>

#include "tests/jit/support.h"
#include "tests/support/launcher.h"

using namespace heddle;
using namespace heddle::testing;
using Json = nlohmann::json;

namespace {

/// Each export but the first has one fault, or one key.
const char* const kKernels = R"(#include <heddle/heddle.h>
#include "width.h"
namespace hd = heddle;

hd::Kernel reverse(const hd::Target& target, bool syncs, int skipped) {
  return hd::record("reverse", target, [&](hd::Signature& sig) {
    auto rows = sig.dim("rows");
    auto x = sig.input("x", hd::i32, {rows, kWidth});
    auto y = sig.output("y", hd::i32, {rows, kWidth});
    auto add = sig.scalar("add", hd::i32);
    hd::block(kWidth);
    hd::grid(rows - skipped);
    auto row = hd::shared("row", hd::i32, {kWidth});
    hd::profile("stage", [&] { row.store({hd::thread_index()}, x.load({hd::block_index(), hd::thread_index()})); });
    if (syncs) hd::sync_block();
    y.store({hd::block_index(), hd::thread_index()}, row.load({kWidth - 1 - hd::thread_index()}) + add);
  });
}
static const hd::Export good("good", [](const hd::Target& target) { return reverse(target, true, 0); });
static const hd::Export racy("racy", [](const hd::Target& target) { return reverse(target, false, 0); });
static const hd::Export skips("skips", [](const hd::Target& target, const hd::Keys& keys) {
  return reverse(target, true, keys.count("skipped"));
});
)";

/// Marks that a shell would act on, and that Make escapes.
const char* const kFolder = "my $(kernels) #1; `x`";

std::string file_in(const Session& heddle) {
  std::filesystem::create_directory(heddle.folder / kFolder);
  put_file(heddle.folder / kFolder + "/width.h", "constexpr int kWidth = 64;\r\n");
  put_file(heddle.folder / kFolder + "/-k.CPP", kKernels);
  return "'" + std::string(kFolder) + "/-k.CPP'";
}

}  // namespace

TEST_CASE("a user's file runs, compiles, traces and bundles as the library's kernels do") {
  const Session heddle;
  const std::string file = file_in(heddle);
  const std::string where = device().is_simulated() ? " --device sim" : " --device cuda --compare";
  const Json cold = heddle("run " + file + " good rows=3 --json" + where).json();
  CHECK(cold.at("cache") == "miss");
  CHECK(cold.at("keys") == Json{{"add", "1"}, {"rows", "3"}});
  CHECK(cold.at("unwritten").empty());
  if (!device().is_simulated()) CHECK(cold.at("simulator_error") == 0);

  HostTensor x(i32, {1, 64});
  for (int index = 0; index < 64; ++index) x.set(index, index);
  heddle.write("in.st", {{"X", x}});
  CHECK(heddle("run " + file + " good add=-1 --in in.st --out out.st --json" + where).json().at("cache") == "hit");
  const HostTensor y = tool::parse_safetensors(heddle.read("out.st")).at("y");
  check_equal(tabulate(64, [&](int64_t i) { return y[i]; }), tabulate(64, [](int64_t i) { return 62 - i; }));

  const Json racy = heddle("run " + file + " racy --out racy.st --json").json(1);
  CHECK(racy.at("findings").at(0).at("kind") == "race");
  check_mentions(heddle("run " + file + " racy").out, {"/-k.CPP:14", "/-k.CPP:16"});
  CHECK_FALSE(std::filesystem::exists(heddle.folder / "racy.st"));
  CHECK(heddle("run " + file + " skips rows=5 skipped=2 --json").json(1).at("unwritten") == Json{{"y", 128}});
  heddle.check_bad("run " + file + " skips", {"'skipped' is not set"});
  heddle.check_bad("run " + file + " good row=3", {"no key 'row'", "rows, add"});
  heddle.check_bad("run " + file + " rows=3", {"exports good, racy, skips"});
  heddle.check_bad("run " + file + " best", {"no 'best'"});

  check_mentions(heddle("list " + file).out, {"good(in x: i32[rows, 64], out y: i32[rows, 64], add: i32)"});
  check_mentions(heddle("compile " + file + " good --arch sm_80 --emit ptx").out, {".target sm_80"});
  CHECK(heddle("bench " + file + " good --device sim --json").json().at("results").at(0).at("correct") == true);
  CHECK(heddle("run " + file + " good rows=2 --trace trace.json").status == 0);
  check_mentions(heddle.read("trace.json"), {R"("name":"stage")"});
  CHECK(heddle("bundle " + file + " good --arch sm_80 --arch SM_90A -o good.bundle --json").json().at("kernels") == 2);
  CHECK(Bundle::from_bytes(heddle.read("good.bundle")).architectures() == std::vector{Arch::sm_80, Arch::sm_90a});
  check_mentions(heddle("list good.bundle").out,
                 {"good(in x: i32[rows, 64]", "rows=any", "2 kernels for sm_80, sm_90a"});
  heddle.check_bad("run good.bundle", {"is a bundle", "heddle list"});

  put_file(heddle.folder / kFolder + "/width.h", "constexpr int kWidth = 32;\n");
  check_mentions(heddle("list " + file).out, {"good(in x: i32[rows, 32]"});
}

TEST_CASE("bundle warns of sizes that its kernel refuses") {
  const Session heddle;
  CHECK(heddle("bundle tma_copy rows=1..512 cols=256 -o good.bundle").err.empty());
  const Ending odd = heddle("bundle tma_copy rows=1..512 cols=301 -o odd.bundle");
  CHECK(odd.status == 0);
  check_mentions(odd.err, {"warning: on sm_90a", "cols=301", "602 bytes"});
}

TEST_CASE("a file that cannot be used is exit status 2, with the cause") {
  const Session heddle;
  put_file(heddle.folder / "broken.cpp", "int first = unknown;\nint second = missing;\n");
  heddle.check_bad("run broken.cpp",
                   {"could not compile broken.cpp", "broken.cpp:1:", "unknown", "broken.cpp:2:", "missing"});
  heddle.check_bad("run broken.cpp", {"no C++ compiler", "CXX"}, "CXX= PATH=/nowhere");
  heddle.check_bad("run broken.cpp", {"CXX is 'g--'"}, "CXX=g--");
  heddle.check_bad("run absent.cpp", {"absent.cpp", "No such file"});
  put_file(heddle.folder / "empty.cpp", "");
  heddle.check_bad("run empty.cpp", {"exports no operation", "heddle::Export"});
  put_file(heddle.folder / "notes.txt", "Some text.");
  heddle.check_bad("run notes.txt", {"not a shared library"});
  put_file(heddle.folder / "twice.cpp", R"(#include <heddle/op.h>
void nothing(heddle::OperationSignature&) {}
static const heddle::Export first("nothing", nothing);
static const heddle::Export second("nothing", nothing);
)");
  heddle.check_bad("run twice.cpp", {"twice.cpp:4", "'nothing' is exported twice", "twice.cpp:3"});
}

TEST_CASE("a built plugin loads at any time, unless it is for another release") {
  const FreshCache cache;
  const Plugin built = build_plugin_from_source(R"(#include <heddle/op.h>
static const heddle::Export late("from_a_plugin", [](heddle::OperationSignature& op) { op.output("y", heddle::f32, {7}); });
static const heddle::Export taken("softmax", [](heddle::OperationSignature&) {});
)");
  CHECK(operation_named("from_a_plugin").tensors({}).at(0).shape == Shape{7});
  CHECK(operation_named("softmax").inputs == std::vector<std::string>{"x"});
  CHECK(built.operation("softmax").inputs.empty());

  // The library is the last part of its cache entry. What follows it there does no harm.
  std::string library = file_text(cache.files().at(0));
  library.erase(0, library.find("\177ELF"));
  const Session heddle;
  put_file(heddle.folder / "plugin.so", library);
  CHECK(load_plugin(heddle.folder / "plugin.so").operations.size() == 2);
  CHECK(heddle("run plugin.so from_a_plugin --json").json(1).at("unwritten") == Json{{"y", 7}});
  library.replace(library.find("stamp:" + version()) + 6, 1, "9");
  put_file(heddle.folder / "plugin.so", library);
  heddle.check_bad("run plugin.so", {"built for Heddle 9" + version().substr(1), "this is Heddle " + version()});
}

TEST_CASE("a C program serves a bundle, within its ranges and architectures") {
  const Session heddle;
  check_mentions(heddle("bundle gemm m=1..20 n=64 k=72 -o gemm.bundle").out, {"m=1..20", "for sm_90a"});
  heddle.check_bad("bundle gemm m=20..1 -o gemm.bundle", {"m=20..1"});
  heddle.check_bad("bundle gemm dtype=e4m3 --arch sm_80 -o gemm.bundle", {"no form for e4m3 on sm_80"});
  heddle.check_bad("run gemm m=1..20", {"m=1..20", "bundle"});
  const auto serve = [&](const std::string& sizes, const std::string& variables) {
    return heddle.run("lesson_09_bundle", "gemm.bundle " + sizes, variables);
  };
  check_mentions(serve("20 64 72", mock_gpu("10.0")).err, {"status 3", "compiled for sm_90a", "Mock GPU is sm_100a"});
  check_mentions(serve("20 64 80", mock_gpu("9.0")).err, {"status 4", "k=80", "k=72"});
  CHECK(file_text(program_path("lesson_09_bundle")).find("libheddle.so") == std::string::npos);
  if (!device().is_simulated()) check_mentions(serve("20 64 72", "").out, {"200 products are right"});
}

TEST_CASE("on Blackwell, the tensor maps of small tensors lose bit 85") {
  const Session heddle;
  // The maps are a's and b's; b passes 128 KB between these two. The mock writes nothing, so the results are wrong.
  const std::string words = "run gemm m=8 n=1024 k=64";
  check_mentions(heddle(words, mock_gpu("10.0")).err, {"bit 85 as 00\n"});
  check_mentions(heddle("run gemm m=8 n=1032 k=64", mock_gpu("10.0")).err, {"bit 85 as 01\n"});
  check_mentions(heddle(words, mock_gpu("9.0")).err, {"bit 85 as 11"});
  REQUIRE(heddle("compile gemm m=128 n=128 k=128 --arch sm_100a -o gemm.heddle").status == 0);
  const std::string log = heddle.run("move_launches", "gemm.heddle", mock_gpu("10.0")).err;
  CHECK(log == "launch with bit 85 as 00\nlaunch with bit 85 as 00\nlaunch with bit 85 as 00\n");
}
