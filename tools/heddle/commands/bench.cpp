#include <sys/resource.h>

#include <chrono>
#include <iterator>
#include <sstream>

#include "heddle/sim/simulator.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/commands/device_choice.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/problems/check.h"
#include "tools/heddle/timing/cublas.h"
#include "tools/heddle/timing/timing.h"

namespace heddle::tool {

using detail::format;

namespace {

/// A peer whose relative error is below this computes what the operation does.
constexpr double kSameFunction = 0.1;

/// An operation's own cases, unless the keys given would change their sizes.
std::vector<Subject> cases_of(const Subject& asked, const Device& device) {
  std::vector<Subject> own;
  bool overridden = device.is_simulated();
  for (const std::string& text : asked.operation.options().bench_cases) {
    std::istringstream words(text);
    Keys keys = parse_keys({std::istream_iterator<std::string>(words), {}});
    for (const auto& [key, value] : asked.keys.values)
      overridden |= keys.has(detail::plain_word(key)) || !keys.values.emplace(key, value).second;
    own.push_back({asked.operation, keys});
  }
  return overridden ? std::vector{asked} : own;
}

std::vector<Subject> choose_cases(const Request& request, const Device& device, Readiness& ready) {
  if (!request.name.empty()) {
    const Subject asked = find_subject(request, ready);
    const std::vector<Subject> own = cases_of(asked, device);
    return own.empty() ? std::vector{asked} : own;
  }
  std::vector<Subject> cases;
  for (const Operation& operation : operations()) {
    if (!spans_devices(Dispatcher(operation, std::nullopt)))
      std::ranges::copy(cases_of({operation}, device), std::back_inserter(cases));
  }
  return cases;
}

/// On the simulator, what is measured is the simulator.
void time_simulator(const Device& device, const Runner& ours, const Resident& resident, Json& result) {
  const auto start = std::chrono::steady_clock::now();
  ours({}, resident.tensors);
  device.synchronize();
  result["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  result["peak_megabytes"] = usage.ru_maxrss / 1024;
}

void time_gpu(Problem& problem, const Device& device, const Runner& ours, const std::vector<Resident>& sets,
              Json& result) {
  const OperationOptions& options = problem.operation.options();
  const int64_t bytes = options.bytes ? static_cast<int64_t>(options.bytes(problem.keys)) : sets[0].bytes;
  const double work = options.flops ? options.flops(problem.keys) / 1e12 : static_cast<double>(bytes) / 1e9;
  Runner peer;
  if (options.races_cublas) peer = cublas(device, problem);
  if (!options.races_cublas && !options.flops) peer = memory_ceiling(device, bytes);
  const std::vector<double> seconds = race(device, peer ? std::vector{ours, peer} : std::vector{ours}, sets);
  result.update({{"seconds", seconds[0]}, {"rate", work / seconds[0]}, {"unit", options.flops ? "TFLOP/s" : "GB/s"}});
  if (!peer) return;
  result.update({{"peer", options.races_cublas ? "cuBLAS" : "memory ceiling"},
                 {"peer_rate", work / seconds[1]},
                 {"ratio", seconds[1] / seconds[0]}});
  if (!options.races_cublas || !options.reference) return;
  const Resident fresh = problem.upload(device);
  peer({}, fresh.tensors);
  // cuBLAS computes the plain product, so its error means nothing beside an operation that fuses more in.
  if (const Verdict verdict = check(problem, problem.download(fresh), {}); *verdict.error < kSameFunction)
    result["peer_error"] = *verdict.error;
}

std::string to_line(const Json& result) {
  std::string line = format("{} {}: ", result["kernel"].get<std::string>(), result["keys"].get<std::string>());
  const auto number = [&](const char* field) { return result[field].get<double>(); };
  if (result.contains("unwritten")) return line + "WRONG: " + result["unwritten"].get<std::string>();
  if (!result["correct"].get<bool>()) return line + format("WRONG, with an error of {:.2e}", number("error"));
  if (!result.contains("rate"))
    return line + format("simulated in {:.2f} s, with {} MB at the peak", number("seconds"), number("peak_megabytes"));
  line += format("{:.1f} us, {:.0f} {}", number("seconds") * 1e6, number("rate"), result["unit"].get<std::string>());
  if (result.contains("peer"))
    line +=
        format("; {} {:.0f}; ratio {:.3f}", result["peer"].get<std::string>(), number("peer_rate"), number("ratio"));
  if (result["error"].is_null()) return line + "; it has no reference to check by";
  line += format("; error {:.2e}", number("error"));
  return result.contains("peer_error") ? line + format(" (peer {:.2e})", number("peer_error")) : line;
}

}  // namespace

int bench_command(const Request& request) {
  const auto [chosen, target] = choose_device(request);
  Readiness ready;
  const std::vector<Subject> cases = choose_cases(request, chosen, ready);
  if (const Subject& first = cases.at(0); spans_devices(Dispatcher(first.operation, target, first.keys)))
    detail::fail("{} spans devices, and bench times kernels on one; check it with run", first.operation.name);
  if (chosen.is_simulated() && request.device.empty()) {
    detail::fail(
        "a benchmark needs a GPU, and the device here is the simulator; to time the simulator itself, add --device "
        "sim");
  }
  if (!request.json) say("device: {}", describe(chosen));
  Json results = Json::array();
  bool all_correct = true;
  for (const Subject& each : cases) {
    Problem problem(each, target);
    const Device device = target ? chosen : Simulator({.target = problem.dispatcher.target()}).device();
    const std::vector<Resident> sets =
        device.is_simulated() ? std::vector{problem.upload(device)} : rotating_sets(problem, device);
    problem.prepare(device, sets[0].tensors, ready);
    const Runner ours = make_runner(problem, device, sets[0].tensors);
    Json result{{"kernel", each.operation.name},
                {"keys", to_string(each.keys)},
                {"arch", to_string(problem.dispatcher.target().arch)}};
    device.is_simulated() ? time_simulator(device, ours, sets[0], result) : ours({}, sets[0].tensors);
    const Verdict verdict = check(problem, problem.download(sets[0]), rerun_on(problem, device));
    result.update({{"correct", verdict.passed}, {"error", verdict.error ? Json(*verdict.error) : Json()}});
    if (!verdict.unwritten.empty()) result["unwritten"] = describe_unwritten(verdict);
    all_correct &= verdict.passed;
    if (verdict.passed && !device.is_simulated()) time_gpu(problem, device, ours, sets, result);
    if (!request.json) say("{}", to_line(result));
    results.push_back(result);
  }
  Json json = to_json(ready);
  json.update(
      {{"device", chosen.is_simulated() ? "sim" : "cuda"}, {"device_name", chosen.name()}, {"results", results}});
  if (request.json) say("{}", to_text(json));
  return all_correct ? kGood : kWrong;
}

}  // namespace heddle::tool
