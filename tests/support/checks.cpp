// The helpers that need heddle::runtime alone, so that the sanitized tests can have them.

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "tests/support/testing.h"

namespace heddle::testing {

double relative_error(const Numbers& found, const Numbers& expected) {
  REQUIRE(found.size() == expected.size());
  double difference = 0;
  double norm = 0;
  for (size_t index = 0; index < found.size(); ++index) {
    difference += (found[index] - expected[index]) * (found[index] - expected[index]);
    norm += expected[index] * expected[index];
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

void check_equal(const Numbers& found, const Numbers& expected, SourceLine at) {
  INFO(to_string(at));
  REQUIRE(found.size() == expected.size());
  for (size_t index = 0; index < found.size(); ++index) {
    if (found[index] == expected[index] || (std::isnan(found[index]) && std::isnan(expected[index]))) continue;
    FAIL_CHECK("element " << index << " is " << found[index] << ", not " << expected[index]);
    return;
  }
}

void check_mentions(const std::string& text, const std::vector<std::string>& parts, SourceLine at) {
  for (const std::string& part : parts) {
    INFO(to_string(at) << ": looking for \"" << part << "\" in:\n" << text);
    const bool found = text.find(part) != std::string::npos;
    CHECK(found);
  }
}

void check_refused(const std::function<void()>& action, const std::vector<std::string>& parts, SourceLine at) {
  try {
    action();
  } catch (const Error& error) {
    return check_mentions(error.what(), parts, at);
  }
  FAIL_CHECK(to_string(at) << ": nothing was refused");
}

std::string line(int offset, SourceLine at) { return to_string(SourceLine(at.file, at.line + offset)); }

TemporaryFolder::TemporaryFolder() : path(std::filesystem::temp_directory_path() / "heddle-test-XXXXXX") {
  REQUIRE(mkdtemp(path.data()) != nullptr);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  value ? setenv(name, value, 1) : unsetenv(name);
}

ScopedVariable::~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

}  // namespace heddle::testing
