// The launcher's contract, checked by running the binary that lies beside this one.

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "tests/support/launcher.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/files/safetensors.h"

using namespace heddle;
using namespace heddle::testing;
using namespace heddle::tool;
using Json = nlohmann::json;
namespace fs = std::filesystem;

namespace {

HostTensor tensor_of(DType type, const Shape& shape, const Numbers& values) {
  HostTensor tensor(type, shape);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set(index, values[index]);
  return tensor;
}

void check_times(const Json& json, const std::string& cache) {
  CHECK(json.at("cache") == cache);
  const auto ms = [&](const char* stage) { return json.at("ms").at(stage).get<double>(); };
  CHECK(ms("record") > 0);
  CHECK((ms("llvm") > 0) == (cache == "miss"));
  CHECK(ms("total") >= ms("record") + ms("llvm") + ms("assemble"));
}

}  // namespace

TEST_CASE("--trace shows the regions of gemm and attention, on any matrix unit") {
  const Session heddle;
  for (const std::string run : {"gemm", "attention", "gemm --arch sm_80", "attention --arch sm_80"}) {
    CHECK(heddle("run " + run + " --trace trace.json").status == 0);
    check_mentions(heddle.read("trace.json"), {R"("name":"mainloop")", R"("name":"epilogue")"});
  }
}

TEST_CASE("tune keeps the fastest config, and needs a GPU") {
  const Session heddle;
  const Ending simulated = heddle("tune softmax --device sim");
  CHECK(simulated.status == 2);
  check_mentions(simulated.err, {"needs a GPU"});
  if (device().is_simulated()) return;
  const Json choice = heddle("tune int4_gemm m=16 n=512 k=1024 --json --device cuda").json().at("choices").at(0);
  REQUIRE(choice.at("trials").size() > 1);
  for (const Json& trial : choice.at("trials")) CHECK(trial.at("microseconds") > 0);
  CHECK(std::ranges::count(choice.at("trials"), choice.at("best"),
                           [](const Json& each) { return each.at("config"); }) == 1);
}

TEST_CASE("list gives the kernels with their keys and defaults") {
  const Ending listed = Session()("list");
  CHECK(listed.status == 0);
  check_mentions(listed.out, {"vector_add: ", "\ngemm: ", "attention: ", "eps=1e-6", "n=10000", "dtype=bf16"});
}

TEST_CASE("run checks its result, and hits the cache the second time") {
  const Session heddle;
  const std::string where = device().is_simulated() ? "sim" : "cuda";
  const Json cold = heddle("run plain_gemm m=129 n=264 k=72 --json --device " + where).json();
  check_times(cold, "miss");
  CHECK(cold.at("device") == where);
  CHECK(cold.at("findings") == Json::array());
  CHECK(cold.at("error") > 1e-4);
  CHECK(cold.at("error") < 4e-3);
  check_times(heddle("run --json plain_gemm m=1 n=8 k=8", "HEDDLE_DEVICE=" + where).json(), "hit");

  const Ending text = heddle("run tma_copy rows=0");
  CHECK(text.status == 0);
  check_mentions(text.out, {"tma_copy cols=520 dtype=bf16 rows=0", "simulator", "no findings", "correct"});
}

TEST_CASE("run takes its keys from a safetensors file, and writes one") {
  const Session heddle;
  const Numbers a = random_integers(5 * 16, -3, 3, 1);
  const Numbers b = random_integers(24 * 16, -3, 3, 2);
  heddle.write("in.st", {{"a", tensor_of(f16, {5, 16}, a)}, {"b", tensor_of(f16, {24, 16}, b)}});
  CHECK(heddle("run gemm --in in.st --out out.st --json").json().at("error") == 0);
  const HostTensors outputs = parse_safetensors(heddle.read("out.st"));
  REQUIRE(outputs.size() == 1);
  const HostTensor& c = outputs.at("c");
  CHECK((c.type == f16 && c.shape == Shape{5, 24}));
  check_equal(tabulate(c.size(), [&](int64_t i) { return c[i]; }), host_gemm(a, b, 5, 24, 16));
}

TEST_CASE("each operation's tensors have the documented names and shapes") {
  const Session heddle;
  const auto output = [&](const std::string& words, const HostTensors& inputs) {
    heddle.write("in.st", inputs);
    heddle("run " + words + " --in in.st --out out.st --json").json();
    std::string found;
    for (const auto& [name, tensor] : parse_safetensors(heddle.read("out.st")))
      found += name + ": " + to_string(tensor.type) + to_string(tensor.shape);
    return found;
  };
  const HostTensor x = tensor_of(bf16, {3, 40}, random_integers(120, -3, 3));
  const HostTensor kv = tensor_of(bf16, {1, 7, 1, 64}, random_normals(448, bf16));
  CHECK(output("softmax", {{"x", x}}) == "y: bf16[3, 40]");
  CHECK(output("softmax", {{"x", HostTensor(f32, {2, 3, 8})}}) == "y: f32[2, 3, 8]");
  CHECK(output("gemm", {{"a", HostTensor(bf16, {2, 1, 3, 40})}, {"b", x}}) == "c: bf16[2, 1, 3, 3]");
  CHECK(output("rmsnorm eps=1e-5", {{"x", x}, {"w", tensor_of(bf16, {40}, Numbers(40, 2))}}) == "y: bf16[3, 40]");
  CHECK(output("cross_entropy", {{"logits", x}, {"labels", tensor_of(i64, {3}, {0, -100, 39})}}) == "loss: f32[3]");
  CHECK(output("attention causal=1", {{"q", HostTensor(bf16, {1, 5, 2, 64})}, {"k", kv}, {"v", kv}}) ==
        "o: bf16[1, 5, 2, 64]");
}

