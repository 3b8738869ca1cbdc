#pragma once

// The device and the target that --device, --arch and the environment ask for.

#include <optional>

#include "heddle/runtime/device.h"
#include "tools/heddle/commands.h"

namespace heddle::tool {

struct DeviceChoice {
  Device device;
  /// Empty on a simulator whose target nobody has named: the operation's usual one is simulated then.
  std::optional<Target> target;
};

DeviceChoice choose_device(const Request& request);
/// "NVIDIA H100 80GB HBM3 (sm_80)", or "simulator (sm_90a)".
std::string describe(const Device& device);

}  // namespace heddle::tool
