#pragma once

#include "heddle/runtime/team.h"
#include "src/sim/machine.h"

namespace heddle::sim {

/// The members of the team that a machine's devices form.
std::vector<Team> form_team(const std::shared_ptr<Machine>& machine, const std::vector<Device>& devices);

}  // namespace heddle::sim