TEST_CASE("a wrong result is exit status 1") {
  const Session heddle;
  heddle.write("wraps.st", {{"x", tensor_of(i8, {1}, {100})}, {"y", tensor_of(i8, {1}, {100})}});
  CHECK(heddle("run vector_add --in wraps.st --json").json(1).at("error") == (200.0 + 56) / 200);
  check_mentions(heddle("run vector_add --in wraps.st").out, {"WRONG"});
}

TEST_CASE("the usual spellings are read, and a file's unused tensors are named") {
  const Session heddle;
  const Json clean = heddle("run gemm m=1024 n=8 k=8 config=64x8,group=2 fast_accumulation=1 --json").json();
  const Json typed =
      heddle(
          "RUN Gemm M=1_024 n=8 k=8 dtype=BFloat16 'config=64x8, group=2' fast_accumulation=true --device SIM --json")
          .json();
  CHECK(typed.at("cache") == "hit");
  CHECK(typed.at("error") == clean.at("error"));
  CHECK(heddle("--version").out == "heddle " + version() + "\n");

  const HostTensor zeros(f16, {8, 8});
  std::string file = to_safetensors(
      {{"a", zeros}, {"B", zeros}, {"Bias", tensor_of(f32, {8}, counting(8))}, {"phase", HostTensor(f64, {2})}});
  write_file(heddle.folder / "in.st", file.replace(file.find("F64"), 3, "C64"));
  const Ending ending = heddle("run gemm --in in.st --out out.st");
  CHECK(ending.status == 0);
  check_mentions(ending.err, {"does not use the file's 'phase'\n"});
  CHECK(parse_safetensors(heddle.read("out.st")).at("c")[63] == 8);
  write_file(heddle.folder / "in.st", file.replace(file.find("F32"), 3, "C32"));
  heddle.check_bad("run gemm --in in.st", {"'Bias'", "'C32'"});
}

TEST_CASE("bad usage is exit status 2, with the cause") {
  const Session heddle;
  heddle.check_bad("", {"subcommand"});
  heddle.check_bad("launch", {"no command 'launch'", "run, compile"});
  heddle.check_bad("run", {"name"});
  heddle.check_bad("run gem", {"no kernel 'gem'", "plain_gemm"});
  heddle.check_bad("run plain_gemm --fast", {"--fast"});
  heddle.check_bad("run plain_gemm q=1 --json", {"no key 'q'", "m, n, k"});
  heddle.check_bad("run plain_gemm 128", {"'128' is not of the form key=value"});
  heddle.check_bad("run plain_gemm m=1 m=2", {"'m' is given twice"});
  heddle.check_bad("run plain_gemm m=-1", {"m=-1"});
  heddle.check_bad("run plain_gemm m=12x", {"m=12x"});
  heddle.check_bad("run plain_gemm dtype=f8", {"unknown type 'f8'"});
  heddle.check_bad("run plain_gemm stages=9", {"shared memory", "232448"});
  heddle.check_bad("run plain_gemm tile_n=64 k=12", {"is 12", "multiple of 8"});
  heddle.check_bad("run vector_add n=9000000000000000000", {"too large"});
  heddle.check_bad("run vector_add --device tpu", {"'tpu'"});
  heddle.check_bad("run vector_add", {"'tpu'"}, "HEDDLE_DEVICE=tpu");
  heddle.check_bad("run vector_add --device cuda", {"GPU"}, "CUDA_VISIBLE_DEVICES=");
  heddle.check_bad("compile vector_add --arch sm_75", {"unknown target 'sm_75'"});
  heddle.check_bad("compile plain_gemm --arch sm_80", {"sm_80", "sm_90"});
  heddle.check_bad("compile vector_add --emit sass", {"sass"});
  heddle.check_bad("compile vector_add --emit cubin", {"-o"});
  heddle.check_bad("compile vector_add", {"HEDDLE_PTXAS", "absent"}, "HEDDLE_PTXAS=absent");
  heddle.check_bad("bench vector_add", {"needs a GPU"});
  heddle.check_bad("cache purge", {"purge"});
  CHECK(heddle("--help").status == 0);
}

