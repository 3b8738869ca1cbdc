#pragma once

// Runs the launcher that lies beside the tests' binary.

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/support/testing.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/files/safetensors.h"

namespace heddle::testing {

struct Ending {
  int status;
  std::string out, err;

  /// The one object that is all of standard output.
  nlohmann::json json(int expected_status = 0) const {
    INFO(out << err);
    REQUIRE(status == expected_status);
    return nlohmann::json::parse(out);
  }
};

/// The variables that give a program the mock driver's GPU, of a compute capability such as "9.0".
inline std::string mock_gpu(const std::string& capability) {
  return "HEDDLE_DEVICE=cuda MOCK_LOG=1 MOCK_CAPABILITY=" + capability + " LD_LIBRARY_PATH='" +
         program_path("../mock_driver") + "'";
}

/// A working folder with an empty cache. Starting a GPU takes a second, so commands get the simulator, and
/// the usual target, unless they ask.
class Session {
 public:
  Ending operator()(const std::string& words, const std::string& variables = {}) const {
    return run("heddle", words, variables);
  }

  /// Any program that lies beside the launcher.
  Ending run(const std::string& program, const std::string& words, const std::string& variables = {}) const {
    const std::string binary = program_path(program);
    const std::string command = "cd '" + folder.path +
                                "' && env HEDDLE_CACHE_DIR=cache HEDDLE_DEVICE=sim HEDDLE_ARCH= " + variables + " '" +
                                binary + "' " + words + " >stdout 2>stderr";
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): as a user's shell would.
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("stdout"), read("stderr")};
  }

  void check_bad(const std::string& words, const std::vector<std::string>& parts, const std::string& variables = {},
                 SourceLine at = {}) const {
    INFO(words);
    const Ending ending = (*this)(words, variables);
    CHECK(ending.status == 2);
    CHECK(ending.out.empty());
    check_mentions(ending.err, parts, at);
  }

  std::string read(const std::string& name) const { return tool::read_file(folder / name); }
  void write(const std::string& name, const HostTensors& tensors) const {
    tool::write_file(folder / name, tool::to_safetensors(tensors));
  }

  TemporaryFolder folder;
};

}  // namespace heddle::testing
