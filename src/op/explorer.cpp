#include "src/op/explorer.h"

#include <algorithm>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

using Box = SizeSpace::Box;

constexpr int64_t kMostValues = 256;
constexpr size_t kMostVariants = 4096;
/// The parts of a box that are searched for a call which takes a branch, and for one which falls in a chooser's cell.
constexpr int kBranchEffort = 4096, kCellEffort = 256;
/// In place of a decision, where no call arrives.
constexpr int32_t kNothing = -1;

Path trace_at(Form& form, const SizeSpace& space, const Box& point, const Steering& steering) {
  const std::vector<Tensor> tensors = space.tensors_at(point);
  const std::vector<Argument> arguments = space.arguments_at(point, tensors);
  OperationCall call(form.declared.plan, arguments, static_cast<int>(point.back().low));
  return trace(*form.source, form.target, form.declared, call, steering);
}

/// Decisions are added after those that they lead to, and the list is reversed at the end.
class Explorer {
 public:
  Explorer(Form& form, const std::vector<SizeRange>& ranges, int max_configs)
      : form_(form), space_(form.declared, form.target), box_(space_.whole()), most_configs_(max_configs) {
    for (size_t dim = 0; dim < ranges.size(); ++dim) {
      if (ranges[dim] != SizeRange()) box_[dim] = ranges[dim];
    }
  }

  Exploration run() {
    const std::optional<Box> first = space_.find({}, {}, box_, 1).point;
    // With no such point, checking the usual one names the dim whose range holds none of its multiples.
    visit(first ? *first : space_.usual_point(false));
    if (result_.code.variants.empty()) fail("{}: no call in these ranges is allowed: {}", form_.source->name, refusal_);
    Decisions& decisions = result_.code.decisions;
    std::ranges::reverse(decisions);
    for (Decision& decision : decisions) {
      for (Decision::Branch& branch : decision.branches)
        branch.next = static_cast<int32_t>(decisions.size()) - 1 - branch.next;
    }
    result_.code.arch = form_.target.arch;
    return std::move(result_);
  }

 private:
  /// The decision for all calls that pass the guards so far, of which `point` is one.
  int32_t visit(const Box& point) {
    const size_t depth = configs_.size();
    ConfigGrid grid;
    const auto pick = [&](const Path& path, const Chooser& chooser) {
      if (path.guards.size() <= depth) return configs_[path.guards.size() - 1];
      grid = cover(path, chooser);
      return std::string();
    };
    const Path path = trace_at(form_, space_, point, {pick, depth});
    if (path.guards.size() == depth) return add_leaf(path);
    return path.guards.back().kind == Guard::Kind::choice ? add_choice(path, grid) : add_fork(path, point);
  }

  /// Visits the calls that also meet `more`, and take `config`.
  int32_t visit_under(const std::vector<Constraint>& more, const std::string& config, const Box& point) {
    constraints_.insert(constraints_.end(), more.begin(), more.end());
    configs_.push_back(config);
    const int32_t decision = visit(point);
    configs_.pop_back();
    constraints_.resize(constraints_.size() - more.size());
    return decision;
  }

  SizeSpace::Search find(const Path& path, const std::vector<Constraint>& more, const Box& box, int effort) const {
    std::vector<Constraint> all = constraints_;
    all.insert(all.end(), more.begin(), more.end());
    return space_.find(path.nodes, all, box, effort);
  }

  int32_t add(Decision decision) {
    result_.code.decisions.push_back(std::move(decision));
    return static_cast<int32_t>(result_.code.decisions.size() - 1);
  }

  int32_t add_leaf(const Path& path) {
    std::vector<Variant>& variants = result_.code.variants;
    if (variants.size() == kMostVariants)
      fail("{} has more than {} variants in these ranges; narrow them", form_.source->name, kMostVariants);
    check_launches(*form_.source, form_.declared.plan, path.variant, path.kernels);
    for (Launch& launch : variants.emplace_back(path.variant).launches) {
      const std::shared_ptr<KernelSlot>& slot = path.kernels[launch.kernel];
      launch.kernel = static_cast<int32_t>(std::ranges::find(result_.kernels, slot) - result_.kernels.begin());
      if (launch.kernel == std::ssize(result_.kernels)) result_.kernels.push_back(slot);
    }
    return add({.variant = static_cast<int32_t>(variants.size() - 1)});
  }

