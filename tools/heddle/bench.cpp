#include <sys/resource.h>

#include <chrono>
#include <iterator>
#include <sstream>

#include "tools/heddle/commands.h"
#include "tools/heddle/json.h"
#include "tools/heddle/timing.h"

namespace heddle::tool {

using detail::format;

namespace {

struct Case {
  const Entry* entry;
  Keys keys;
};

/// The entry's own cases, unless the keys given would change their sizes.
std::vector<Case> choose_cases(const Request& request, const Device& device) {
  const Keys given = parse_keys(request.keys);
  if (!request.name.empty() && find_entry(request.name).spans_devices)
    detail::fail("{} spans devices, and bench times kernels on one; check it with run", request.name);
  std::vector<Case> cases;
  for (const auto& [name, entry] : catalog()) {
    if (entry.spans_devices || (!request.name.empty() && name != request.name)) continue;
    std::vector<Case> own;
    bool overridden = device.is_simulated();
    for (const std::string& text : entry.bench_cases) {
      std::istringstream words(text);
      Keys keys = parse_keys({std::istream_iterator<std::string>(words), {}});
      for (const auto& [key, value] : given.values) overridden |= !keys.values.emplace(key, value).second;
      own.push_back({&entry, keys});
    }
    if (overridden || (own.empty() && !request.name.empty())) own = {{&entry, given}};
    cases.insert(cases.end(), own.begin(), own.end());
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
  const Entry& entry = problem.entry;
  const double work = entry.flops ? entry.flops(problem.keys) / 1e12 : static_cast<double>(sets[0].bytes) / 1e9;
  const Peer peer = entry.peer ? entry.peer(device, problem.keys)
                               : (entry.flops ? Peer() : Peer{"memory ceiling", memory_ceiling(device, sets[0].bytes)});
  const std::vector<double> seconds = race(device, peer.run ? std::vector{ours, peer.run} : std::vector{ours}, sets);
  result.update({{"seconds", seconds[0]}, {"rate", work / seconds[0]}, {"unit", entry.flops ? "TFLOP/s" : "GB/s"}});
  if (!peer.run) return;
  result.update({{"peer", peer.name}, {"peer_rate", work / seconds[1]}, {"ratio", seconds[1] / seconds[0]}});
  if (!entry.peer) return;
  const Resident fresh = problem.upload(device);
  peer.run({}, fresh.tensors);
  result["peer_error"] = problem.check(problem.download(fresh)).error;
}

std::string to_line(const Json& result) {
  std::string line = format("{} {}: ", result["kernel"].get<std::string>(), result["keys"].get<std::string>());
  const auto number = [&](const char* field) { return result[field].get<double>(); };
  if (!result["correct"].get<bool>()) return line + format("WRONG, with an error of {:.2e}", number("error"));
  if (!result.contains("rate"))
    return line + format("simulated in {:.2f} s, with {} MB at the peak", number("seconds"), number("peak_megabytes"));
  line += format("{:.1f} us, {:.0f} {}", number("seconds") * 1e6, number("rate"), result["unit"].get<std::string>());
  if (result.contains("peer"))
    line +=
        format("; {} {:.0f}; ratio {:.3f}", result["peer"].get<std::string>(), number("peer_rate"), number("ratio"));
  line += format("; error {:.2e}", number("error"));
  return result.contains("peer_error") ? line + format(" (peer {:.2e})", number("peer_error")) : line;
}

}  // namespace

int bench_command(const Request& request) {
  const Device device = open_device(request.device);
  const std::vector<Case> cases = choose_cases(request, device);
  if (device.is_simulated() && request.device.empty()) {
    detail::fail(
        "a benchmark needs a GPU, and the device here is the simulator; to time the simulator itself, add --device "
        "sim");
  }
  if (!request.json) say("device: {}", device.name());
  Readiness ready;
  Json results = Json::array();
  bool all_correct = true;
  for (const Case& each : cases) {
    Problem problem(*each.entry, each.keys);
    const std::vector<Resident> sets =
        device.is_simulated() ? std::vector{problem.upload(device)} : rotating_sets(problem, device);
    const Runner ours = make_runner(problem, device, sets[0].tensors, ready);
    Json result{{"kernel", each.entry->operation.name}, {"keys", to_string(each.keys)}};
    device.is_simulated() ? time_simulator(device, ours, sets[0], result) : ours({}, sets[0].tensors);
    const Verdict verdict = problem.check(problem.download(sets[0]));
    result.update({{"correct", verdict.passed}, {"error", verdict.error}});
    all_correct &= verdict.passed;
    if (verdict.passed && !device.is_simulated()) time_gpu(problem, device, ours, sets, result);
    if (!request.json) say("{}", to_line(result));
    results.push_back(result);
  }
  Json json = to_json(ready);
  json.update(
      {{"device", device.is_simulated() ? "sim" : "cuda"}, {"device_name", device.name()}, {"results", results}});
  if (request.json) say("{}", to_text(json));
  return all_correct ? kGood : kWrong;
}

}  // namespace heddle::tool
