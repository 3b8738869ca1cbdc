#include "src/blocks/mainloop/split_sums.h"

namespace heddle::detail {

namespace {

/// The block that has this block's tile, and that part of its K.
Value rank_of_split(const Operand& split) {
  return split * cluster_size(ClusterAxes::xy) + cluster_rank(ClusterAxes::xy);
}

int owners_of(const MainloopPlan& plan) {
  // A gate's columns must stay with those that it multiplies.
  int count = plan.halves() == 2 ? 1 : plan.options.cluster->z;
  while (plan.columns() % (int64_t{8} * count) != 0) --count;
  return count;
}

}  // namespace

int64_t SplitSums::shared_bytes(const MainloopPlan& plan) {
  return (plan.options.cluster->z - 1) * plan.rows() * plan.columns() / owners_of(plan) * f32.bytes();
}

SplitSums::SplitSums(const MainloopPlan& plan)
    : splits_(plan.options.cluster->z),
      owners_(owners_of(plan)),
      width_(static_cast<int>(plan.columns()) / owners_),
      share_elements_(static_cast<int>(plan.rows()) * width_),
      parts_(shared("parts", plan.sum_type(), {splits_ - 1, share_elements_ / 4, 4})),
      room_("parts.room", 1, owners_ * plan.warpgroups() * 4),
      landed_("parts.landed", 1, 1) {}

void SplitSums::make_room() const {
  if_(cluster_rank(ClusterAxes::z) < owners_, [&] {
    if_(thread_in_role() == 0, [&] { landed_[0].arrive_expecting((splits_ - 1) * share_elements_ * f32.bytes()); });
    sync_warp();
    if_(lane_index() < splits_, [&] { room_[0].in_block(rank_of_split(lane_index())).arrive(); });
  });
}

void SplitSums::join(const std::vector<Fragment>& sums, const Value& parity, const Finish& finish) const {
  const Value rank = cluster_rank(ClusterAxes::z);
  room_[0].wait(parity);
  for (int owner = 0; owner < owners_; ++owner) if_(rank != owner, [&] { send(sums, owner); });
  if_(rank < owners_, [&] {
    std::vector<Fragment> totals;
    for (const Fragment& sum : sums) {
      Fragment& total = totals.emplace_back(sum(all, chunk(0, width_)));
      for (int owner = 1; owner < owners_; ++owner)
        total = select(rank == owner, sum(all, chunk(owner, width_)), total);
    }
    landed_[0].wait(parity);
    for_(splits_ - 1, [&](Value sender) {
      for (size_t block = 0; block < totals.size(); ++block) totals[block] = add_part(totals[block], sender, block);
    });
    finish(totals, owners_ == 1 ? all : chunk(rank, width_));
  });
}

void SplitSums::send(const std::vector<Fragment>& sums, int owner) const {
  const Value sender = cluster_rank(ClusterAxes::z) - (cluster_rank(ClusterAxes::z) > owner).to(i32);
  for (size_t block = 0; block < sums.size(); ++block) {
    const std::vector<Value> values = sums[block](all, chunk(owner, width_)).values();
    for (int slot = 0; slot < std::ssize(values); slot += 4) {
      store_async({values.begin() + slot, values.begin() + slot + 4}, parts_, place(sender, block, slot), landed_[0],
                  rank_of_split(owner));
    }
  }
}

Fragment SplitSums::add_part(const Fragment& sum, const Value& sender, size_t block) const {
  std::vector<Value> values;
  for (int slot = 0; slot < sum.layout().slots(); slot += 4) {
    for (const Value& value : parts_.load_run(place(sender, block, slot), 4)) values.push_back(value);
  }
  return sum + Fragment(sum.layout(), values);
}

Index SplitSums::place(const Value& sender, size_t block, int slot) const {
  const int slots = width_ / 2;
  return {sender, (static_cast<int>(block) * slots + slot) / 4 * role_threads() + thread_in_role(), 0};
}

}  // namespace heddle::detail
