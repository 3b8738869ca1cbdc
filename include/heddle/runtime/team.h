#pragma once

// Several GPUs that reach one another's memory. A *symmetric* tensor has a copy on each of them, all of one shape and
// one set of strides.

#include <memory>
#include <string>

#include "heddle/runtime/device.h"

namespace heddle {

namespace detail {
class TeamBackend;
}

/// One device's membership of a team. Copies name the same one. Every member makes the same calls in the same order.
class Team {
 public:
  explicit Team(std::shared_ptr<detail::TeamBackend> backend) : backend_(std::move(backend)) {}

  /// This member's device, and its number, from 0.
  const Device& device() const;
  int device_id() const;
  int device_count() const;

  /// This member's copy of a new symmetric tensor, which starts as zeros. The members must also let go of their
  /// buffers in the same order.
  Buffer allocate(DType type, const Shape& shape) const;
  /// Waits for the work that all members have queued.
  void synchronize() const;

 private:
  std::shared_ptr<detail::TeamBackend> backend_;
};

// NVSHMEM 3 is loaded by the first of these calls: the file that HEDDLE_NVSHMEM names, or else libnvshmem_host.so.3.
// Each member is a process.

/// One member calls it, and hands the bytes to the others by any means.
std::string nvshmem_unique_id();
/// Starts NVSHMEM, and returns when all members have. It ends with the last copy of the team and of its buffers.
Team start_nvshmem(const Device& device, const std::string& unique_id, int device_id, int device_count);
/// The team of an NVSHMEM that the caller has started, and will end.
Team join_nvshmem(const Device& device);

}  // namespace heddle
