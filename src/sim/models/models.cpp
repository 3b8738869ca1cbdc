#include "src/sim/models/models.h"

#include "runtime/support.h"
#include "src/sim/models/coverage.h"

namespace heddle::sim {

namespace {

void users_ptx(Step& step) {
  const ir::Instruction& entry = *step.site.entry;
  Thread& thread = step.thread();
  if (!entry.host_model) {
    step.engine.abort({.kind = Finding::Kind::unmodelled,
                       .message = detail::format("the run is incomplete: \"{}\" has no model", entry.ptx),
                       .parties = {step.engine.party(thread.event(), "reaches it")},
                       .fix = "give inline_ptx a host model in its options"});
  }
  std::vector<uint64_t> results;
  step.engine.run_host_code([&] { results = entry.host_model({thread.in, thread.in + entry.operands.size()}); });
  if (results.size() != entry.results.size()) {
    detail::fail(step.site.op->line, "the model of \"{}\" returned {} results in place of {}", entry.ptx,
                 results.size(), entry.results.size());
  }
  std::ranges::copy(results, thread.out);
}

std::map<std::string, Model>& known_models() {
  static std::map<std::string, Model> models{{"inline_ptx", users_ptx}};
  return models;
}

}  // namespace

ModelSet::ModelSet(Models (*models)()) noexcept {
  for (const auto& [name, model] : models()) known_models().emplace(name, model);
}

Model find_model(const std::string& family) {
  const auto found = known_models().find(family);
  return found == known_models().end() ? nullptr : found->second;
}

std::vector<std::string> families_without_models() {
  std::vector<std::string> names;
  for (const ir::Family& family : ir::families()) {
    if (!find_model(family.name)) names.emplace_back(family.name);
  }
  return names;
}

}  // namespace heddle::sim
