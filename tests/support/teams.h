#pragma once

// Tests of kernels that span devices. On the simulator the members are its devices. On a GPU they are streams, which
// share out its SMs and its memory, and are handed one another's addresses as a caller would hand them in.

#include <deque>

#include "tests/support/testing.h"

namespace heddle::testing {

class TestTeam {
 public:
  /// Each member has this many SMs.
  static constexpr int kSms = 3;
  /// Kernels that wait for one another need a hardware queue each, and a process has only eight.
  static constexpr int kMostOnGpu = 4;

  /// On the GPU if `device()` is one and has room, and otherwise simulated; or on the given simulator.
  explicit TestTeam(int count);
  TestTeam(const Simulator& simulator, int count);

  int count() const { return static_cast<int>(devices_.size()); }
  const Device& device_of(int member) const { return devices_[member]; }
  /// Each member's copy of a symmetric tensor of zeros.
  std::vector<Buffer> allocate(DType type, const Shape& shape);
  /// The same, with normal random numbers that differ between the members.
  std::vector<Buffer> random(DType type, const Shape& shape);
  /// Queues a kernel on every member, with its own copy of each tensor.
  void launch(const Kernel& kernel, const std::vector<std::vector<Buffer>>& tensors);
  void synchronize() const { devices_[0].synchronize(); }

 private:
  std::vector<Team> members_;
  std::vector<Device> devices_;
  std::vector<Stream> streams_;
  std::deque<Peers> peers_;
  /// Unloading a kernel waits for the device.
  std::vector<Executable> loaded_;
  uint64_t seed_ = 0;
};

/// A simulator with `count` devices of `TestTeam::kSms` SMs.
Simulator team_simulator(int count, uint64_t seed = 0);

}  // namespace heddle::testing
