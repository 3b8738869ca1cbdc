#pragma once

// A user's file of `Export`s, compiled with the host's compiler and loaded into this process.

#include <string>
#include <vector>

#include "heddle/op/operation.h"

namespace heddle {

/// A loaded file. It is never unloaded. Its operations also join the registry, where each replaces one of its name from
/// an earlier plugin, but not one of the library's or the program's.
struct Plugin {
  /// The file, for messages.
  std::string origin;
  /// 32 hex digits, which are the same for the same code.
  std::string identity;
  /// In the order of their exports.
  std::vector<Operation> operations;
  /// Whether the compiler ran, and what it said.
  bool was_compiled = false;
  std::string warnings;

  /// The one with this name; with no name, the only one. Throws `Error` if there is none such.
  const Operation& operation(const std::string& name = {}) const;
};

/// Compiles a C++ file with the compiler that CXX names, or else c++, and loads it. The cache keeps the result for as
/// long as the file and all that it includes stay the same. A compiler's error is thrown whole.
Plugin build_plugin(const std::string& path);
/// `build_plugin` for a file's text. Quoted includes are looked for in the current folder.
Plugin build_plugin_from_source(const std::string& source);
/// Loads a shared library that was built against this release of Heddle. It is code: load only what you trust.
Plugin load_plugin(const std::string& path);

namespace detail {

/// Whether a path ends as that of a C++ file does, in any letter case.
bool is_source_file(const std::string& path);

}  // namespace detail
}  // namespace heddle
