// Launches of one stream still run one after the other. What a dependent launch loses is the order between their
// accesses, so the overlap shows as races whatever the schedule.

#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

void wait(Step& step) { step.thread().acquire(step.run().waited); }

void release(Step& step) {
  Run& run = step.run();
  run.releases_early |= !step.thread().clock.reached(run.previous_end());
}

Models launch_models() { return {{"launch.wait", wait}, {"launch.release", release}}; }

const ModelSet kModels(launch_models);

}  // namespace
}  // namespace heddle::sim
