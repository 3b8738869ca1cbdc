#include "tools/heddle/timing/trace.h"

#include <algorithm>

#include "heddle/jit/profiler.h"
#include "runtime/support.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/problems/check.h"
#include "tools/heddle/timing/timing.h"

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

/// Gives out the same memory for a call's temporaries each time that it is asked in the same order.
class Temporaries {
 public:
  explicit Temporaries(Device device) : device_(std::move(device)) {}

  std::vector<Call> calls(const Problem& problem, const Tensors& tensors) {
    size_t next = 0;
    return problem.calls(tensors, [&](DType type, const Shape& shape, bool zeroed) {
      if (next == buffers_.size())
        buffers_.emplace_back(device_.allocate(type, shape)).fill_bytes(zeroed ? 0 : kPoison);
      return buffers_[next++].data;
    });
  }

 private:
  Device device_;
  std::vector<Buffer> buffers_;
};

/// The problem's kernels, with their regions switched on if there are options for that. It is for timing alone: nothing
/// sets the temporaries to zeros again.
Runner runner(const Problem& problem, const Device& device, const Tensors& tensors,
              const std::optional<ProfileOptions>& options) {
  const auto temporaries = std::make_shared<Temporaries>(device);
  std::vector<std::pair<Executable, Buffer>> kernels;
  for (const Call& call : temporaries->calls(problem, tensors)) {
    const Executable kernel = compile(options ? ProfiledKernel(call.record, *options).kernel() : call.record(), device);
    kernels.emplace_back(kernel, device.allocate(u8, {kernel.scratch_bytes({}, call.launch_arguments())}));
  }
  return [&problem, temporaries, kernels](const Stream& stream, const Tensors& given) {
    size_t next = 0;
    for (const Call& call : temporaries->calls(problem, given)) {
      const auto& [kernel, scratch] = kernels.at(next++);
      kernel.launch({.stream = stream, .scratch = scratch.data, .scratch_bytes = scratch.size()},
                    call.launch_arguments());
    }
  };
}

/// Races the kernels with and without their regions.
std::string cost(Problem& problem, const Device& device, const ProfileOptions& options) {
  const std::vector<Resident> sets = rotating_sets(problem, device);
  const Runner off = runner(problem, device, sets[0].tensors, std::nullopt);
  const Runner on = runner(problem, device, sets[0].tensors, options);
  const std::vector<double> seconds = race(device, {off, on}, sets);
  return format("a run takes {:.1f} us, and {:.1f} us with profiling: {:+.1f}%", seconds[0] * 1e6, seconds[1] * 1e6,
                100 * (seconds[1] / seconds[0] - 1));
}

}  // namespace

std::string write_trace(Problem& problem, const Device& device, const std::string& path, int regions) {
  const std::string& name = problem.operation.name;
  const Resident resident = problem.upload(device);
  std::vector<Trace> traces;
  Temporaries temporaries(device);
  for (const Call& call : temporaries.calls(problem, resident.tensors))
    traces.push_back(ProfiledKernel(call.record, {regions}).run(device, {}, call.launch_arguments()));
  if (!traces.empty() && std::ranges::all_of(traces, [](const Trace& trace) { return trace.regions.empty(); }))
    detail::fail("{} has no regions to trace; mark some with heddle::profile", name);
  detail::ensure(check(problem, problem.download(resident), rerun_on(problem, device)).passed,
                 "profiling changed a kernel's result");
  write_file(path, to_chrome_trace(traces));

  std::string text = format("wrote the trace to {}", path);
  if (device.is_simulated()) return text + "; on the simulator it shows the order of events, not their times";
  for (const Trace& trace : traces) text += summary(trace);
  return text + "\n" + cost(problem, device, {regions});
}

}  // namespace heddle::tool
