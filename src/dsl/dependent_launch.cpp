#include "heddle/dsl/dependent_launch.h"

#include "src/dsl/recorder.h"

namespace heddle {

void wait_for_previous_kernel(SourceLine at) {
  instruction("launch.wait", {}, {}, {}, at);
  dsl::Recorder::current(at).program.plan.dependent_launch = true;
}

void release_next_kernel(SourceLine at) { instruction("launch.release", {}, {}, {}, at); }

}  // namespace heddle
