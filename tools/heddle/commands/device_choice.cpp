#include "tools/heddle/commands/device_choice.h"

#include "heddle/jit/compile.h"
#include "runtime/target_table.h"

namespace heddle::tool {

DeviceChoice choose_device(const Request& request) {
  const std::optional<Arch> arch =
      request.archs.empty() ? detail::arch_from_environment() : parse_target(request.archs[0]).arch;
  const Device device = arch ? open_device(request.device, *arch) : open_device(request.device);
  DeviceChoice choice{device};
  if (arch || !device.is_simulated() || request.sm_count != 0) choice.target = device.target();
  if (device.is_simulated() && request.sm_count != 0) choice.target->sm_count = request.sm_count;
  return choice;
}

std::string describe(const Device& device) {
  return device.is_simulated() ? device.name() : detail::format("{} ({})", device.name(), device.target().arch);
}

}  // namespace heddle::tool
