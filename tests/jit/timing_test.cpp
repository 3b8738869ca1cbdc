#include "src/jit/timing.h"

#include "runtime/backend.h"
#include "tests/support/testing.h"

using namespace heddle;
using detail::Handle;

namespace {

/// The microseconds of two GEMMs of 4096^3 on an H100, in each tenth of a second from the end of an idle spell.
constexpr std::array kRecorded{371, 381, 392, 394, 390, 393, 396, 398, 464, 482, 437, 402, 399, 396, 392, 391, 393,
                               419, 445, 451, 428, 407, 401, 398, 394, 394, 401, 421, 439, 438, 422, 406, 403, 398,
                               394, 392, 406, 424, 435, 432, 417, 406, 404, 401, 399, 400, 407, 424, 431, 425};

/// A GPU that only keeps time. Its speed follows the recording, whose last second repeats.
class PowerLimitedGpu : public detail::Backend {
 public:
  explicit PowerLimitedGpu(double busy_seconds) : now_(busy_seconds) {}

  /// `work` is in units of the recording's.
  void run(double work) {
    if (captured_) {
      *captured_ += work;
      return;
    }
    auto tenth = static_cast<size_t>(10 * now_);
    while (tenth >= kRecorded.size()) tenth -= 10;
    now_ += work * kRecorded.at(tenth) / 1e6;
  }

  Handle capture(CUstream_st*, const std::function<void()>& work) override {
    captured_ = std::make_shared<double>();
    work();
    return std::move(captured_);
  }
  void replay(CUstream_st*, const Handle& graph) override { run(number(graph)); }
  Handle record(CUstream_st*) override { return std::make_shared<double>(now_); }
  double milliseconds(const Handle& start, const Handle& end) override { return 1e3 * (number(end) - number(start)); }
  Handle create_stream() override { return std::make_shared<int>(); }

  void wait(CUstream_st*, const Handle&) override {}
  void synchronize(CUstream_st*) override {}
  void synchronize() override {}
  Handle allocate(size_t) override { return {}; }
  void write(void*, const void*, size_t) override {}
  void read(void*, const void*, size_t) override {}
  void fill(void*, uint8_t, size_t) override {}
  void with_scratch(const LaunchOptions&, int64_t, int64_t, const std::function<void(void*)>&) override {}
  std::shared_ptr<const detail::Module> load(const Artifact&) override { return {}; }

 private:
  static double number(const Handle& handle) { return *static_cast<const double*>(handle.get()); }

  double now_;
  std::shared_ptr<double> captured_;
};

std::vector<jit::Contender> contenders_of(PowerLimitedGpu& gpu, const std::vector<double>& works) {
  std::vector<jit::Contender> contenders;
  contenders.reserve(works.size());
  for (const double work : works) contenders.emplace_back([&gpu, work](const Stream&, size_t) { gpu.run(work); });
  return contenders;
}

}  // namespace

TEST_CASE("a kernel that races itself ties, wherever in the clock's swing the race starts") {
  for (int tenth = 0; tenth < 20; ++tenth) {
    CAPTURE(tenth);
    const auto gpu = std::make_shared<PowerLimitedGpu>(tenth / 10.0);
    const std::vector<double> seconds = jit::race(Device(gpu), contenders_of(*gpu, {1, 1}), 2);
    CHECK(std::abs(seconds[1] / seconds[0] - 1) < 0.01);
  }
}

TEST_CASE("tuning finds a config that is 2% faster, in any place") {
  for (const size_t count : {2, 3, 6}) {
    for (size_t fastest = 0; fastest < count; ++fastest) {
      std::vector<double> works(count, 1.02);
      works[fastest] = 1;
      const auto gpu = std::make_shared<PowerLimitedGpu>(0);
      CHECK(jit::find_fastest(Device(gpu), contenders_of(*gpu, works), 2).best == fastest);
    }
  }
}
