#include "tools/heddle/trace.h"

#include <algorithm>

#include "heddle/tile/profiler.h"
#include "runtime/support.h"
#include "tools/heddle/files.h"
#include "tools/heddle/timing.h"

namespace heddle::tool {

using detail::format;

namespace {

std::string summary(const Trace& trace) {
  std::map<std::pair<int, int>, std::pair<int64_t, double>> totals;
  for (const Trace::Span& span : trace.spans) {
    auto& [count, microseconds] = totals[{span.track, span.region}];
    ++count;
    microseconds += span.duration_us;
  }
  std::string text;
  for (const auto& [key, total] : totals) {
    text += format("\n  {:<14} {:<18} {:>7} x {:9.3f} us", trace.tracks[key.first], trace.regions[key.second],
                   total.first, total.second / static_cast<double>(total.first));
  }
  return text;
}

/// Races the kernels with and without their regions.
std::string cost(Problem& problem, const Device& device, const ProfileOptions& options) {
  Entry profiled = problem.entry;
  profiled.operation.calls = [&](const Keys& keys, const Tensors& tensors, const Target& target) {
    std::vector<Call> calls = problem.entry.operation.calls(keys, tensors, target);
    for (Call& call : calls) {
      call.id.clear();
      call.record = [record = call.record, options] { return ProfiledKernel(record, options).kernel(); };
    }
    return calls;
  };
  const std::vector<Resident> sets = rotating_sets(problem, device);
  Readiness unused;
  const Runner off = make_runner(problem, device, sets[0].tensors, unused);
  const Runner on = make_runner(Problem(profiled, problem.keys), device, sets[0].tensors, unused);
  const std::vector<double> seconds = race(device, {off, on}, sets);
  return format("a run takes {:.1f} us, and {:.1f} us with profiling: {:+.1f}%", seconds[0] * 1e6, seconds[1] * 1e6,
                100 * (seconds[1] / seconds[0] - 1));
}

}  // namespace

std::string write_trace(Problem& problem, const Device& device, const std::string& path, int regions) {
  const std::string& name = problem.entry.operation.name;
  const Resident resident = problem.upload(device);
  std::vector<Trace> traces;
  for (const Call& call : problem.entry.operation.calls(problem.keys, resident.tensors, device.target()))
    traces.push_back(ProfiledKernel(call.record, {regions}).run(device, {}, call.launch_arguments()));
  if (!traces.empty() && std::ranges::all_of(traces, [](const Trace& trace) { return trace.regions.empty(); }))
    detail::fail("{} has no regions to trace; mark some with heddle::profile", name);
  detail::ensure(problem.check(problem.download(resident)).passed, "profiling changed a kernel's result");
  write_file(path, to_chrome_trace(traces));

  std::string text = format("wrote the trace to {}", path);
  if (device.is_simulated()) return text + "; on the simulator it shows the order of events, not their times";
  for (const Trace& trace : traces) text += summary(trace);
  return text + "\n" + cost(problem, device, {regions});
}

}  // namespace heddle::tool
