#include "src/sim/machine.h"

#include <cstdlib>
#include <cstring>

#include "runtime/support.h"

namespace heddle::sim {

detail::Handle Machine::allocate(size_t bytes, int device) {
  const std::shared_ptr<void> memory(std::aligned_alloc(256, detail::round_up(static_cast<int64_t>(bytes), 256)),
                                     [](void* p) { std::free(p); });
  if (!memory) detail::fail("allocating {} bytes on the simulator failed: the host is out of memory", bytes);
  std::memset(memory.get(), kPoison, bytes);
  const std::scoped_lock lock(mutex_);
  const auto start = reinterpret_cast<uint64_t>(memory.get());
  allocations_[start] = {start + bytes, device};
  return {memory.get(), [memory, owner = weak_from_this()](void* address) {
            const std::shared_ptr<Machine> machine = owner.lock();
            if (!machine) return;
            const std::scoped_lock lock(machine->mutex_);
            if (machine->queued_.empty()) {
              machine->allocations_.erase(reinterpret_cast<uint64_t>(address));
            } else {
              machine->freed_.push_back(memory);
            }
          }};
}

std::optional<Allocation> Machine::allocation_at(const void* address) {
  const std::scoped_lock lock(mutex_);
  const Allocation* found = find_allocation(allocations_, reinterpret_cast<uint64_t>(address), 1);
  return found ? std::optional(*found) : std::nullopt;
}

// Only its address matters. If a later stream gets the same one, it merely starts after this one's work.
detail::Handle Machine::create_stream() { return std::make_shared<char>(); }

Machine::Queue& Machine::queue_of(int device, CUstream_st* stream) {
  return queues_.try_emplace({device, stream}, Queue{.index = queues_.size()}).first->second;
}

void Machine::enqueue(int device, CUstream_st* stream, Run run) {
  const std::scoped_lock lock(mutex_);
  Queue& queue = queue_of(device, stream);
  if (queue.captured) return queue.captured->push_back(std::move(run));
  run.stream = queue.index;
  run.number = ++queue.launches;
  run.after = queue.after;
  queue.after.resize(std::max(queue.after.size(), queue.index + 1));
  queue.after[queue.index] = run.number;
  queued_.push_back(std::move(run));
}

Machine::Progress Machine::record(int device, CUstream_st* stream) {
  const std::scoped_lock lock(mutex_);
  return queue_of(device, stream).after;
}

void Machine::wait(int device, CUstream_st* stream, const Progress& event) {
  const std::scoped_lock lock(mutex_);
  Progress& after = queue_of(device, stream).after;
  after.resize(std::max(after.size(), event.size()));
  for (size_t index = 0; index < event.size(); ++index) after[index] = std::max(after[index], event[index]);
}

std::vector<Run> Machine::capture(int device, CUstream_st* stream, const std::function<void()>& work) {
  std::vector<Run> runs;
  const auto direct = [&](std::vector<Run>* into) {
    const std::scoped_lock lock(mutex_);
    queue_of(device, stream).captured = into;
  };
  direct(&runs);
  try {
    work();
  } catch (...) {
    direct(nullptr);
    throw;
  }
  direct(nullptr);
  return runs;
}

void Machine::finish() {
  const std::scoped_lock lock(mutex_);
  if (queued_.empty()) return;
  std::vector<Finding> findings = Engine(options, std::exchange(queued_, {}), allocations_, bank_counts_).run();
  for (const std::shared_ptr<void>& memory : std::exchange(freed_, {}))
    allocations_.erase(reinterpret_cast<uint64_t>(memory.get()));
  if (!findings.empty()) throw FindingsError(std::move(findings));
}

std::vector<BankConflicts> Machine::bank_conflicts() {
  const std::scoped_lock lock(mutex_);
  std::vector<BankConflicts> lines;
  lines.reserve(bank_counts_.size());
  for (const auto& [line, counts] : bank_counts_) lines.push_back(counts);
  std::ranges::sort(lines, std::greater(), &BankConflicts::conflicts);
  return lines;
}

}  // namespace heddle::sim
