#include "src/op/choices.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <sstream>

#include "heddle/op/ahead_of_time.h"
#include "runtime/support.h"
#include "src/jit/cached.h"

namespace heddle::detail {

namespace {

constexpr size_t kMostCovers = 1024;

std::atomic<uint64_t> tunings = 0;

// A note reads "TIME COUNT SIZE... CONFIG". Times have one width, so a later note sorts after those that it replaces.
PinnedConfigs read_tunings(const std::string& subject) {
  PinnedConfigs found;
  for (const std::string& note : jit::notes(subject)) {
    std::istringstream words(note);
    int64_t time = 0;
    size_t count = 0;
    if (!(words >> time >> count) || count > note.size()) continue;
    Shape sizes(count);
    for (int64_t& size : sizes) words >> size;
    if (std::string config; std::getline(words.ignore(), config)) found[sizes] = config;
  }
  return found;
}

}  // namespace

uint64_t tuning_count() { return tunings.load(std::memory_order_relaxed); }

Choices::Choices(const OperationPlan& plan, const Target& target)
    : subject_(format("tuned {} {} ", plan.name, target.arch)), keys_(to_string(Keys{plan.keys})) {}

std::string Choices::kind_of(const Path& path, const Chooser& chooser) const {
  if (!chooser.kind.empty()) return chooser.kind;
  std::string kind = keys_;
  for (const Guard& guard : path.guards) {
    if (guard.kind != Guard::Kind::requirement)
      kind += guard.kind == Guard::Kind::value ? format(" {}", guard.values[0]) : " ?";
  }
  return kind;
}

const PinnedConfigs& Choices::tuned_while_locked(const std::string& kind) {
  if (const uint64_t count = tuning_count(); count != seen_tunings_ || covers_.size() > kMostCovers) {
    seen_tunings_ = count;
    tuned_.clear();
    covers_.clear();
  }
  const auto [entry, is_new] = tuned_.try_emplace(kind);
  if (is_new) entry->second = read_tunings(subject_ + kind);
  return entry->second;
}

PinnedConfigs Choices::tuned(const Path& path, const Chooser& chooser) {
  const std::scoped_lock lock(mutex_);
  return tuned_while_locked(kind_of(path, chooser));
}

void Choices::keep_tuning(const Path& path, const Chooser& chooser, const std::string& config) const {
  const Shape& sizes = path.guards.back().values;
  const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  jit::add_note(subject_ + kind_of(path, chooser),
                format("{:019} {} {} {}", now, sizes.size(), join(sizes, " "), config));
  ++tunings;
}

std::string Choices::pick(Path& path, const Chooser& chooser) {
  Guard& guard = path.guards.back();
  const Shape& sizes = guard.values;
  const std::string kind = kind_of(path, chooser);
  const std::scoped_lock lock(mutex_);
  const PinnedConfigs& pinned = tuned_while_locked(kind);
  if (sizes.back() < 1 || sizes.back() > chooser.last_varies_up_to) {
    const auto found = pinned.find(sizes);
    return found != pinned.end() && can_serve(chooser, found->second, sizes) ? found->second : chooser.best(sizes);
  }
  const std::pair key(kind, Shape(sizes.begin(), sizes.end() - 1));
  if (!covers_.contains(key)) {
    std::vector<SizeRange> ranges;
    for (const int64_t size : key.second) ranges.push_back({size, size});
    ranges.push_back({1, chooser.last_varies_up_to});
    const CoverOptions options{BundleOptions().max_configs, pinned};
    covers_[key] = cover_with_configs(ranges, chooser, options, guard.at);
  }
  const ConfigGrid& grid = covers_.at(key);
  const std::vector<SizeRange>& pieces = grid.axes.back();
  size_t first = std::ranges::lower_bound(pieces, sizes.back(), {}, &SizeRange::high) - pieces.begin();
  size_t last = first;
  while (first > 0 && grid.chosen[first - 1] == grid.chosen[last]) --first;
  while (last + 1 < pieces.size() && grid.chosen[last + 1] == grid.chosen[first]) ++last;
  guard.last_sizes = {pieces[first].low, pieces[last].high};
  return grid.configs[grid.chosen[first]];
}

}  // namespace heddle::detail
