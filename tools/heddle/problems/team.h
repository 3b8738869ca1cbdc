#pragma once

// Running an operation that spans devices. The first dimension of each of its tensors is the device.

#include "heddle/sim/simulator.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

/// The members that this process plays: all of the simulator's, or on a GPU the one that the request names.
std::vector<Team> open_team(const Request& request, const Device& device, const Simulator& simulator, int count);

/// Gives each member its part of every tensor, and the symmetric zeros "signals", and queues its kernels.
std::vector<Resident> launch_on_team(Problem& problem, const std::vector<Team>& members, Readiness& ready,
                                     uint8_t poison);
/// The outputs of all devices, as one member sees them once all have finished.
HostTensors download_from_team(const Problem& problem, const Team& member, const Resident& resident);

}  // namespace heddle::tool
