// Runs the lessons' programs, which lie beside this one, and the launcher on the lessons' kernels.

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/support/testing.h"
#include "tools/heddle/files/files.h"

using namespace heddle;
using namespace heddle::testing;
using tool::read_file;

namespace {

/// All that a program prints when it runs in `folder`.
std::string output(const TemporaryFolder& folder, const std::string& program, const std::string& words = {},
                   int expected_status = 0) {
  const std::string command = "cd '" + folder.path + "' && '" + program_path(program) + "' " + words + " >output 2>&1";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): as a learner's shell would.
  std::string text = read_file(folder / "output");
  INFO(command << '\n' << text);
  REQUIRE(WIFEXITED(status));
  CHECK(WEXITSTATUS(status) == expected_status);
  return text;
}

}  // namespace

TEST_CASE("the launcher runs the kernels of lessons 1 to 6") {
  for (const std::string name :
       {"vector_add", "tma_copy", "row_sums", "wgmma_gemm", "plain_gemm", "gemm_ladder step=2", "fused_gemm"})
    output({}, "heddle", "run " + name + " --device sim");
}

TEST_CASE("lesson 1's program adds its vectors") {
  check_mentions(output({}, "lesson_01"), {"vector_add(in x: f32[n], in y: f32[n], out z: f32[n])", "z = 11 22 33\n"});
}

TEST_CASE("lesson 7's program finds the race and the hang") {
  check_mentions(output({}, "lesson_07"),
                 {"broken: race in kernel 'buffer_sum'", "mended: buffer_sum of 8 rows has no finding, and y[0] = 8\n",
                  "broken: hang in kernel 'ring_sum'", "mended: ring_sum of 8 rows has no finding, and y[0] = 8\n"});
}

TEST_CASE("lesson 8's program prints one block's regions, and writes the trace") {
  const TemporaryFolder folder;
  check_mentions(output(folder, "lesson_08", "gemm.json"), {"load: load", "multiply 0: multiply", "multiply 1: store"});
  const nlohmann::json trace = nlohmann::json::parse(read_file(folder / "gemm.json"));
  int stores = 0;
  for (const nlohmann::json& event : trace.at("traceEvents")) stores += event.at("name") == "store" ? 1 : 0;
  // Two warpgroups store each tile of 128 x 256, and clusters round the rows of tiles up to an even number.
  CHECK(stores == 2 * (device().is_simulated() ? 4 * 2 : 32 * 16));
}

TEST_CASE("lesson 9 saves an artifact, which a program with no compiler in it loads") {
  const TemporaryFolder folder;
  check_mentions(output(folder, "lesson_09_save", "gemm.heddle"), {"saved plain_gemm"});
  check_mentions(output(folder, "lesson_09_serve", "gemm.heddle"),
                 {"plain_gemm(in a: bf16[m, k], in b: bf16[n, k], out c: bf16[m, n]) for sm_90a\n",
                  driver_status().gpu_count > 0 ? "the product is right" : "not launched"});

  const auto needs_compiler = [](const std::string& program) {
    return read_file(program_path(program)).find("libheddle.so") != std::string::npos;
  };
  CHECK(needs_compiler("lesson_09_save"));
  CHECK_FALSE(needs_compiler("lesson_09_serve"));

  tool::write_file(folder / "cut.heddle", read_file(folder / "gemm.heddle").substr(0, 1000));
  check_mentions(output(folder, "lesson_09_serve", "cut.heddle", 1), {"cut.heddle"});
  check_mentions(output(folder, "lesson_09_serve", {}, 1), {"usage"});
}
