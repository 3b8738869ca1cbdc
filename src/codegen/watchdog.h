#pragma once

// The PTX that times waits. runtime/watchdog.h describes the records that it writes.

#include <map>
#include <string>

#include "heddle/runtime/artifact.h"
#include "src/ir/program.h"

namespace heddle::codegen {

/// The barrier waits and the open-ended loops of a program, by their ops. Their records follow this order.
std::map<ir::Id, detail::Watch> find_watches(const ir::Program& program);

/// The names of operands are as inline PTX has them.
struct WatchText {
  int milliseconds;
  /// The address of all records, and the position of this watch.
  std::string records;
  size_t index;

  /// Stands in for the instruction `wait`, whose operands are `address` and `parity`.
  std::string barrier_wait(const ir::Instruction& wait, const std::string& address, const std::string& parity) const;
  /// Runs at the end of each pass of a loop that began at the time `start`.
  std::string loop_check(const std::string& start) const;
};

}  // namespace heddle::codegen
