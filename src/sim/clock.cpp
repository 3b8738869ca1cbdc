#include "src/sim/clock.h"

#include <algorithm>

namespace heddle::sim {

using std::ptrdiff_t;
using std::size_t;

namespace {

bool covers(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) {
  if (a.size() < b.size()) return false;
  uint32_t behind = 0;
  for (size_t index = 0; index < b.size(); ++index) behind |= a[index] < b[index] ? 1 : 0;
  return behind == 0;
}

}  // namespace

size_t Clock::position(uint64_t key) const {
  return std::ranges::lower_bound(*rows_, key, {}, &Row::key) - rows_->begin();
}

uint32_t Clock::at(const Stamp& place) const {
  const uint64_t key = key_of(place.block, place.track);
  const size_t row = position(key);
  if (row == rows_->size() || (*rows_)[row].key != key) return 0;
  const std::vector<uint32_t>& epochs = *(*rows_)[row].epochs;
  return place.index < epochs.size() ? epochs[place.index] : 0;
}

void Clock::raise(const Stamp& stamp) {
  if (reached(stamp)) return;
  const uint64_t key = key_of(stamp.block, stamp.track);
  const auto row = static_cast<ptrdiff_t>(position(key));
  std::vector<Row>& rows = rows_.edit();
  if (row == std::ssize(rows) || rows[row].key != key) rows.insert(rows.begin() + row, {key, {}});
  std::vector<uint32_t>& epochs = rows[row].epochs.edit();
  if (epochs.size() <= stamp.index) epochs.resize(size_t{stamp.index} / 32 * 32 + 32);
  epochs[stamp.index] = stamp.epoch;
}

void Clock::join_row(uint64_t key, const Epochs& epochs) {
  const auto row = static_cast<ptrdiff_t>(position(key));
  if (row == std::ssize(*rows_) || (*rows_)[row].key != key) {
    std::vector<Row>& rows = rows_.edit();
    rows.insert(rows.begin() + row, {key, epochs});
    return;
  }
  const Epochs& mine = (*rows_)[row].epochs;
  if (mine == epochs) return;
  if (covers(*epochs, *mine)) {
    rows_.edit()[row].epochs = epochs;
  } else if (!covers(*mine, *epochs)) {
    std::vector<uint32_t>& merged = rows_.edit()[row].epochs.edit();
    merged.resize(std::max(merged.size(), epochs->size()));
    for (size_t index = 0; index < epochs->size(); ++index) merged[index] = std::max(merged[index], (*epochs)[index]);
  }
}

void Clock::join(const Clock& other) {
  if (rows_->empty()) rows_ = other.rows_;
  if (rows_ == other.rows_) return;
  for (const Row& row : *other.rows_) join_row(row.key, row.epochs);
  const auto same = [](const Row& a, const Row& b) { return a.key == b.key && a.epochs == b.epochs; };
  if (std::ranges::equal(*rows_, *other.rows_, same)) rows_ = other.rows_;
}

void Clock::join_track(const Clock& other, Track from, Track to) {
  const Shared<std::vector<Row>> source = other.rows_;  // `other` may be this clock.
  for (const Row& row : *source) {
    const auto block = static_cast<uint32_t>(row.key >> 8);
    if (row.key == key_of(block, from)) join_row(key_of(block, to), row.epochs);
  }
}

void Clock::join_without_writes(const Clock& other) {
  for (const Row& row : *other.rows_) {
    const auto block = static_cast<uint32_t>(row.key >> 8);
    join_row(row.key == key_of(block, Track::thread) ? key_of(block, Track::executed) : row.key, row.epochs);
  }
}

}  // namespace heddle::sim
