#include "heddle/op/tune.h"

#include "tools/heddle/commands.h"
#include "tools/heddle/commands/device_choice.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/problems/problem.h"

namespace heddle::tool {

int tune_command(const Request& request) {
  const auto [device, target] = choose_device(request);
  Readiness ready;
  Problem problem(find_subject(request, ready), target);
  const Resident resident = problem.upload(device);
  const std::vector<TunedChoice> choices =
      tune(problem.dispatcher, device, problem.dispatcher.arrange(resident.tensors, problem.keys), {.again = true});

  std::string text = detail::format("{} {} on {}", problem.operation.name, to_string(problem.keys), describe(device));
  Json results = Json::array();
  for (const TunedChoice& choice : choices) {
    Json trials = Json::array();
    for (size_t index = 0; index < choice.configs.size(); ++index) {
      const std::string& config = choice.configs[index];
      const auto& [microseconds, skipped] = choice.trials[index];
      trials.push_back({{"config", config}, {"microseconds", microseconds}, {"skipped", skipped}});
      text += skipped.empty() ? detail::format("\n{:10.2f} us  {}", microseconds, config)
                              : detail::format("\n      skipped  {}: {}", config, skipped);
    }
    results.push_back({{"sizes", choice.sizes}, {"best", choice.best}, {"trials", trials}});
    text += detail::format("\n{} {}", choice.configs.empty() ? "it has no other candidate than" : "kept", choice.best);
  }
  if (choices.empty()) text += "\nit chooses no config for these keys, so there is nothing to tune";
  const Json json{{"kernel", problem.operation.name}, {"device_name", device.name()}, {"choices", results}};
  say("{}", request.json ? to_text(json) : text);
  return kGood;
}

}  // namespace heddle::tool
