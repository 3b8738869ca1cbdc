#include "heddle/sim/simulator.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/commands/device_choice.h"
#include "tools/heddle/commands/json.h"
#include "tools/heddle/files/files.h"
#include "tools/heddle/files/safetensors.h"
#include "tools/heddle/problems/check.h"
#include "tools/heddle/problems/team.h"
#include "tools/heddle/timing/trace.h"

namespace heddle::tool {

namespace {

std::optional<SafetensorsFile> read_inputs(const std::string& path) {
  if (path.empty()) return std::nullopt;
  const std::string bytes = read_file(path);
  try {
    return read_safetensors(bytes);
  } catch (const Error& error) {
    detail::fail("cannot read {}: {}", path, error.what());
  }
}

Json to_json(const Finding& finding) {
  Json parties = Json::array();
  for (const Finding::Party& party : finding.parties) {
    parties.push_back({{"action", party.action},
                       {"file", party.file},
                       {"line", party.line},
                       {"role", party.role},
                       {"device", party.device},
                       {"block", party.block},
                       {"thread", party.thread}});
  }
  return {{"kind", to_string(finding.kind)}, {"kernel", finding.kernel}, {"object", finding.object},
          {"message", finding.message},      {"parties", parties},       {"fix", finding.fix}};
}

struct Outcome {
  Readiness ready;
  std::vector<Finding> findings;
  /// By the operation's own means, and against the simulator.
  std::optional<Verdict> verdict, comparison;
  std::vector<BankConflicts> banks;

