// Compiling many kernels at once.

#include "src/jit/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <system_error>
#include <thread>

#include "heddle/jit/compile.h"
#include "runtime/support.h"

namespace heddle {

namespace {

/// Those that this process may use, which in a container are fewer than the machine's.
int processors() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

template <class Result, class Compile>
std::vector<Result> compile_each(const std::vector<Kernel>& kernels, const CompileOptions& options, Compile compile) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::optional<Result>> done(kernels.size());
  std::vector<CompileStats> stats(kernels.size());
  jit::for_each_in_parallel(kernels.size(), options.threads, [&](size_t index) {
    CompileOptions mine = options;
    mine.stats = &stats[index];
    done[index] = compile(kernels[index], mine);
  });
  std::vector<Result> results;
  CompileStats sum{.cache_hit = true, .memory_hit = true};
  for (size_t index = 0; index < kernels.size(); ++index) {
    results.push_back(std::move(*done[index]));
    sum.cache_hit &= stats[index].cache_hit;
    sum.memory_hit &= stats[index].memory_hit;
    sum.llvm_ms += stats[index].llvm_ms;
    sum.assemble_ms += stats[index].assemble_ms;
  }
  sum.total_ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  if (options.stats) *options.stats = sum;
  return results;
}

}  // namespace

void jit::for_each_in_parallel(size_t count, int threads, const std::function<void(size_t)>& work) {
  if (threads < 0) detail::fail("threads is {}; it must be positive, or 0 for one on each processor", threads);
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  };
  const size_t wanted = std::min<size_t>(count, threads == 0 ? processors() : threads);
  std::vector<std::thread> helpers;
  helpers.reserve(wanted);
  while (helpers.size() + 1 < wanted) {
    try {
      helpers.emplace_back(drain);
    } catch (const std::system_error&) {
      break;  // The process is at its limit of threads; those that it has will do the work.
    }
  }
  drain();
  for (std::thread& helper : helpers) helper.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

std::vector<Artifact> compile_all(const std::vector<Kernel>& kernels, const CompileOptions& options) {
  return compile_each<Artifact>(kernels, options,
                                [](const Kernel& kernel, const CompileOptions& mine) { return compile(kernel, mine); });
}

std::vector<Executable> compile_all(const std::vector<Kernel>& kernels, const Device& device,
                                    const CompileOptions& options) {
  return compile_each<Executable>(kernels, options, [&](const Kernel& kernel, const CompileOptions& mine) {
    return compile(kernel, device, mine);
  });
}

}  // namespace heddle
