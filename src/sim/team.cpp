// Symmetric memory on simulated devices.

#include "src/sim/team.h"

#include <cstring>

#include "runtime/support.h"
#include "runtime/team_backend.h"

namespace heddle::sim {

namespace {

/// One allocation: a copy for each device, and then the addresses that stand for them all.
using Copies = std::vector<detail::Handle>;

struct Heap {
  struct Entry {
    size_t bytes;
    /// Kept until the last member has asked for it.
    std::shared_ptr<Copies> copies;
    int takers = 0;
  };
  std::mutex mutex;
  std::vector<Entry> entries;
};

class SimulatedTeam final : public detail::TeamBackend {
 public:
  SimulatedTeam(std::shared_ptr<Machine> machine, std::shared_ptr<Heap> heap, const Device& device, int id)
      : TeamBackend(device, id, machine->options.devices), machine_(std::move(machine)), heap_(std::move(heap)) {}

  std::shared_ptr<Peers> allocate(size_t bytes) override {
    const std::shared_ptr<Copies> copies = take(bytes);
    const std::shared_ptr<Peers> peers(new Peers{.device_id = id}, [copies](Peers* owned) { delete owned; });
    for (int peer = 0; peer < count; ++peer) peers->addresses.push_back((*copies)[peer].get());
    if (machine_->options.multicast) peers->multicast = copies->back().get();
    return peers;
  }

  void synchronize() override { machine_->finish(); }

 private:
  /// Each member's nth allocation is the same one, which the first to get there makes.
  std::shared_ptr<Copies> take(size_t bytes) {
    const std::scoped_lock lock(heap_->mutex);
    if (taken_ == heap_->entries.size()) {
      const auto copies = std::make_shared<Copies>();
      for (int peer = 0; peer <= count; ++peer)
        std::memset(copies->emplace_back(machine_->allocate(bytes, peer < count ? peer : -1)).get(), 0, bytes);
      heap_->entries.push_back({bytes, copies});
    }
    Heap::Entry& entry = heap_->entries[taken_];
    if (entry.bytes != bytes) {
      detail::fail(
          "symmetric allocation {} has {} bytes on device {}, but {} on another; all members must make the same "
          "allocations in the same order",
          taken_, bytes, id, entry.bytes);
    }
    ++taken_;
    return ++entry.takers == count ? std::move(entry.copies) : entry.copies;
  }

  std::shared_ptr<Machine> machine_;
  std::shared_ptr<Heap> heap_;
  size_t taken_ = 0;
};

}  // namespace

std::vector<Team> form_team(const std::shared_ptr<Machine>& machine, const std::vector<Device>& devices) {
  const auto heap = std::make_shared<Heap>();
  std::vector<Team> members;
  members.reserve(devices.size());
  for (const Device& device : devices)
    members.emplace_back(std::make_shared<SimulatedTeam>(machine, heap, device, static_cast<int>(members.size())));
  return members;
}

}  // namespace heddle::sim