  bool passed() const { return findings.empty() && verdict && verdict->passed && (!comparison || comparison->passed); }
};

void print_json(const Outcome& outcome, const Problem& problem, const Device& device, bool with_banks) {
  Json json = to_json(outcome.ready);
  json["kernel"] = problem.operation.name;
  json["keys"] = problem.keys.values;
  json["device"] = device.is_simulated() ? "sim" : "cuda";
  json["device_name"] = device.name();
  json["arch"] = to_string(problem.dispatcher.target().arch);
  json["error"] = outcome.verdict && outcome.verdict->error ? Json(*outcome.verdict->error) : Json();
  if (outcome.verdict && !outcome.verdict->error) json["unwritten"] = outcome.verdict->unwritten;
  if (outcome.comparison) json["simulator_error"] = *outcome.comparison->error;
  json["findings"] = Json::array();
  for (const Finding& finding : outcome.findings) json["findings"].push_back(to_json(finding));
  if (with_banks) json["bank_conflicts"] = Json::array();
  for (const BankConflicts& line : outcome.banks) {
    json["bank_conflicts"].push_back(
        {{"file", line.file}, {"line", line.line}, {"passes", line.passes}, {"conflicts", line.conflicts}});
  }
  say("{}", to_text(json));
}

void print_text(const Outcome& outcome, const Problem& problem, const Device& device, bool was_checked) {
  say("{} {}", problem.operation.name, to_string(problem.keys));
  say("device: {}", describe(device));
  say("ready in {:.1f} ms (cache {})", outcome.ready.total_ms, outcome.ready.cache_hit ? "hit" : "miss");
  for (const Finding& finding : outcome.findings) say("{}", finding);
  for (const BankConflicts& line : outcome.banks)
    say("{}:{}: {} bank conflicts in {} passes", line.file, line.line, line.conflicts, line.passes);
  if (!outcome.verdict) return;
  if (device.is_simulated()) say("{}", was_checked ? "no findings" : "the simulator's checks were off");
  const auto report = [](const char* what, const Verdict& verdict) {
    say("{} {:.2e} over {} of {} elements: {}", what, *verdict.error, verdict.checked, verdict.elements,
        verdict.passed ? "correct" : "WRONG");
  };
  if (const Verdict& verdict = *outcome.verdict; verdict.error) {
    report("error", verdict);
  } else if (!verdict.passed) {
    say("WRONG: {}", describe_unwritten(verdict));
  } else {
    say("all {} elements of the outputs were written; there is no reference to check their values by{}",
        verdict.elements,
        device.is_simulated() || outcome.comparison ? "" : ", but --compare holds them against the simulator's");
    if (verdict.nans > 0)
      say("{} of them are NaN; if random inputs do not suit it, as labels do not, give the export shape_inputs",
          verdict.nans);
  }
  if (outcome.comparison) report("difference from the simulator", *outcome.comparison);
}

void check_options(const Request& request, const Device& device, const Problem& problem) {
  const bool spans = problem.devices > 0;
  if (spans && (!request.trace.empty() || request.compares))
    detail::fail("--trace and --compare are for kernels that run on one device");
  if (!request.rendezvous.empty() && (!spans || device.is_simulated()))
    detail::fail(
        "--rendezvous and --member are for kernels that span GPUs; the simulator runs all devices in one process");
  if (device.is_simulated() && request.compares)
    detail::fail("--compare holds a GPU against the simulator, and this run is on the simulator");
  if (!device.is_simulated() &&
      (request.seed != 0 || request.sm_count != 0 || request.no_checks || request.bank_conflicts))
    detail::fail("--seed, --sms, --no-checks and --bank-conflicts are for the simulator; add --device sim");
}

/// The kernel failed on the GPU, which is no fault of the command line.
class GpuFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One run on a device, or on all members of a team.
HostTensors execute(Problem& problem, const Device& device, const std::vector<Team>& members, Readiness& ready,
                    uint8_t poison) {
  const std::vector<Resident> residents =
      members.empty() ? std::vector{problem.upload(device, poison)} : launch_on_team(problem, members, ready, poison);
  if (members.empty()) {
    problem.prepare(device, residents[0].tensors, ready);
    problem.launch(device, {}, residents[0].tensors);
  }
  try {
    device.synchronize();
  } catch (const FindingsError&) {
    throw;
  } catch (const Error& fault) {
    throw GpuFault(fault.what());
  }
  return members.empty() ? problem.download(residents[0]) : download_from_team(problem, members[0], residents[0]);
}

}  // namespace

int run_command(const Request& request) {
  Outcome outcome;
  const Subject subject = find_subject(request, outcome.ready);
  const DeviceChoice chosen = choose_device(request);
  Device device = chosen.device;
  Problem problem(subject, chosen.target, read_inputs(request.input));
  check_options(request, device, problem);
  const Simulator simulator({.target = problem.dispatcher.target(),
                             .devices = std::max(problem.devices, 1),
                             .seed = request.seed,
                             .checks = !request.no_checks,
                             .count_bank_conflicts = request.bank_conflicts});
  if (device.is_simulated()) device = simulator.device();
  const std::vector<Team> members =
      problem.devices > 0 ? open_team(request, device, simulator, problem.devices) : std::vector<Team>();

  try {
    const HostTensors outputs = execute(problem, device, members, outcome.ready, kPoison);
    outcome.banks = simulator.bank_conflicts();
    Readiness unused;
    outcome.verdict =
        check(problem, outputs, [&](uint8_t poison) { return execute(problem, device, members, unused, poison); });
    if (!request.output.empty()) write_file(request.output, to_safetensors(outputs));
    if (request.compares) outcome.comparison = compare(outputs, rerun_on(problem, simulator.device())(kPoison));
  } catch (const FindingsError& error) {
    outcome.findings = error.findings();
    outcome.banks = simulator.bank_conflicts();
  }
  const bool traces = !request.trace.empty() && outcome.passed();
  const std::string summary = traces ? write_trace(problem, device, request.trace, request.regions) : "";
  request.json ? print_json(outcome, problem, device, request.bank_conflicts)
               : print_text(outcome, problem, device, !request.no_checks);
  if (traces && !request.json) say("{}", summary);
  return outcome.passed() ? kGood : kWrong;
}

}  // namespace heddle::tool
