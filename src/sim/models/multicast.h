#pragma once

// The blocks of a multicast load each fetch a part for all, so they must all make the same calls.

#include "src/sim/engine.h"

namespace heddle::sim {

/// The model of "tma.multicast_source": matches a block's call with those of its partners.
void join_multicast(Step& step);
/// A multicast that one of its blocks has not made, if the cluster has one; of those, one that ends on `barrier`.
const Multicast* find_unmatched(const Cluster& cluster, const MBarrier* barrier = nullptr);
/// What to do about it.
std::string unmatched_fix(const Engine& engine, const Multicast& multicast);
/// For a cluster that has ended.
void check_multicasts_matched(Engine& engine, const Cluster& cluster);

}  // namespace heddle::sim
