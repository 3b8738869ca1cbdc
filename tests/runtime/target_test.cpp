#include "runtime/target_table.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// The names of the targets that pass a test, with a space after each.
std::string names_where(const std::function<bool(const Target&)>& holds) {
  std::string names;
  for (const Target& target : all_targets()) {
    if (holds(target)) names += to_string(target.arch) + " ";
  }
  return names;
}

std::string having(Feature feature) {
  return names_where([&](const Target& target) { return target.has(feature); });
}

std::string loaded_by(int capability, detail::CodeForm form) {
  return names_where([&](const Target& target) { return detail::runs_on(target.arch, form, capability); });
}

}  // namespace

TEST_CASE("architectures keep the numbers that artifacts store") {
  const std::vector<std::string> stored{"sm_80", "sm_90",   "sm_90a", "sm_100a", "sm_86",
                                        "sm_89", "sm_103a", "sm_120", "sm_121"};
  CHECK(all_targets().size() == stored.size());
  for (size_t number = 0; number < stored.size(); ++number)
    CHECK(to_string(static_cast<Arch>(number)) == stored[number]);
  CHECK(parse_target(" SM_103A ").arch == Arch::sm_103a);
  check_refused([] { Target{.arch = static_cast<Arch>(9)}.has(Feature::tma); }, {"unknown target number 9"});
}

TEST_CASE("each target has its features and its limits") {
  CHECK(having(Feature::fp8) == "sm_89 sm_90 sm_90a sm_100a sm_103a sm_120 sm_121 ");
  for (const Feature feature : {Feature::tma, Feature::clusters, Feature::dependent_launch})
    CHECK(having(feature) == "sm_90 sm_90a sm_100a sm_103a sm_120 sm_121 ");
  CHECK(having(Feature::register_budgets) == "sm_90a sm_100a sm_103a ");
  CHECK(detail::targets_with(Feature::wgmma) == "sm_90a (Feature::wgmma)");
  CHECK(detail::targets_with(Feature::tcgen05) == "sm_100a or sm_103a (Feature::tcgen05)");
  const std::string small = "sm_86 sm_89 sm_120 sm_121 ";
  CHECK(names_where([](const Target& target) { return target.shared_bytes == 99 * 1024; }) == small);
  CHECK(names_where([](const Target& target) { return target.threads_per_sm() == 1536; }) == small);
  CHECK(names_where([](const Target& target) { return target.max_cluster_size() == 1; }) == "sm_80 sm_86 sm_89 ");
  const auto [arch, shared_bytes, sm_count] = parse_target("sm_90a");
  CHECK(Target{arch, shared_bytes, sm_count} == Target());
}

TEST_CASE("a cubin runs within its generation, plain PTX on anything newer, and specific code on its own GPU") {
  const std::string ampere = "sm_80 sm_86 sm_89 ";
  const std::vector<std::tuple<int, std::string, std::string>> cases{
      {75, "", ""},
      {80, "sm_80 ", "sm_80 "},
      {86, "sm_80 sm_86 ", "sm_80 sm_86 "},
      {87, "sm_80 sm_86 ", "sm_80 sm_86 "},
      {89, ampere, ampere},
      {90, "sm_90 sm_90a ", ampere + "sm_90 sm_90a "},
      {100, "sm_100a ", ampere + "sm_90 sm_100a "},
      {103, "sm_103a ", ampere + "sm_90 sm_103a "},
      {110, "", ampere + "sm_90 "},
      {120, "sm_120 ", ampere + "sm_90 sm_120 "},
      {121, "sm_120 sm_121 ", ampere + "sm_90 sm_120 sm_121 "},
      {130, "", ampere + "sm_90 sm_120 sm_121 "}};
  for (const auto& [capability, cubins, ptx] : cases) {
    CAPTURE(capability);
    CHECK(loaded_by(capability, detail::CodeForm::cubin) == cubins);
    CHECK(loaded_by(capability, detail::CodeForm::ptx) == ptx);
  }
}

TEST_CASE("a simulator runs its own target's kernels, and those of older plain ones") {
  const auto runs_on = [](const char* simulated) {
    const Device on = Simulator({.target = parse_target(simulated)}).device();
    return names_where([&](const Target& target) {
      try {
        compile(record("empty", target, [](Signature&) { block(1); }), on);
        return true;
      } catch (const Error& error) {
        check_mentions(error.what(), {"was recorded for " + to_string(target.arch), simulated});
        return false;
      }
    });
  };
  CHECK(runs_on("sm_86") == "sm_80 sm_86 ");
  CHECK(runs_on("sm_103a") == "sm_80 sm_86 sm_89 sm_90 sm_103a ");
  CHECK(runs_on("sm_120") == "sm_80 sm_86 sm_89 sm_90 sm_120 ");
}

TEST_CASE("HEDDLE_ARCH picks the simulated target") {
  const ScopedVariable ada("HEDDLE_ARCH", " SM_89");
  CHECK(open_device("sim").target() == parse_target("sm_89"));
  CHECK(open_device("sim", Arch::sm_120).target() == parse_target("sm_120"));
  const ScopedVariable turing("HEDDLE_ARCH", "sm_75");
  check_refused([] { open_device("sim"); }, {"HEDDLE_ARCH", "unknown target 'sm_75'", "sm_86"});
}