TEST_CASE("a bad file is exit status 2, with the cause") {
  const Session heddle;
  const HostTensor a(bf16, {4, 8});
  heddle.check_bad("run gemm --in absent.st", {"absent.st", "No such file"});
  heddle.check_bad("run gemm --in .", {"folder"});
  heddle.check_bad("run gemm --in ''", {"--in", "empty"});
  const std::string whole = to_safetensors({{"a", a}, {"b", HostTensor(bf16, {8, 8})}});
  write_file(heddle.folder / "cut.st", whole.substr(0, whole.size() - 1));
  heddle.check_bad("run gemm --in cut.st", {"cut.st", "cut short", "'b'"});
  write_file(heddle.folder / "text.st", "These are not tensors.");
  heddle.check_bad("run gemm --in text.st", {"text.st", "not safetensors"});
  write_file(heddle.folder / "whole.st", whole);
  heddle.check_bad("run gemm m=5 --in whole.st", {"m=5", "m=4"});

  const auto check_tensors = [&](const HostTensors& tensors, const std::vector<std::string>& parts) {
    heddle.write("in.st", tensors);
    heddle.check_bad("run gemm --in in.st", parts);
  };
  check_tensors({}, {"no tensors", "'a'"});
  check_tensors({{"a", a}}, {"'b' is missing"});
  check_tensors({{"a", a}, {"b", HostTensor(bf16, {64})}}, {"'b'", "[64]", "[n, k]"});
  check_tensors({{"a", a}, {"b", HostTensor(bf16, {8, 16})}}, {"'b' is bf16[8, 16]", "bf16[8, 8]"});
  check_tensors({{"a", a}, {"b", HostTensor(f16, {8, 8})}}, {"'b' is f16[8, 8]"});

  heddle.check_bad("run vector_add n=4 --out absent/z.st", {"cannot write absent/z.st"});
  heddle.check_bad("run vector_add n=4 --out /dev/full", {"No space left"});
}

TEST_CASE("compile reports resources, with no GPU") {
  const Session heddle;
  const Json cold = heddle("compile plain_gemm --json", "CUDA_VISIBLE_DEVICES=").json();
  check_times(cold, "miss");
  CHECK(cold.at("ms").at("assemble") > 0);
  CHECK(cold.at("registers") == 168);
  CHECK(cold.at("spill_bytes") == 0);
  CHECK(cold.at("shared_bytes") > 4 * (128 + 256) * 64 * 2);
  CHECK(cold.at("warnings") == Json::array());

  const Json warm = heddle("compile plain_gemm m=4096 --json").json();
  check_times(warm, "hit");
  CHECK(warm.at("ms").at("assemble") == 0);
  CHECK(warm.at("registers") == 168);
}

TEST_CASE("compile writes each stage") {
  const Session heddle;
  check_mentions(heddle("compile vector_add --emit ir").out, {"kernel vector_add(in x: bf16[n]"});
  check_mentions(heddle("compile vector_add --emit llvm").out, {"define ptx_kernel void @vector_add"});
  check_mentions(heddle("compile vector_add --emit ptx --arch sm_80").out, {".target sm_80", ".entry vector_add"});
  check_mentions(heddle("compile vector_add --emit ptx --json").json().at("ptx"), {".target sm_90a"});
  CHECK(heddle("compile vector_add --emit cubin -o k.cubin").status == 0);
  CHECK(heddle("compile vector_add --emit artifact -o k.heddle --json").json().at("cache") == "hit");
  CHECK(heddle.read("k.cubin").starts_with("\177ELF"));
  CHECK(Artifact::from_bytes(heddle.read("k.heddle")).code == heddle.read("k.cubin"));

  CHECK(heddle("compile vector_add", "HEDDLE_DUMP_DIR=dump").status == 0);
  std::string dumped;
  for (const auto& file : fs::directory_iterator(heddle.folder / "dump")) dumped += file.path().string() + "\n";
  check_mentions(dumped, {".ir\n", ".ll\n", ".ptx\n", ".cubin\n"});
}

TEST_CASE("the cache is counted and cleared, and lives under XDG by default") {
  const Session heddle;
  check_mentions(heddle("cache info").out, {" 0 entries"});
  CHECK(heddle("compile vector_add").status == 0);
  check_mentions(heddle("cache info").out, {" 1 entries"});
  CHECK(heddle("cache clear").status == 0);
  CHECK(heddle("compile vector_add --json").json().at("cache") == "miss");
  check_mentions(heddle("cache info", "HEDDLE_CACHE_DIR= XDG_CACHE_HOME=" + heddle.folder.path).out,
                 {heddle.folder / "heddle"});
}

TEST_CASE("doctor says what it found and what to do") {
  const Session heddle;
  const Ending well = heddle("doctor");
  CHECK(well.status == 0);
  check_mentions(well.out, {"driver:", "ptxas:", "release ", "device:", "cache:"});
  const Ending ill = heddle("doctor", "HEDDLE_PTXAS=absent");
  CHECK(ill.status == 2);
  check_mentions(ill.out + ill.err, {"'absent'", "give the path of ptxas"});
}

TEST_CASE("bench checks the result that it times") {
  const Json json = Session()("bench vector_add n=1000 --device sim --json").json();
  check_times(json, "miss");
  CHECK(json.at("results").at(0).at("correct") == true);
  CHECK(json.at("results").at(0).at("seconds") > 0);
}
