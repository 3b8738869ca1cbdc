#include "tests/support/teams.h"

namespace heddle::testing {

Simulator team_simulator(int count, uint64_t seed) {
  return Simulator({.target = {.sm_count = TestTeam::kSms}, .devices = count, .seed = seed});
}

TestTeam::TestTeam(const Simulator& simulator, int count) {
  for (int id = 0; id < count; ++id) {
    devices_.push_back(members_.emplace_back(simulator.team(id)).device());
    streams_.emplace_back();
  }
}

TestTeam::TestTeam(int count) : TestTeam(team_simulator(count), count) {
  if (device().is_simulated() || count > kMostOnGpu) return;
  members_.clear();
  devices_.assign(count, device());
  for (Stream& stream : streams_) stream = device().create_stream();
}

std::vector<Buffer> TestTeam::allocate(DType type, const Shape& shape) {
  std::vector<Buffer> copies;
  copies.reserve(count());
  for (const Team& member : members_) copies.push_back(member.allocate(type, shape));
  if (!members_.empty()) return copies;
  std::vector<void*> addresses;
  for (const Device& each : devices_) {
    copies.emplace_back(each.allocate(type, shape)).fill_bytes(0);
    addresses.push_back(copies.back().data);
  }
  for (int id = 0; id < count(); ++id) copies[id].peers = &peers_.emplace_back(Peers{id, addresses});
  return copies;
}

std::vector<Buffer> TestTeam::random(DType type, const Shape& shape) {
  std::vector<Buffer> copies = allocate(type, shape);
  for (const Buffer& copy : copies) copy.write(random_normals(copy.size(), type, ++seed_));
  return copies;
}

void TestTeam::launch(const Kernel& kernel, const std::vector<std::vector<Buffer>>& tensors) {
  if (devices_[0].is_simulated()) compile(kernel, {.warnings_are_errors = true});
  // On a GPU, loading may wait for the kernels that are running, which are waiting for this one.
  const size_t first = loaded_.size();
  for (int id = 0; id < count(); ++id)
    loaded_.push_back(id > 0 && members_.empty() ? loaded_[first]
                                                 : compile(kernel, devices_[id], {.watchdog_ms = 4000}));
  for (int id = 0; id < count(); ++id) {
    std::vector<Argument> arguments;
    arguments.reserve(tensors.size());
    for (const std::vector<Buffer>& copies : tensors) arguments.emplace_back(copies[id]);
    loaded_[first + id].launch({.stream = streams_[id], .max_sms = kSms}, arguments);
  }
}

}  // namespace heddle::testing
