#include "runtime/watchdog.h"

#include "runtime/support.h"

namespace heddle::detail {

std::string describe_timeouts(const std::string& kernel, int milliseconds, std::span<const Watch> watches,
                              std::span<const WatchRecord> records) {
  if (records.empty() || records[0].who == 0) return {};
  std::string text = format("{}: the watchdog ended the kernel after {} ms", kernel, milliseconds);
  for (size_t index = 0; index < watches.size(); ++index) {
    const Watch& watch = watches[index];
    const WatchRecord& record = records[index + 1];
    // An old record is that of a wait which was slow, and ended.
    const int64_t age_ns = int64_t{static_cast<int32_t>(records[0].time - record.time)} * (1 << WatchRecord::kTickBits);
    if (record.who == 0 || age_ns > int64_t{milliseconds} * 1'000'000 / 4) continue;
    const auto field = [&](int first, int bits) { return static_cast<int64_t>(record.who >> first & low_bits(bits)); };
    text += format("\n{}: {}thread {} of block ({}, {}, {}) ", watch.line,
                   watch.role.empty() ? "" : format("role '{}', ", watch.role), field(0, WatchRecord::kParityBit),
                   record.block_x, record.block_yz & 0xffff, record.block_yz >> 16);
    text += watch.barrier.empty()
                ? "has not left this loop"
                : format("waits on barrier '{}'[{}] for parity {}", watch.barrier,
                         (field(WatchRecord::kParityBit + 1, WatchRecord::kOffsetBits) - watch.offset) / 8,
                         field(WatchRecord::kParityBit, 1));
  }
  return text;
}

}  // namespace heddle::detail
