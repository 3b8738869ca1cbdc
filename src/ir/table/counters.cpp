// The special registers that change while a kernel runs.

#include "src/ir/table/table.h"

namespace heddle::ir {

namespace {

// {the SM's cycles, the device's nanoseconds, or the SM's number}
Instruction counter(const Attributes& a) {
  return {.ptx = format("mov.u32 $0, %{};", pick(a.at(0), {"clock", "globaltimer_lo", "smid"})), .results = {u32}};
}

std::vector<Family> counter_families() { return {{"counter", counter}}; }

const TablePart kPart(counter_families);

}  // namespace
}  // namespace heddle::ir
