#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "heddle/runtime/plan.h"
#include "heddle/runtime/target.h"

namespace heddle {

/// What a kernel uses, and what the assembler said of it.
struct Report {
  /// Per thread at entry; 0 where the driver assembles the kernel.
  int32_t registers = 0;
  int32_t spill_bytes = 0;
  int32_t stack_bytes = 0;
  int32_t shared_bytes = 0;
  std::vector<std::string> warnings;
};

namespace detail {

/// A place at which a kernel that was compiled with a watchdog can time out.
struct Watch {
  /// Empty outside roles.
  std::string role;
  /// The array of barriers that is waited on, and its offset in shared memory. Empty for a loop.
  std::string barrier;
  int32_t offset = 0;
  /// "file:line".
  std::string line;
};

}  // namespace detail

/// One compiled kernel with all that a launch needs. It runs on a GPU alone.
struct Artifact {
  std::string name;
  Arch arch = Arch::sm_90a;
  Plan plan;
  Report report;
  /// A cubin, or PTX text where `is_ptx`.
  std::string code;
  bool is_ptx = false;
  /// 0 and empty without a watchdog.
  int32_t watchdog_ms = 0;
  std::vector<detail::Watch> watches;

  /// The stored form.
  std::string to_bytes() const;
  /// Reads the stored form; throws `Error` with the cause if it is damaged or too new.
  static Artifact from_bytes(std::string_view bytes);
  /// The same for an array embedded in the program. The bytes need no alignment.
  static Artifact from_bytes(std::span<const unsigned char> bytes);

  /// Writes the stored form to a file.
  void to_file(const std::string& path) const;
  static Artifact from_file(const std::string& path);
};

}  // namespace heddle
