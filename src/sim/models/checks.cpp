#include "src/sim/models/checks.h"

#include <algorithm>

#include "runtime/support.h"
#include "src/ir/checks.h"
#include "src/ir/text.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

/// What can be judged only once a block's threads have got as far as they can.
struct Obligations {
  struct Calls {
    /// How often each member of the group has made the call.
    std::vector<uint32_t> counts;
    uint32_t most = 0;
    /// The first to have made it that often.
    ThreadEvent caller;
  };

  std::optional<Finding> false_promise;
  /// By the op, the group, and what the call asks for.
  std::map<std::vector<uint64_t>, Calls> shared_calls;
};

namespace {

Obligations& obligations_of(Block& block) {
  if (!block.obligations) block.obligations = std::make_shared<Obligations>();
  return *block.obligations;
}

void check(Step& step) {
  if (!step.engine.checks) return;
  const auto kind = step.attribute<ir::Check>(0);
  if (kind == ir::Check::promise && obligations_of(step.block()).false_promise) return;
  const std::vector<std::string> texts = ir::spelt_texts(std::span(step.site.entry->attributes).subspan(1));
  Finding finding{.kind = kind == ir::Check::bounds ? Finding::Kind::out_of_bounds : Finding::Kind::assertion,
                  .kernel = step.run().program().name,
                  .message = detail::format("{}{}{}", texts[0], static_cast<int64_t>(step.operand(0)), texts[1]),
                  .parties = {step.engine.party(step.thread().event(), "makes the call")},
                  .fix = texts[2]};
  if (kind != ir::Check::promise) return step.engine.report(std::move(finding));
  obligations_of(step.block()).false_promise = std::move(finding);
}

void check_share(Step& step) {
  if (!step.engine.checks) return;
  std::vector<uint64_t> key(step.thread().in, step.thread().in + step.attribute(0));
  const size_t member = key[1] % (Target::kMaxThreads + 1);
  key[1] = key[0];
  key[0] = step.site.id;
  Obligations::Calls& calls = obligations_of(step.block()).shared_calls[std::move(key)];
  calls.counts.resize(std::max(calls.counts.size(), member + 1));
  if (++calls.counts[member] <= calls.most) return;
  calls.most = calls.counts[member];
  calls.caller = step.thread().event();
}

/// Whether a thread near the caller is only held up on its way to the call. What holds it up is then the fault.
bool may_yet_come(const Block& block, const ThreadEvent& caller) {
  const Site* callers_place = block.threads[caller.thread].site;
  return std::ranges::any_of(block.threads, [&](const Thread& other) {
    return other.index / 128 == caller.thread / 128 && other.state != Thread::State::exited &&
           other.site != callers_place && other.site->id < caller.op;
  });
}

Models check_models() { return {{"check", check}, {"check_share", check_share}}; }

const ModelSet kModels(check_models);

}  // namespace

std::optional<Finding> find_unmet_obligation(const Engine& engine, const Block& block) {
  if (!block.obligations) return std::nullopt;
  if (block.obligations->false_promise) return block.obligations->false_promise;
  const ir::Program& program = block.run->program();
  for (const auto& [key, calls] : block.obligations->shared_calls) {
    const ir::Attributes& attributes = program.instruction(program.ops[calls.caller.op]).attributes;
    const int64_t workers = attributes[1];
    const bool done = std::ssize(calls.counts) >= workers &&
                      std::count(calls.counts.begin(), calls.counts.begin() + workers, calls.most) == workers;
    if (done || may_yet_come(block, calls.caller)) continue;
    const std::vector<std::string> texts = ir::spelt_texts(std::span(attributes).subspan(2));
    return Finding{.kind = Finding::Kind::divergence,
                   .message = texts[0],
                   .parties = {engine.party(calls.caller, "asks for it")},
                   .fix = texts[1]};
  }
  return std::nullopt;
}

}  // namespace heddle::sim
