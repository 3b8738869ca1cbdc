#pragma once

// Holds an operation to its own reference, on the inputs that the launcher would draw.

#include <sstream>

#include "tests/support/testing.h"
#include "tools/heddle/problems/check.h"

namespace heddle::testing {

/// Keys as they are typed: "m=70 n=40".
inline Keys typed_keys(const std::string& text) {
  std::istringstream words(text);
  return parse_keys({std::istream_iterator<std::string>(words), {}});
}

/// Its kernels must also assemble with no warning, and so with no spill.
inline void check_against_reference(const std::string& name, const std::string& keys, const Device& on = device()) {
  INFO(name << " " << keys);
  tool::Problem problem({operation_named(name), typed_keys(keys)}, on.target());
  for (const Call& call : problem.calls()) {
    const std::vector<std::string> warnings = compile(call.record()).report.warnings;
    CAPTURE(warnings);
    CHECK(warnings.empty());
  }
  const tool::Verdict verdict = tool::check(problem, tool::rerun_on(problem, on)(tool::kPoison), {});
  CHECK((verdict.checked > 0) == (verdict.elements > 0));
  CHECK(verdict.passed);
}

}  // namespace heddle::testing
