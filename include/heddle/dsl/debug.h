#pragma once

// Printing and asserting on the device. Both are calls, so ptxas serialises any wgmma that is in flight across them.

#include <string>
#include <utility>
#include <vector>

#include "heddle/dsl/value.h"

namespace heddle {

/// Text with placeholders, and the line that passed it. A placeholder is `{}` or `{:[<>][+][#][0][width][.precision]
/// [type]}`, where the type is `d`, `x`, `X` or `o` for an integer or a bool, and `g`, `e` or `f` for a float; the
/// first of each is the default. `{{` and `}}` stand for braces.
struct Pattern {
  std::string text;
  SourceLine at;
  Pattern(const char* text, SourceLine at = {}) : text(text), at(at) {}
  Pattern(std::string text, SourceLine at = {}) : text(std::move(text)), at(at) {}
};

/// Any thread calls it, with up to 32 values. Prints a line on the host's standard output, by the time that the host
/// next waits for the device.
void print(const Pattern& pattern, const std::vector<Operand>& values);
template <class... Values>
  requires(std::convertible_to<const Values&, Operand> && ...)
void print(const Pattern& pattern, const Values&... values) {
  print(pattern, std::vector<Operand>{Operand(values)...});
}

/// Any thread calls it. Where `condition` is false, the simulator stops with a finding. A GPU prints the message and
/// the caller's line on standard error, and fails the launch and all later work of the process.
void assert_(const Operand& condition, const std::string& message, SourceLine at = {});

}  // namespace heddle
