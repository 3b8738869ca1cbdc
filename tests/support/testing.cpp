#include "tests/support/testing.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

namespace heddle::testing {

const Device& device() {
  static const Device* const opened = new Device(open_device());
  return *opened;
}

Kernel kernel(const Recording& body, SourceLine at) { return record("test", device().target(), body, at); }

void launch(const Kernel& kernel, const std::vector<Argument>& arguments, const Launch& options) {
  if (device().is_simulated()) compile(kernel);
  const Executable run = compile(kernel, device());
  run.launch(options, arguments);
  device().synchronize();
}

Buffer poisoned(DType type, const Shape& shape) {
  Buffer buffer = device().allocate(type, shape);
  buffer.fill_bytes(0xff);
  return buffer;
}

Numbers tabulate(int64_t count, const std::function<double(int64_t)>& value) {
  Numbers numbers(count);
  for (int64_t index = 0; index < count; ++index) numbers[index] = value(index);
  return numbers;
}

Numbers random_integers(int64_t count, int low, int high, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_int_distribution<int> pick(low, high);
  return tabulate(count, [&](int64_t) { return pick(random); });
}

Numbers random_normals(int64_t count, DType type, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  return tabulate(count, [&](int64_t) { return decode(type, encode(type, normal(random))); });
}

Numbers host_gemm(const Numbers& a, const Numbers& b, int64_t m, int64_t n, int64_t k) {
  return tabulate(m * n, [&](int64_t index) {
    const double* row = a.data() + index / n * k;
    const double* column = b.data() + index % n * k;
    double sum = 0;
    for (int64_t step = 0; step < k; ++step) sum += row[step] * column[step];
    return sum;
  });
}

double relative_error(const Numbers& found, const Numbers& expected) {
  REQUIRE(found.size() == expected.size());
  double difference = 0;
  double norm = 0;
  for (size_t index = 0; index < found.size(); ++index) {
    difference += (found[index] - expected[index]) * (found[index] - expected[index]);
    norm += expected[index] * expected[index];
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

void check_equal(const Numbers& found, const Numbers& expected, SourceLine at) {
  INFO(to_string(at));
  REQUIRE(found.size() == expected.size());
  for (size_t index = 0; index < found.size(); ++index) {
    if (found[index] == expected[index] || (std::isnan(found[index]) && std::isnan(expected[index]))) continue;
    FAIL_CHECK("element " << index << " is " << found[index] << ", not " << expected[index]);
    return;
  }
}

void check_mentions(const std::string& text, const std::vector<std::string>& parts, SourceLine at) {
  for (const std::string& part : parts) {
    INFO(to_string(at) << ": looking for \"" << part << "\" in:\n" << text);
    const bool found = text.find(part) != std::string::npos;
    CHECK(found);
  }
}

void check_refused(const std::function<void()>& action, const std::vector<std::string>& parts, SourceLine at) {
  try {
    action();
  } catch (const Error& error) {
    return check_mentions(error.what(), parts, at);
  }
  FAIL_CHECK(to_string(at) << ": nothing was refused");
}

void check_not_recorded(const Recording& body, const std::vector<std::string>& parts, SourceLine at) {
  std::vector<std::string> all = parts;
  all.emplace_back(at.file);
  check_refused(
      [&] {
        record("test", {}, [&](Signature& sig) {
          block(128);
          body(sig);
        });
      },
      all, at);
}

std::string line(int offset, SourceLine at) { return to_string(SourceLine(at.file, at.line + offset)); }

std::vector<Finding> findings(const Recording& body, const SimulatorOptions& options) {
  const Device simulated = Simulator(options).device();
  const Kernel recorded = record("test", options.target, body);
  const Plan& plan = recorded.plan();
  std::vector<Buffer> buffers;
  for (const Plan::Parameter& parameter : plan.parameters) {
    Shape shape;
    for (const Plan::Ref extent : parameter.extents) shape.push_back(plan.nodes[extent].value);
    buffers.emplace_back(simulated.allocate(parameter.type, shape)).fill_bytes(0);
  }
  try {
    compile(recorded, simulated).launch({}, std::vector<Argument>(buffers.begin(), buffers.end()));
    simulated.synchronize();
  } catch (const FindingsError& error) {
    return error.findings();
  }
  return {};
}

TemporaryFolder::TemporaryFolder() : path(std::filesystem::temp_directory_path() / "heddle-test-XXXXXX") {
  REQUIRE(mkdtemp(path.data()) != nullptr);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  value ? setenv(name, value, 1) : unsetenv(name);
}

ScopedVariable::~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

}  // namespace heddle::testing