  /// An expression's values over the box, within what earlier guards on it allow.
  SizeRange values_of(const Path& path, Plan::Ref ref, const Box& box) const {
    SizeRange values = space_.bounds(path.nodes, box)[ref].values;
    for (const Constraint& earlier : constraints_) {
      if (earlier.ref == ref)
        values = {std::max(values.low, earlier.values.low), std::min(values.high, earlier.values.high)};
    }
    return values;
  }

  int32_t add_fork(const Path& path, const Box& point) {
    const Guard& guard = path.guards.back();
    const bool is_rule = guard.kind == Guard::Kind::requirement;
    const SizeRange values = is_rule ? SizeRange{1, 1} : values_of(path, guard.tested[0], box_);
    if (values.low <= values.high - kMostValues) {
      fail(guard.at,
           "{} has a variant for each value of a size here, and these ranges give it {}; narrow them to {} values",
           form_.source->name, values, kMostValues);
    }
    Decision decision = path.decision(path.guards.size() - 1);
    for (int64_t value = values.low; value <= values.high; ++value) {
      const std::vector<Constraint> taken{{guard.tested[0], {value, value}}};
      const std::optional<Box> witness =
          value == guard.values[0] ? point : find(path, taken, box_, kBranchEffort).point;
      if (witness) decision.branches.push_back({{value, value}, visit_under(taken, "", *witness)});
    }
    if (is_rule && decision.branches.empty()) refusal_ = fill_hole(guard.text, values_of(path, guard.shown, point).low);
    return add(std::move(decision));
  }

  /// A chooser plans for the target's own number of SMs. Its configs work with any.
  Box box_for_choices() const {
    Box box = box_;
    box.back() = {form_.target.sm_count, form_.target.sm_count};
    return box;
  }

  static std::vector<Constraint> constraints_of(const Guard& choice, const ConfigGrid::Cell& cell) {
    std::vector<Constraint> constraints;
    constraints.reserve(cell.size());
    for (size_t axis = 0; axis < cell.size(); ++axis) constraints.push_back({choice.tested[axis], cell[axis]});
    return constraints;
  }

  ConfigGrid cover(const Path& path, const Chooser& chooser) const {
    const Guard& choice = path.guards.back();
    const Box box = box_for_choices();
    std::vector<SizeRange> sizes;
    sizes.reserve(choice.tested.size());
    for (const Plan::Ref ref : choice.tested) sizes.push_back(values_of(path, ref, box));
    const auto is_reached = [&](const ConfigGrid::Cell& cell) {
      return !find(path, constraints_of(choice, cell), box, kCellEffort).is_empty;
    };
    CoverOptions options{.max_configs = most_configs_, .is_reached = is_reached};
    for (const auto& [tuned_sizes, config] : form_.choices.tuned(path, chooser)) {
      // The card that was tuned on may have other SMs than the target's usual ones.
      Shape place = tuned_sizes;
      for (size_t axis = 0; axis < std::min(place.size(), sizes.size()); ++axis) {
        if (path.nodes[choice.tested[axis]].op == Plan::Op::sm_count) place[axis] = sizes[axis].low;
      }
      options.pinned[place] = config;
    }
    return cover_with_configs(sizes, chooser, options, choice.at);
  }

