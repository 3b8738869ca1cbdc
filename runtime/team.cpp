#include <algorithm>

#include "runtime/support.h"
#include "runtime/team_backend.h"

namespace heddle {

void detail::check_membership(int id, int64_t count) {
  if (count < 1 || count > Peers::kMaxDevices)
    fail("a team has from 1 to {} devices, not {}", Peers::kMaxDevices, count);
  if (id < 0 || id >= count) fail("there is no device {} in a team of {}", id, count);
}

const Device& Team::device() const { return backend_->device; }
int Team::device_id() const { return backend_->id; }
int Team::device_count() const { return backend_->count; }
void Team::synchronize() const { backend_->synchronize(); }

Buffer Team::allocate(DType type, const Shape& shape) const {
  Buffer buffer;
  buffer.backend_ = device().backend();
  static_cast<Tensor&>(buffer) = Tensor(nullptr, type, shape, {}, buffer.backend_->location);
  // Even an empty tensor tells a kernel its device's id.
  const std::shared_ptr<Peers> peers = backend_->allocate(std::max<int64_t>(buffer.span_bytes(), 1));
  buffer.owner_ = peers;
  buffer.peers = peers.get();
  buffer.data = peers->addresses[peers->device_id];
  return buffer;
}

}  // namespace heddle
