#include "heddle/tile/cursor.h"

#include "heddle/dsl/control.h"
#include "heddle/dsl/library.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

std::vector<Value> first_state(int stages, const Operand& index, const Operand& phase, SourceLine at) {
  const CallSite site(at);
  if (stages < 1) fail(site.line(), "a ring of {} stages: it needs at least one", stages);
  if (const int64_t known = index.constant().value_or(0); known < 0 || known >= stages)
    fail(site.line(), "there is no stage {} in a ring of {}", known, stages);
  if (const int64_t known = phase.constant().value_or(0); known != 0 && known != 1)
    fail(site.line(), "a phase is 0 or 1, not {}; pass the number of laps modulo 2", known);
  const Value stage = index.as(i32, "the index of a stage");
  const Value lap = phase.as(i32, "a phase");
  check_precondition(stage.to(u32) < stages,
                     {.before = "there is no stage ",
                      .after = format(" in a ring of {}", stages),
                      .fix = "pass the index modulo the stages"},
                     stage, at);
  check_precondition(lap.to(u32) < 2, {.before = "a phase is 0 or 1, not ", .fix = "pass the number of laps modulo 2"},
                     lap, at);
  return {stage, lap, constant(i32, 0)};
}

}  // namespace

Cursor::Cursor(int stages, const Operand& index, const Operand& phase, SourceLine at)
    : stages_(stages), made_(CallSite(at).line()), state_(first_state(stages, index, phase, at), at) {}

Cursor::Cursor(const Cursor& other, SourceLine at)
    : stages_(other.stages_),
      made_(CallSite(at).line()),
      state_({other.index(at), other.phase(at), other.count(at)}, at) {}

Cursor& Cursor::operator=(const Cursor& other) {
  if (this == &other) return *this;
  const CallSite site(other.made_);
  if (other.stages_ != stages_)
    fail(site.line(), "a cursor over {} stages cannot be assigned from one over {}", stages_, other.stages_);
  if (state_.take_back(other.state_)) return *this;
  state_.registers().set(kIndex, {other.index(), other.phase(), other.count()});
  return *this;
}

Cursor& Cursor::operator++() {
  const CallSite site(made_);
  const Value wraps = index() == stages_ - 1;
  state_.registers().set(kIndex, {select(wraps, 0, index() + 1), phase() ^ wraps.to(i32), count() + 1});
  return *this;
}

Cursor& Cursor::operator--() {
  const CallSite site(made_);
  const Value wraps = index() == 0;
  state_.registers().set(kIndex, {select(wraps, stages_ - 1, index() - 1), phase() ^ wraps.to(i32), count() - 1});
  return *this;
}

Cursor& Cursor::operator+=(const Operand& steps) {
  const CallSite site(steps.at());
  if (steps.constant().value_or(0) < 0) fail(site.line(), "cannot move on by {} steps; go back with --", steps);
  const Value taken = steps.as(i32, "the number of steps");
  check_precondition(taken >= 0, {.before = "cannot move on by ", .after = " steps", .fix = "go back with --"}, taken,
                     site.line());
  const Value reached = (index() + taken).to(u32);
  state_.registers().set(kIndex,
                         {(reached % stages_).to(i32), phase() ^ (reached / stages_ & 1).to(i32), count() + taken});
  return *this;
}

void Cursor::reset_count(SourceLine at) { state_.registers().set(kCount, {constant(i32, {0, at})}, at); }

}  // namespace heddle
