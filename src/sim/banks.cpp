#include "src/sim/banks.h"

#include <algorithm>
#include <set>

namespace heddle::sim {

namespace {

constexpr uint32_t kBanks = 32, kBankBytes = 4;

/// A pass serves as many lanes as could fill the banks once, and takes a turn for each different word in one bank.
void count(const WarpAccess& access, BankConflicts& total) {
  const uint32_t lanes = kBanks * kBankBytes / std::max(access.bytes, kBankBytes);
  for (uint32_t first = 0; first < 32; first += lanes) {
    std::set<uint32_t> words;
    for (const uint32_t address : std::span(access.addresses).subspan(first, lanes)) {
      for (uint32_t byte = 0; address != 0 && byte < access.bytes; byte += kBankBytes)
        words.insert((address + byte) / kBankBytes);
    }
    if (words.empty()) continue;
    std::array<int, kBanks> turns{};
    for (const uint32_t word : words) ++turns[word % kBanks];
    ++total.passes;
    total.conflicts += std::ranges::max(turns) - 1;
  }
}

}  // namespace

void note_bank_access(Thread& thread, uint32_t op, uint32_t address, uint32_t bytes) {
  auto& [executions, accesses] = thread.block->warps[thread.warp()].accesses[op];
  const uint32_t turn = executions[thread.lane()]++;
  if (address == 0) return;
  if (accesses.size() <= turn) accesses.resize(turn + 1);
  accesses[turn].addresses[thread.lane()] = address;
  accesses[turn].bytes = bytes;
}

void settle_bank_accesses(Engine& engine, Thread& lane) {
  for (const auto& [op, noted] : std::exchange(lane.block->warps[lane.warp()].accesses, {})) {
    const SourceLine line = lane.block->run->program().ops[op].line;
    for (const WarpAccess& access : noted.second) {
      count(access,
            engine.bank_counts.try_emplace({line.file, line.line}, BankConflicts{line.file, line.line}).first->second);
    }
  }
}

}  // namespace heddle::sim
