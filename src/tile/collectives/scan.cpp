// A scan takes the digits along its dimension from the shortest stride to the longest. On the way up, each digit folds
// its blocks into larger ones. On the way down, each hands its blocks the fold of all that comes before them.

#include "heddle/tile/scan.h"

#include <algorithm>
#include <map>

#include "src/tile/collectives/partials.h"

namespace heddle {

using namespace detail;

namespace {

/// The totals of the blocks that a thread has a part in, each under the offset of its first slot.
using Blocks = std::map<Shape, Partial>;

class Scan {
 public:
  Scan(const std::vector<Fragment>& fragments, int dim, const Folder& fold, const ScanOptions& options)
      : layout_(joint_layout(fragments, "scan", fold.line())), dim_(dim), fold_(fold), options_(options) {
    check_dimension(layout_, dim, fold.line());
    for (const Digit& digit : layout_.slot_digits()) {
      if (digit.dim == dim) levels_.push_back({{digit}, true});
    }
    for (const ThreadDigit& digit : weighted_digits(layout_)) {
      if (digit.dim == dim) levels_.push_back({digit, false});
    }
    std::ranges::sort(levels_, {}, [](const Level& level) { return level.digit.stride; });
    // Padding comes after the elements, so only a scan in reverse meets it first.
    for (int slot = 0; const Partial& element : slots_of(fragments, dim, options.reverse ? dim + 1 : dim))
      elements_[layout_.slot_offset(slot++)] = element;
  }

  std::vector<Fragment> inclusive() const {
    Blocks results = prefixes(0, elements_, {});
    for (auto& [offset, result] : results) result = fold_(result, elements_.at(offset));
    return in_slots(results);
  }

  /// `initial` has a value for each slot of the layout without the dimension.
  Fragment exclusive(const Values& initial) const {
    Blocks starts;
    const Layout lines = layout_.without(dim_);
    for (int slot = 0; slot < lines.slots(); ++slot) {
      Shape offset = lines.slot_offset(slot);
      offset.insert(offset.begin() + dim_, 0);
      starts[offset] = {{initial[slot]}, true};
    }
    return in_slots(prefixes(0, elements_, starts))[0];
  }

 private:
  struct Level {
    ThreadDigit digit;
    bool in_slots = false;
  };

  /// What one thread digit makes of a thread's blocks: the fold of those that the digit puts before each, and of all.
  struct Step {
    Blocks before, totals;
  };

  /// For each block at a level, the fold of all that comes before it. `starts` is what comes before each line, if any.
  Blocks prefixes(size_t level, const Blocks& blocks, const Blocks& starts) const {
    if (level == levels_.size()) {
      Blocks result = starts;
      for (const auto& [offset, total] : blocks) result.try_emplace(offset);
      return result;
    }
    if (levels_[level].in_slots) return prefixes_in_slots(level, blocks, starts);
    const Step step = levels_[level].digit.in_warp ? step_over_lanes(level, blocks) : step_over_warps(level, blocks);
    Blocks result = prefixes(level + 1, step.totals, starts);
    for (auto& [offset, prefix] : result) prefix = fold_(prefix, step.before.at(offset));
    return result;
  }

  Blocks prefixes_in_slots(size_t level, const Blocks& blocks, const Blocks& starts) const {
    const Digit& digit = levels_[level].digit;
    const auto member = [&](Shape first, int turn) {
      first[dim_] += in_order(turn, digit) * digit.stride;
      return first;
    };
    Blocks totals;
    for (const auto& [offset, block] : blocks) {
      if (offset[dim_] / digit.stride % digit.extent != 0) continue;
      Partial& total = totals[offset];
      for (int turn = 0; turn < digit.extent && needs_totals(level); ++turn)
        total = fold_(total, blocks.at(member(offset, turn)));
    }
    Blocks result;
    for (auto [first, running] : prefixes(level + 1, totals, starts)) {
      for (int turn = 0; turn < digit.extent; ++turn) {
        if (turn > 0) running = fold_(running, blocks.at(member(first, turn - 1)));
        result[member(first, turn)] = running;
      }
    }
    return result;
  }

