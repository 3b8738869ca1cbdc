#include <CLI/CLI.hpp>
#include <iostream>

#include "heddle/runtime/version.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/commands/layout.h"

namespace heddle::tool {
namespace {

std::string target_names() {
  return detail::join(all_targets(), ", ", [](const Target& target) { return to_string(target.arch); });
}

/// A shell variable that was never set must not pass for an option left out.
std::string check_path(const std::string& path) { return path.empty() ? "the path is empty" : ""; }

CLI::App* kernel_command(CLI::App& app, const char* name, const char* summary, Request& request,
                         bool needs_kernel = true) {
  CLI::App* command = app.add_subcommand(name, summary);
  command
      ->add_option(
          "name", request.name,
          "A kernel from 'heddle list'; or a C++ file or a plugin, then the name of an export if it has several")
      ->required(needs_kernel);
  command->add_option("keys", request.keys, "Sizes and options, as key=value");
  command->add_flag("--json", request.json, "Print one JSON object");
  return command;
}

int dispatch(int count, char** words) {
  CLI::App app("Runs, compiles, times and bundles GPU kernels: Heddle's own, and those of your C++ files.", "heddle");
  app.require_subcommand(1);
  app.ignore_case();
  app.set_version_flag("--version", "heddle " + version());
  Request request;
  const std::string compile_for = target_names() + "; by default sm_90a";
  const std::string run_as = "The target to simulate, or an older one to run as PTX on the GPU: " + target_names();

  CLI::App* list = app.add_subcommand("list", "The kernels, with their keys and defaults");
  list->add_option("file", request.name, "Those that a C++ file or a plugin exports, or what a bundle covers");
  CLI::App* run = kernel_command(app, "run", "Run a kernel and check its result", request);
  run->add_option("--device", request.device, "cuda, cuda:N or sim; by default the GPU if there is one");
  run->add_option("--arch", request.archs, run_as)->expected(1)->allow_extra_args(false);
  run->add_flag("--compare", request.compares, "GPU: run the simulator too, and hold the result against its");
  run->add_option("--in", request.input, "Read the inputs from a safetensors file")->check(check_path);
  run->add_option("--out", request.output, "Write the outputs to a safetensors file")->check(check_path);
  CLI::Option* trace =
      run->add_option("--trace", request.trace, "Write the profile regions to a file that Perfetto opens")
          ->check(check_path);
  run->add_option("--regions", request.regions, "The most regions that a warpgroup's trace holds")
      ->check(CLI::Range(1, 65536))
      ->needs(trace);
  CLI::Option* rendezvous =
      run->add_option("--rendezvous", request.rendezvous, "Several GPUs: a new file through which the processes meet")
          ->check(check_path);
  run->add_option("--member", request.member, "Several GPUs: the device that this process is, from 0")
      ->check(CLI::NonNegativeNumber)
      ->needs(rendezvous);
  run->add_option("--seed", request.seed, "Simulator: pick a random schedule");
  run->add_option("--sms", request.sm_count, "Simulator: the number of SMs")->check(CLI::Range(1, 1024));
  run->add_flag("--no-checks", request.no_checks, "Simulator: look for no races");
  run->add_flag("--bank-conflicts", request.bank_conflicts, "Simulator: count shared-memory bank conflicts");
  CLI::App* compile = kernel_command(app, "compile", "Compile a kernel, with no need of a GPU", request);
  compile->add_option("--arch", request.archs, compile_for)->expected(1)->allow_extra_args(false);
  compile->add_option("--emit", request.emit, "The stage to write")
      ->transform(CLI::IsMember({"ir", "llvm", "ptx", "cubin", "artifact"}, CLI::ignore_case));
  compile->add_option("-o,--output", request.output, "Where to write it; text goes to standard output by default")
      ->check(check_path);
  CLI::App* bench = kernel_command(app, "bench", "Time kernels against their peers", request, false);
  bench->add_option("--device", request.device, "cuda or cuda:N; sim times the simulator itself");
  bench->add_option("--arch", request.archs, run_as)->expected(1)->allow_extra_args(false);
  CLI::App* tune =
      kernel_command(app, "tune", "Time an operation's configs on this GPU, and keep the fastest", request);
  tune->add_option("--device", request.device, "cuda or cuda:N");
  tune->add_option("--arch", request.archs, run_as)->expected(1)->allow_extra_args(false);
  CLI::App* bundle =
      kernel_command(app, "bundle", "Put an operation in one file, for sizes such as m=1..8192", request);
  bundle->add_option("--arch", request.archs, compile_for + "; give it once for each")
      ->delimiter(',')
      ->allow_extra_args(false);
  bundle->add_option("-o,--output", request.output, "The file to write")->required()->check(check_path);
  CLI::App* layout = app.add_subcommand("layout", "Draw a fragment layout or a swizzle as an SVG");
  layout
      ->add_option("name", request.name,
                   "accumulator, warp_accumulator, warp_left_operand, warp_right_operand, operand, row, column, "
                   "strided or swizzle")
      ->required();
  layout->add_option("keys", request.keys, "Sizes, as key=value");
  layout->add_option("-o,--output", request.output, "Where to write it; by default, standard output")
      ->check(check_path);
  std::string action;
  CLI::App* cache = app.add_subcommand("cache", "Describe or empty the disk cache");
  cache->add_option("action", action, "info or clear")
      ->required()
      ->transform(CLI::IsMember({"info", "clear"}, CLI::ignore_case));
  app.add_subcommand("doctor", "What was found of the driver, ptxas, devices and cache");

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    if (count > 1 && words[1][0] != '-' && app.get_subcommands().empty()) {
      detail::fail("there is no command '{}'; the commands are {}", words[1],
                   detail::join(app.get_subcommands({}), ", ", [](const CLI::App* each) { return each->get_name(); }));
    }
    return app.exit(error) == 0 ? kGood : kBadUsage;
  }
  if (*list) return list_command(request);
  if (*run) return run_command(request);
  if (*compile) return compile_command(request);
  if (*bench) return bench_command(request);
  if (*tune) return tune_command(request);
  if (*bundle) return bundle_command(request);
  if (*layout) return layout_command(request);
  return *cache ? cache_command(action == "clear") : doctor_command();
}

}  // namespace
}  // namespace heddle::tool

int main(int count, char** words) {
  try {
    return heddle::tool::dispatch(count, words);
  } catch (const heddle::Error& error) {
    std::cerr << "heddle: " << error.what() << '\n';
  } catch (const std::bad_alloc&) {
    std::cerr << "heddle: this machine has too little memory for these sizes\n";
  } catch (const std::exception& error) {
    std::cerr << "heddle: " << error.what() << '\n';
    return heddle::tool::kWrong;
  }
  return heddle::tool::kBadUsage;
}
