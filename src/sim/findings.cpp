// Collecting findings, and putting them into words.

#include <algorithm>

#include "runtime/support.h"
#include "src/sim/engine.h"

namespace heddle {

using detail::format;

std::string to_string(Finding::Kind kind) {
  static constexpr std::array kNames{"race",          "unfenced_read",    "unfenced_overwrite", "register_hazard",
                                     "hang",          "barrier_bytes",    "barrier_phase",      "barrier_misuse",
                                     "early_exit",    "divergence",       "out_of_bounds",      "misaligned",
                                     "uninitialized", "division_by_zero", "unmodelled",         "assertion"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string to_string(const Finding& finding) {
  std::string text = format("{} in kernel '{}': {}", finding.kind, finding.kernel, finding.message);
  const bool several_devices = finding.devices > 1;
  for (const Finding::Party& party : finding.parties) {
    text += format("\n  {}:{}: {}{}block ({}), thread {}, {}", party.file, party.line,
                   party.role.empty() ? "" : format("role '{}', ", party.role),
                   several_devices ? format("device {}, ", party.device) : "", detail::join(party.block), party.thread,
                   party.action);
  }
  return finding.fix.empty() ? text : format("{}\n  usual fix: {}", text, finding.fix);
}

FindingsError::FindingsError(std::vector<Finding> findings)
    : Error(detail::join(findings, "\n")), findings_(std::move(findings)) {}

namespace sim {

namespace {

std::string identity(const Finding& finding) {
  std::set<std::string> lines;
  for (const Finding::Party& side : finding.parties) lines.insert(format("{}:{}", side.file, side.line));
  return format("{} {}", finding.kind, detail::join(lines));
}

}  // namespace

Finding::Party Engine::party(const ThreadEvent& event, std::string action) const {
  const Run& run = run_of(event.block);
  const ir::Program& program = run.program();
  const SourceLine line = event.op == kKernelEnd ? program.line : program.ops[event.op].line;
  Finding::Party result{.action = std::move(action),
                        .file = line.file,
                        .line = line.line,
                        .device = run.device,
                        .block = run.position(event.block),
                        .thread = event.thread};
  for (const ir::Role& role : program.roles) {
    if (event.thread / 32 >= role.first_warp) result.role = role.name;
  }
  last_named_ = &program.name;
  return result;
}

void Engine::report(Finding finding) {
  if (finding.kernel.empty() && last_named_) finding.kernel = *last_named_;
  finding.devices = options.devices;
  if (finding.kind == Finding::Kind::race) suspicion_.reset();
  if (!reported_.insert(identity(finding)).second) return;
  findings_.push_back(std::move(finding));
  if (std::ssize(findings_) >= options.max_findings) throw Stop();
}

bool Engine::has_reported(const Finding& finding) const { return reported_.contains(identity(finding)); }

void Engine::abort(Finding finding) {
  // Poison in an index or a count leads anywhere, so its reading is the cause to give.
  const bool may_follow = finding.kind == Finding::Kind::out_of_bounds || finding.kind == Finding::Kind::misaligned;
  if (suspicion_ && may_follow) report(*std::exchange(suspicion_, std::nullopt));
  report(std::move(finding));
  throw Stop();
}

void Engine::suspect(Finding finding) {
  finding.kernel = *last_named_;
  suspicion_ = std::move(finding);
}

}  // namespace sim
}  // namespace heddle
