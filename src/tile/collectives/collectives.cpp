#include "heddle/tile/collectives.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/dsl/async_write.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/dsl/shared.h"
#include "runtime/support.h"
#include "src/tile/collectives/folds.h"

namespace heddle {

using namespace detail;

namespace {

using Values = std::vector<Value>;

/// The most words that one instruction moves.
constexpr int kVectorWords = 4;

void check_lanes(int lanes, SourceLine at) {
  if (lanes < 1 || lanes > kWarpThreads || !std::has_single_bit(static_cast<unsigned>(lanes)))
    fail(at, "cannot fold runs of {} lanes; a run has 1, 2, 4, 8, 16 or 32", lanes);
}

Values apply_fold(const JointFold& fold, const Values& a, const Values& b, SourceLine at) {
  check_fold(fold, at);
  Values result = fold(a, b);
  check_folded(result, a, at);
  return result;
}

/// The values as u32, padded to a size that whole instructions move.
Values to_words(const Values& values) {
  Values words;
  for (const Value& value : values) {
    const int copies = std::max(1, 32 / value.type().bits());
    for (const Value& word : unpack(value.type() == boolean ? value.to(u32) : pack(Values(copies, value)), u32))
      words.push_back(word);
  }
  while (words.size() > 2 && words.size() % kVectorWords != 0) words.push_back(constant(u32, 0));
  return words;
}

Values from_words(const Values& words, const Values& like) {
  Values values;
  auto next = words.begin();
  for (const Value& model : like) {
    const DType type = model.type();
    const int count = type.bits() == 64 ? 2 : 1;
    values.push_back(type == boolean ? *next != 0 : unpack(pack({next, next + count}), type)[0]);
    next += count;
  }
  return values;
}

/// The rank in the cluster of the block whose `cluster_rank(axes)` is `member`, among those that this block is with.
Value rank_of_member(const Value& member, ClusterAxes axes) {
  if (cluster_size(axes) == cluster_size()) return member;
  Operand rank = 0;
  for (int stride = 1, member_stride = 1; const ClusterAxes axis : {ClusterAxes::x, ClusterAxes::y, ClusterAxes::z}) {
    const int extent = cluster_size(axis);
    const Value position = (axes & axis) == axis ? member / member_stride % extent : cluster_rank(axis);
    rank = rank + position * stride;
    stride *= extent;
    if ((axes & axis) == axis) member_stride *= extent;
  }
  return rank.value();
}

}  // namespace

Value fold::sum(const Operand& a, const Operand& b) { return a + b; }
Value fold::min(const Operand& a, const Operand& b) { return heddle::min(a, b); }
Value fold::max(const Operand& a, const Operand& b) { return heddle::max(a, b); }

Value reduce_lanes(const Operand& value, const Fold& fold, int lanes, SourceLine at) {
  return reduce_lanes(Values{value.value()}, as_joint(fold, at), lanes, at)[0];
}

Values reduce_lanes(const Values& values, const JointFold& fold, int lanes, SourceLine at) {
  const CallSite site(at);
  check_lanes(lanes, site.line());
  if (values.empty()) fail(site.line(), "a reduction needs at least one value");
  Values total = values;
  for (int distance = 1; distance < lanes; distance *= 2) {
    Values others;
    for (const Value& value : total) others.push_back(shuffle(value, distance, Shuffle::butterfly));
    total = apply_fold(fold, total, others, site.line());
  }
  return total;
}

Value scan_lanes(const Operand& value, const Fold& fold, int lanes, SourceLine at) {
  const CallSite site(at);
  check_lanes(lanes, site.line());
  const Value position = lane_index() & (lanes - 1);
  const JointFold joint = as_joint(fold, at);
  Operand total = value.value();
  for (int distance = 1; distance < lanes; distance *= 2) {
    const Value below = shuffle(total, distance, Shuffle::up);
    total = select(position >= distance, apply_fold(joint, {below}, {total.value()}, site.line())[0], total);
  }
  return total.value();
}

Value any_lane(const Operand& condition) {
  const CallSite site(condition.at());
  return ballot(condition) != 0;
}

Value all_lanes(const Operand& condition) {
  const CallSite site(condition.at());
  return !any_lane(!condition.as(boolean, "the condition of all_lanes"));
}

Reducer::Reducer(const std::string& name, const ReducerOptions& options, SourceLine at)
    : name_(name), origin_(origin_here(at)), options_(options), calls_({constant(i32, {0, at})}, at) {
  const CallSite site(at);
  if (options.warps < 0 || options.warps > 32 || options.words < 1 || options.words > 64) {
    fail(site.line(), "reducer '{}' is for {} warps and {} words; a role has up to 32 warps, and a call 1 to 64 words",
         name, options.warps, options.words);
  }
  const int all = options.warps == 0 ? role_threads() : options.warps * kWarpThreads;
  const int threads = options.threads == 0 ? all : options.threads;
  if (threads < 1 || all % kWarpThreads != 0 || all % threads != 0 ||
      std::max(threads, kWarpThreads) % std::min(threads, kWarpThreads) != 0) {
    fail(site.line(),
         "reducer '{}' cannot cut {} threads into groups of {}: it needs whole warps, in equal groups of whole warps "
         "or of 1, 2, 4, 8 or 16 lanes",
         name, all, threads);
  }
  options_.threads = threads;
  options_.warps = all / kWarpThreads;
  blocks_ = cluster_size(options.across);
  if (blocks_ > 1 && threads < kWarpThreads)
    fail(site.line(), "reducer '{}' spans a cluster, so its groups must be whole warps, not {} threads", name, threads);
  if (blocks_ == 1 && threads <= kWarpThreads) return;

  const int groups = all / threads;
  partials_ = shared(name, u32, {2, groups, threads / kWarpThreads * blocks_ * round_up(options.words, kVectorWords)});
  if (blocks_ > 1) {
    landed_.emplace(name + ".landed", 2 * groups, 1);
    announce_barriers();
  } else if (groups > 1 && threads != kWarpgroupThreads) {
    written_.emplace(name, threads, groups);
  }
}

Value Reducer::operator()(const Operand& value, const Fold& fold, SourceLine at) const {
  return (*this)(Values{value.value()}, as_joint(fold, at), at)[0];
}

Values Reducer::operator()(const Values& values, const JointFold& fold, SourceLine at) const {
  const CallSite site(at);
  check_origin(origin_, "the reducer", name_, at);
  if (role_threads() != options_.warps * kWarpThreads) {
    fail(site.line(), "reducer '{}' was made for {} warps, but is used by {} threads; set its option `warps`", name_,
         options_.warps, role_threads());
  }
  int needed = 0;
  for (const Value& value : values) needed += value.type().bits() == 64 ? 2 : 1;
  if (needed > options_.words) {
    fail(site.line(), "({}) take {} words, but reducer '{}' has room for {}; raise its option `words`",
         types_of(values), needed, name_, options_.words);
  }
  Values mine = reduce_lanes(values, fold, std::min(options_.threads, kWarpThreads));
  if (!partials_) return mine;
  if (*spent_) {
    fail(site.line(), "reducer '{}' serves the role that uses it at {}, and no other; declare one for each role", name_,
         **spent_);
  }
  at_role_exit(format("heddle::Reducer {}", partials_->buffer),
               [spent = spent_, line = site.line()] { *spent = line; });

  const Values words = to_words(mine);
  const auto width = static_cast<int>(words.size());
  const View partials = exchange(words);
  // With no identity to pad with, only as many lanes take part as share the partial results evenly.
  const int count = options_.threads / kWarpThreads * blocks_;
  const int lanes = std::gcd(count, kWarpThreads);
  const auto partial = [&](int first) {
    return from_words(partials.load_run({((lane_index() & (lanes - 1)) + first) * width}, width), values);
  };
  Values total = partial(0);
  for (int first = lanes; first < count; first += lanes) total = apply_fold(fold, total, partial(first), site.line());
  return reduce_lanes(total, fold, lanes);
}

// A half is written again two calls later. By then the writer has seen every warp's words of the call between, which
// each warp hands over only after it has read this call's.
View Reducer::exchange(const Values& words) const {
  const int warps = options_.threads / kWarpThreads;
  const auto width = static_cast<int>(words.size());
  const Value group = warps == options_.warps ? constant(i32, 0) : warp_in_role() / warps;
  const Value warp = warp_in_role() - group * warps;
  const Value call = calls_.get(0);
  calls_.set(0, {call + 1});
  View partials = (*partials_)(call & 1, group);
  if (blocks_ == 1) {
    partials.store_run({warp * width}, words, {.when = lane_index() == 0});
    sync_group(group);
    return partials;
  }

  const Barrier landed = (*landed_)[group * 2 + (call & 1)];
  if_((warp == 0) & (lane_index() == 0), [&] { landed.arrive_expecting(blocks_ * warps * width * 4); });
  sync_warp();
  if_(lane_index() < blocks_, [&] {
    const Value first = (cluster_rank(options_.across) * warps + warp) * width;
    for (int done = 0; done < width; done += kVectorWords) {
      store_async({words.begin() + done, words.begin() + std::min(width, done + kVectorWords)}, partials,
                  {first + done}, landed, rank_of_member(lane_index(), options_.across));
    }
  });
  landed.wait(call >> 1 & 1);
  return partials;
}

void Reducer::sync_group(const Value& group) const {
  if (written_) return written_->sync(group);
  options_.threads == kWarpgroupThreads ? sync_warpgroup() : sync_role();
}

}  // namespace heddle