  int32_t add_choice(const Path& path, const ConfigGrid& grid) {
    const Guard& choice = path.guards.back();
    std::vector<int32_t> subtrees(grid.configs.size(), kNothing);
    for (size_t index = 0; index < grid.chosen.size(); ++index) {
      const int config = grid.chosen[index];
      if (config < 0 || subtrees[config] != kNothing) continue;
      const std::optional<Box> witness =
          find(path, constraints_of(choice, grid.cell(index)), box_for_choices(), kCellEffort).point;
      if (!witness) continue;
      subtrees[config] = visit_under({}, grid.configs[config], *witness);
      result_.configs.emplace_back(config_site(*form_.source, form_.target, choice), grid.configs[config]);
    }
    std::vector<int32_t> level;
    level.reserve(grid.chosen.size());
    for (const int config : grid.chosen) level.push_back(config < 0 ? kNothing : subtrees[config]);
    // A size with one value needs no test: the plan's ranges have settled it, or it is the number of SMs.
    for (size_t axis = grid.axes.size(); axis-- > 0;) {
      const std::vector<SizeRange>& pieces = grid.axes[axis];
      if (pieces.front().low != pieces.back().high) level = add_forks(choice.tested[axis], pieces, level);
    }
    Decision entry = path.decision(path.guards.size() - 1);
    if (level[0] != kNothing) entry.branches.push_back({{INT64_MIN, INT64_MAX}, level[0]});
    return add(std::move(entry));
  }

  /// One fork for each run of `pieces.size()` decisions in `below`. Neighbours that lead to one decision are joined.
  std::vector<int32_t> add_forks(Plan::Ref tested, const std::vector<SizeRange>& pieces,
                                 const std::vector<int32_t>& below) {
    std::map<std::vector<int32_t>, int32_t> made{{std::vector<int32_t>(pieces.size(), kNothing), kNothing}};
    std::vector<int32_t> forks;
    for (auto first = below.begin(); first != below.end(); first += std::ssize(pieces)) {
      const auto [entry, is_new] = made.try_emplace({first, first + std::ssize(pieces)});
      if (is_new) {
        Decision fork{.tested = tested};
        for (size_t piece = 0; piece < pieces.size(); ++piece) {
          const int32_t next = entry->first[piece];
          if (next == kNothing) continue;
          if (piece > 0 && entry->first[piece - 1] == next) {
            fork.branches.back().values.high = pieces[piece].high;
          } else {
            fork.branches.push_back({pieces[piece], next});
          }
        }
        entry->second = add(std::move(fork));
      }
      forks.push_back(entry->second);
    }
    return forks;
  }

  Form& form_;
  const SizeSpace space_;
  Box box_;
  const int most_configs_;
  /// What the guards so far demand, and for each of them its config, if it is a choice.
  std::vector<Constraint> constraints_;
  std::vector<std::string> configs_;
  std::string refusal_;
  Exploration result_;
};

}  // namespace

std::vector<SizeRange> ranges_to_cover(Form& form) {
  const OperationPlan& plan = form.declared.plan;
  const SizeSpace space(form.declared, form.target);
  const Box usual = space.usual_point(false);
  Path path;
  try {
    path = trace_at(form, space, usual, {});
  } catch (const Error&) {
    return plan.ranges;  // The ends of the ranges may be refused where other sizes are not.
  }
  const std::vector<SizeSpace::Bounds> bounds = space.bounds(path.nodes, space.whole());
  uint64_t picking = 0;
  for (const Guard& guard : path.guards) {
    for (const Plan::Ref ref : guard.tested) {
      const SizeRange& values = bounds[ref].values;
      if (guard.kind == Guard::Kind::choice || values.low <= values.high - kMostValues)
        picking |= bounds[ref].variables;
    }
  }
  std::vector<SizeRange> ranges = plan.ranges;
  for (int32_t dim = 0; dim < std::ssize(ranges); ++dim) {
    if (ranges[dim] != SizeRange() || dim == plan.leading_dim || (picking & SizeSpace::bit_of(dim)) == 0) continue;
    const std::optional<size_t> model = space.default_dim(dim);
    ranges[dim] = model ? ranges[*model] : usual[dim];
  }
  return ranges;
}

Exploration explore(Form& form, const std::vector<SizeRange>& ranges, int max_configs) {
  return Explorer(form, ranges, max_configs).run();
}

}  // namespace heddle::detail
