#include "src/codegen/watchdog.h"

#include <vector>

#include "runtime/support.h"
#include "runtime/watchdog.h"

namespace heddle::codegen {

using detail::format;
using detail::WatchRecord;

namespace {

/// From half the limit on, a thread keeps writing its record, so that the first to reach the limit leaves word of all
/// the others. That one ends the kernel with a store to address 0: `trap` would make ptxas serialise wgmma.
/// `describe` may add to the register `who`.
std::string check_time(const WatchText& watch, const std::string& start, const std::string& describe) {
  const int64_t limit = int64_t{watch.milliseconds} * 1'000'000;
  return format(
      "{{ .reg .pred early; .reg .b64 now, spent; .reg .b32 bx, byz, who, stamp, part; "
      "mov.u64 now, %globaltimer; sub.s64 spent, now, {0}; setp.lt.s64 early, spent, {1}; @early bra calm; "
      "mov.u32 bx, %ctaid.x; mov.u32 byz, %ctaid.y; mov.u32 part, %ctaid.z; bfi.b32 byz, part, byz, 16, 16; "
      "mov.u32 who, %tid.x; or.b32 who, who, {2}; {3} shr.u64 now, now, {4}; cvt.u32.u64 stamp, now; "
      "st.volatile.global.v4.b32 [{5}+{6}], {{bx, byz, who, stamp}}; nanosleep.u32 20000; "
      "setp.lt.s64 early, spent, {7}; @early bra calm; "
      "st.volatile.global.v4.b32 [{5}], {{bx, byz, who, stamp}}; fence.sc.sys; "
      "mov.u64 now, 0; st.volatile.global.b32 [now], bx; calm: }}",
      start, limit / 2, WatchRecord::kWritten, describe, WatchRecord::kTickBits, watch.records,
      (watch.index + 1) * sizeof(WatchRecord), limit);
}

}  // namespace

std::map<ir::Id, detail::Watch> find_watches(const ir::Program& program) {
  std::map<ir::Id, detail::Watch> watches;
  // The role in each open region, as `if_` numbers it.
  std::vector<int64_t> roles{0};
  for (ir::Id id = 0; id < program.ops.size(); ++id) {
    const ir::Op& op = program.ops[id];
    if (ir::opens_region(op.opcode))
      roles.push_back(op.opcode == ir::Opcode::if_ && op.number != 0 ? op.number : roles.back());
    if (op.opcode == ir::Opcode::else_) roles.back() = roles[roles.size() - 2];
    if (op.opcode == ir::Opcode::end) roles.pop_back();

    const bool waits = op.opcode == ir::Opcode::instruction && program.instruction(op).family == "mbarrier.wait";
    if (!waits && op.opcode != ir::Opcode::loop) continue;
    detail::Watch& watch = watches[id];
    watch.line = to_string(op.line);
    if (roles.back() != 0) watch.role = program.roles[roles.back() - 1].name;
    if (!waits) continue;
    watch.barrier = op.buffer < 0 ? "shared memory" : program.buffers[op.buffer].name;
    watch.offset = op.buffer < 0 ? 0 : program.buffers[op.buffer].offset;
  }
  return watches;
}

std::string WatchText::barrier_wait(const ir::Instruction& wait, const std::string& address,
                                    const std::string& parity) const {
  const std::vector<std::string> names{"ready", address, parity};
  const std::string attempt =
      ir::substitute(ir::describe("mbarrier.try_wait", wait.attributes).ptx, [&](size_t n) { return names.at(n); }, {});
  const std::string describe = format(
      "bfi.b32 who, {}, who, {}, 1; mov.u32 part, __heddle_shared; sub.u32 part, {}, part; bfi.b32 who, part, who, {}, "
      "{};",
      parity, WatchRecord::kParityBit, address, WatchRecord::kParityBit + 1, WatchRecord::kOffsetBits);
  return format(
      "{{ .reg .pred ready; .reg .b64 start; {0} @ready bra over; mov.u64 start, %globaltimer; "
      "again: {1} {0} @!ready bra again; over: }}",
      attempt, check_time(*this, "start", describe));
}

std::string WatchText::loop_check(const std::string& start) const { return check_time(*this, start, ""); }

}  // namespace heddle::codegen
