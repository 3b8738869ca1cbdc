#include "src/jit/timing.h"

#include <algorithm>
#include <map>

#include "runtime/support.h"

namespace heddle::jit {

namespace {

/// A graph repeats its work for about this long, so that the cost of starting it does not count.
constexpr double kGraphSeconds = 2e-3, kMostRounds = 64;
constexpr double kMostSettlingSeconds = 0.2;
/// Power can change an order by about a tenth, so heats rule out only those that are further behind.
constexpr double kHeatSeconds = 4e-3, kClose = 1.15;
constexpr size_t kMostFinalists = 8;

class TimedGraph {
 public:
  TimedGraph(const Device& device, const Stream& stream, const Contender& contender, size_t sets)
      : device_(device), stream_(stream), runs_(sets) {
    const auto capture = [&] {
      return device.capture(stream, [&] {
        for (size_t run = 0; run < runs_; ++run) contender(stream, run % sets);
      });
    };
    contender(stream, 0);
    graph_ = capture();
    const double round = seconds_of_replay(1, 1);
    const auto rounds = static_cast<size_t>(std::clamp(kGraphSeconds / round, 1.0, kMostRounds));
    runs_ *= rounds;
    if (rounds > 1) graph_ = capture();
    graph_seconds_ = rounds > 1 ? seconds_of_replay(1, 1) : round;
  }

  double take_turn(double measured_seconds) const {
    const auto replays_in = [&](double seconds) { return 1 + static_cast<int>(seconds / graph_seconds_); };
    const int settling = replays_in(std::min(measured_seconds, kMostSettlingSeconds));
    return seconds_of_replay(settling, replays_in(measured_seconds)) / static_cast<double>(runs_);
  }

 private:
  /// The mean of the measured replays, which follow the settling ones.
  double seconds_of_replay(int settling, int measured) const {
    const auto replay = [&](int count) {
      for (int done = 0; done < count; ++done) device_.replay(stream_, graph_);
      return device_.record_event(stream_);
    };
    const Event settled = replay(settling);
    return std::max(device_.milliseconds(settled, replay(measured)) / 1e3 / measured, 1e-6);
  }

  const Device& device_;
  const Stream& stream_;
  size_t runs_;
  Graph graph_;
  double graph_seconds_ = 0;
};

}  // namespace

size_t sets_beyond_l2(int64_t bytes) {
  return std::clamp<int64_t>(detail::divide_up(int64_t{192} << 20, std::max<int64_t>(bytes, 1)), 1, 64);
}

std::vector<double> race(const Device& device, const std::vector<Contender>& contenders, size_t sets,
                         double measured_seconds) {
  device.synchronize();
  const Stream stream = device.create_stream();
  std::vector<TimedGraph> graphs;
  graphs.reserve(contenders.size());
  for (const Contender& contender : contenders) graphs.emplace_back(device, stream, contender, sets);
  if (!graphs.empty()) graphs.front().take_turn(measured_seconds);
  std::vector<double> seconds(graphs.size());
  for (size_t turn = 0; turn < 2 * graphs.size(); ++turn) {
    const size_t index = std::min(turn, 2 * graphs.size() - 1 - turn);
    seconds[index] += graphs[index].take_turn(measured_seconds) / 2;
  }
  return seconds;
}

Ranking find_fastest(const Device& device, const std::vector<Contender>& contenders, size_t sets) {
  Ranking ranking{.seconds = race(device, contenders, sets, kHeatSeconds)};
  std::multimap<double, size_t> by_time;
  for (size_t index = 0; index < contenders.size(); ++index) by_time.emplace(ranking.seconds[index], index);
  std::vector<size_t> indices;
  std::vector<Contender> finalists;
  for (const auto& [seconds, index] : by_time) {
    if (indices.size() == kMostFinalists || seconds > kClose * by_time.begin()->first) break;
    indices.push_back(index);
    finalists.push_back(contenders[index]);
  }
  ranking.best = indices.at(0);
  if (finalists.size() == 1) return ranking;
  const std::vector<double> seconds = race(device, finalists, sets);
  for (size_t place = 0; place < indices.size(); ++place) ranking.seconds[indices[place]] = seconds[place];
  ranking.best = indices[std::ranges::min_element(seconds) - seconds.begin()];
  return ranking;
}

}  // namespace heddle::jit
