#pragma once

// What a command is about: an operation of the registry, or one that a user's file exports.

#include "heddle/op.h"
#include "tools/heddle/commands.h"

namespace heddle::tool {

/// How long kernels took to become ready.
struct Readiness {
  bool cache_hit = true;
  double build_ms = 0, record_ms = 0, llvm_ms = 0, assemble_ms = 0, total_ms = 0;

  /// Records a call's kernel, hands it to `compile` with options, and adds the times.
  void time(const Call& call, const std::function<void(const Kernel&, const CompileOptions&)>& compile);
};

struct Subject {
  Operation operation;
  Keys keys;
};

/// The plugin in a C++ file or a shared library; nothing if the word is not the name of a file.
std::optional<Plugin> open_file(const std::string& word, Readiness& ready);
/// From the words "NAME key=value..." or "FILE [NAME] key=value...".
Subject find_subject(const Request& request, Readiness& ready);

/// Whether the word names a bundle or an artifact.
bool is_stored_file(const std::string& word);

}  // namespace heddle::tool
