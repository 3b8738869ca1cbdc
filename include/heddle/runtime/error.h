#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>

namespace heddle {

/// A line of the user's program. As a defaulted last parameter, it captures the caller's line.
struct SourceLine {
  const char* file;
  uint32_t line;

  SourceLine(std::source_location where = std::source_location::current())
      : file(where.file_name()), line(where.line()) {}
  SourceLine(const char* file, uint32_t line) : file(file), line(line) {}
};

/// "file:line".
std::string to_string(SourceLine at);

/// A mistake in the caller's program or input. The message gives the place, the value, the rule and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  Error(SourceLine at, const std::string& message);
};

/// A kernel asks for more threads, registers, shared memory or barriers than its target has.
class ResourceError : public Error {
 public:
  using Error::Error;
};

/// A bug in Heddle itself.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& message, SourceLine at = {});
};

}  // namespace heddle
