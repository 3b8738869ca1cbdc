#pragma once

// What NVSHMEM and the simulator each implement for a team.

#include "heddle/runtime/team.h"
#include "runtime/backend.h"

namespace heddle::detail {

class TeamBackend : public std::enable_shared_from_this<TeamBackend> {
 public:
  TeamBackend(Device device, int id, int count) : device(std::move(device)), id(id), count(count) {}
  TeamBackend(const TeamBackend&) = delete;
  TeamBackend& operator=(const TeamBackend&) = delete;
  virtual ~TeamBackend() = default;

  /// Zeroed symmetric memory, which lasts as long as the result.
  virtual std::shared_ptr<Peers> allocate(size_t bytes) = 0;
  virtual void synchronize() = 0;

  const Device device;
  const int id, count;
};

/// Throws unless `id` is one of `count` devices, and a team can have that many.
void check_membership(int id, int64_t count);

}  // namespace heddle::detail
