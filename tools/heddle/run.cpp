#include "heddle/sim/simulator.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/files.h"
#include "tools/heddle/json.h"
#include "tools/heddle/safetensors.h"
#include "tools/heddle/team.h"
#include "tools/heddle/trace.h"

namespace heddle::tool {

namespace {

std::optional<HostTensors> read_inputs(const std::string& path) {
  if (path.empty()) return std::nullopt;
  const std::string bytes = read_file(path);
  try {
    return parse_safetensors(bytes);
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
  std::optional<Verdict> verdict;
  std::vector<BankConflicts> banks;
};

void print_json(const Outcome& outcome, const Problem& problem, const Device& device, bool with_banks) {
  Json json = to_json(outcome.ready);
  json["kernel"] = problem.entry.operation.name;
  json["keys"] = problem.keys.values;
  json["device"] = device.is_simulated() ? "sim" : "cuda";
  json["device_name"] = device.name();
  json["error"] = outcome.verdict ? Json(outcome.verdict->error) : Json();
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
  say("{} {}", problem.entry.operation.name, to_string(problem.keys));
  say("device: {}", device.name());
  say("ready in {:.1f} ms (cache {})", outcome.ready.total_ms, outcome.ready.cache_hit ? "hit" : "miss");
  for (const Finding& finding : outcome.findings) say("{}", finding);
  for (const BankConflicts& line : outcome.banks)
    say("{}:{}: {} bank conflicts in {} passes", line.file, line.line, line.conflicts, line.passes);
  if (!outcome.verdict) return;
  if (device.is_simulated()) say("{}", was_checked ? "no findings" : "the simulator's checks were off");
  say("error {:.2e} over {} of {} elements: {}", outcome.verdict->error, outcome.verdict->checked,
      outcome.verdict->elements, outcome.verdict->passed ? "correct" : "WRONG");
}

}  // namespace

int run_command(const Request& request) {
  Problem problem(find_entry(request.name), parse_keys(request.keys), read_inputs(request.input));
  Device device = open_device(request.device);
  SimulatorOptions options{
      .seed = request.seed, .checks = !request.no_checks, .count_bank_conflicts = request.bank_conflicts};
  if (request.sm_count != 0) options.target.sm_count = request.sm_count;
  const bool spans = problem.entry.spans_devices;
  if (spans) options.devices = static_cast<int>(problem.keys.count("devices"));
  if (spans && !request.trace.empty()) detail::fail("--trace is for kernels that run on one device");
  if (!request.rendezvous.empty() && (!spans || device.is_simulated()))
    detail::fail(
        "--rendezvous and --member are for kernels that span GPUs; the simulator runs all devices in one process");
  const Simulator simulator(options);
  if (device.is_simulated()) {
    device = simulator.device();
  } else if (request.seed != 0 || request.sm_count != 0 || request.no_checks || request.bank_conflicts) {
    detail::fail("--seed, --sms, --no-checks and --bank-conflicts are for the simulator; add --device sim");
  }

  Outcome outcome;
  const std::vector<Team> members =
      spans ? open_team(request, device, simulator, options.devices) : std::vector<Team>();
  const std::vector<Resident> residents =
      spans ? launch_on_team(problem, members, outcome.ready) : std::vector{problem.upload(device)};
  if (!spans) problem.launch(device, residents[0].tensors, outcome.ready);
  try {
    device.synchronize();
  } catch (const FindingsError& error) {
    outcome.findings = error.findings();
  } catch (const Error& fault) {
    // The kernel failed on the GPU, which is no fault of the command line.
    std::fputs(detail::format("heddle: {}\n", fault.what()).c_str(), stderr);
    return kWrong;
  }
  if (outcome.findings.empty()) {
    const HostTensors outputs =
        spans ? download_from_team(problem, members[0], residents[0]) : problem.download(residents[0]);
    outcome.verdict = problem.check(outputs);
    if (!request.output.empty()) write_file(request.output, to_safetensors(outputs));
  }
  outcome.banks = simulator.bank_conflicts();
  const bool traces = !request.trace.empty() && outcome.verdict && outcome.verdict->passed;
  const std::string summary = traces ? write_trace(problem, device, request.trace, request.regions) : "";
  request.json ? print_json(outcome, problem, device, request.bank_conflicts)
               : print_text(outcome, problem, device, options.checks);
  if (traces && !request.json) say("{}", summary);
  return outcome.verdict && outcome.verdict->passed ? kGood : kWrong;
}

}  // namespace heddle::tool