  /// A Kogge-Stone scan.
  Step step_over_lanes(size_t level, const Blocks& blocks) const {
    const ThreadDigit& digit = levels_[level].digit;
    const Value turn = own_turn(digit);
    const Shuffle earlier = options_.reverse ? Shuffle::down : Shuffle::up;
    const int bits = (digit.extent - 1) * digit.weight;
    const Value last_lane = options_.reverse ? lane_index() & ~bits : lane_index() | bits;
    Step step;
    for (auto [offset, running] : blocks) {
      for (int distance = 1; distance < digit.extent; distance *= 2)
        running = fold_(running.shuffled(distance * digit.weight, earlier).only_if(turn >= distance), running);
      step.before[offset] = running.shuffled(digit.weight, earlier).only_if(turn > 0);
      step.totals[offset] = needs_totals(level) ? running.shuffled(last_lane, Shuffle::index) : Partial();
    }
    return step;
  }

  Step step_over_warps(size_t level, const Blocks& blocks) const {
    const ThreadDigit& digit = levels_[level].digit;
    Exchange exchange{.across = {digit}, .scratch = options_.scratch, .call = "scan"};
    for (const Level& lower : std::span(levels_).first(level)) {
      if (!lower.in_slots) exchange.alike.push_back(lower.digit);
    }
    Partials own;
    for (const auto& [offset, block] : blocks) own.push_back(block);
    const std::vector<Partials> gathered = all_gather(own, layout_, exchange, fold_.line());
    const Value own_place = own_turn(digit);
    Step step;
    for (size_t item = 0; const auto& [offset, block] : blocks) {
      Partial& before = step.before[offset];
      Partial& total = step.totals[offset];
      for (int turn = 0; turn < digit.extent; ++turn) {
        const Partial& part = gathered[item][in_order(turn, digit)];
        if (turn + 1 < digit.extent) before = fold_(before, part.only_if(own_place > turn));
        if (needs_totals(level)) total = fold_(total, part);
      }
      ++item;
    }
    return step;
  }

  bool needs_totals(size_t level) const { return level + 1 < levels_.size(); }
  /// The value of a digit that the scan meets in a turn, and the turn in which it meets this thread's.
  int in_order(int turn, const Digit& digit) const { return options_.reverse ? digit.extent - 1 - turn : turn; }
  Value own_turn(const ThreadDigit& digit) const {
    return options_.reverse ? digit.extent - 1 - digit.own() : digit.own();
  }

  std::vector<Fragment> in_slots(const Blocks& results) const {
    Partials slots;
    for (int slot = 0; slot < layout_.slots(); ++slot) slots.push_back(results.at(layout_.slot_offset(slot)));
    return fragments_of(layout_, slots);
  }

  Layout layout_;
  int dim_;
  const Folder& fold_;
  const ScanOptions& options_;
  std::vector<Level> levels_;
  Blocks elements_;
};

/// One element for each thread of the role.
Fragment over_threads(const Operand& value) {
  return {Layout::strided({role_threads()}, 1, role_threads()), {value.value()}};
}

}  // namespace

Fragment scan(const Fragment& fragment, int dim, const Fold& function, const ScanOptions& options, SourceLine at) {
  const CallSite site(at);
  return Scan({fragment}, dim, Folder(function, site), options).inclusive()[0];
}

std::vector<Fragment> scan(const std::vector<Fragment>& fragments, int dim, const JointFold& function,
                           const ScanOptions& options, SourceLine at) {
  const CallSite site(at);
  return Scan(fragments, dim, Folder(function, site), options).inclusive();
}

Fragment exclusive_scan(const Fragment& fragment, int dim, const Elements& initial, const Fold& function,
                        const ScanOptions& options, SourceLine at) {
  const CallSite site(at);
  Values starts;
  for (const Operand& start : initial.spread_over(fragment.layout().without(dim)))
    starts.push_back(start.as(fragment.type(), "the initial value of a scan"));
  return Scan({fragment}, dim, Folder(function, site), options).exclusive(starts);
}

Value scan_threads(const Operand& value, const Fold& function, const ScanOptions& options, SourceLine at) {
  const CallSite site(at);
  return scan(over_threads(value), 0, function, options).values()[0];
}

Value exclusive_scan_threads(const Operand& value, const Operand& initial, const Fold& function,
                             const ScanOptions& options, SourceLine at) {
  const CallSite site(at);
  return exclusive_scan(over_threads(value), 0, initial, function, options).values()[0];
}

}  // namespace heddle
