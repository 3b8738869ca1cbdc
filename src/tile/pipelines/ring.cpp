#include "src/tile/pipelines/ring.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/library.h"
#include "heddle/tile/tcgen05.h"
#include "runtime/support.h"
#include "src/tile/copies/boxes.h"

namespace heddle::detail {

namespace {

int count_stages(const Ring& ring, SourceLine at) {
  std::vector<View> buffers = ring.options.producer.written;
  for (const Staged& staged : ring.options.producer.buffers) buffers.push_back(staged.buffer);
  int64_t stages = ring.options.stages;
  for (const View& buffer : buffers) {
    check_origin(buffer, at);
    if (buffer.space != Space::shared || buffer.rank() < 1)
      fail(at, "the buffers of pipeline '{}' must be shared, with the stage as their first dimension, but got {}",
           ring.name, buffer);
    if (stages == 0) stages = buffer.shape()[0];
    if (buffer.shape()[0] != stages)
      fail(at, "pipeline '{}' has {} stages, which must be the first dimension of {}", ring.name, stages, buffer);
  }
  if (stages < 1)
    fail(at, "pipeline '{}' has {} stages; give its producer a buffer, or set `stages` to 1 or more", ring.name,
         stages);
  return static_cast<int>(stages);
}

int count_sources(const std::vector<Staged>& buffers) {
  const auto [x, y, z] = cluster_shape();
  int count = 1;
  for (int rank = 1; rank < x * y * z; ++rank) {
    const int differs = (rank % x != 0 ? 1 : 0) | (rank / x % y != 0 ? 2 : 0) | (rank / (x * y) != 0 ? 4 : 0);
    const auto reaches = [&](const Staged& staged) { return (differs & ~static_cast<int>(staged.multicast)) == 0; };
    if (std::ranges::any_of(buffers, reaches)) ++count;
  }
  return count;
}

void check_kinds(const Ring& ring, SourceLine at) {
  const PipelineOptions& options = ring.options;
  const bool has_writers = !ring.is_filled_by(Producer::Kind::tma_alone);
  if (has_writers ? options.producer.threads < 1 : !ring.has_tma())
    fail(at, "nothing fills pipeline '{}'; give its producer a buffer for TMA, or at least one thread", ring.name);
  if (ring.has_tma() || ring.is_drained_by(Consumer::Kind::tma_stores))
    require_feature(Feature::tma, format("the TMA side of pipeline '{}'", ring.name));
  const bool only_stores = !ring.has_tma() && !ring.is_filled_by(Producer::Kind::async_copies);
  if (ring.is_drained_by(Consumer::Kind::tma_stores)) {
    if (!only_stores || options.producer.threads % kWarpThreads != 0)
      fail(at, "TMA stores drain pipeline '{}', so its producer must be warp_writers alone", ring.name);
    if (options.commit_to || options.release_to || options.dropped_arrivals.constant() != 0)
      fail(at, "TMA stores drain pipeline '{}', so it has no barriers to send arrivals to or drop them from",
           ring.name);
  } else if (options.consumer.threads < 1) {
    fail(at, "nothing drains pipeline '{}'; give its consumer at least one thread", ring.name);
  }
  if (options.commit_to && !only_stores)
    fail(at, "the copies of pipeline '{}' end in their own block; only writers can commit to another", ring.name);
  if (ring.sources > 1 && (ring.is_drained_by(Consumer::Kind::threads) || options.release_to)) {
    fail(at, "pipeline '{}' multicasts, so whole warps release to every source; use warp_readers, with no release_to",
         ring.name);
  }
  for (const std::optional<Operand>& rank : {options.commit_to, options.release_to}) {
    if (const int64_t known = rank ? rank->constant().value_or(0) : 0; known < 0 || known >= cluster_size())
      fail(at, "pipeline '{}' arrives at block {}, but the cluster has {}", ring.name, known, cluster_size());
  }
}

void check_tcgen05(const Ring& ring, SourceLine at) {
  const PipelineOptions& options = ring.options;
  const bool writes = ring.is_filled_by(Producer::Kind::tcgen05);
  if (!writes && !ring.is_drained_by(Consumer::Kind::tcgen05)) {
    if (options.blocks != 1) fail(at, "pipeline '{}' can span a pair of blocks only with a tcgen05 side", ring.name);
    return;
  }
  require_feature(Feature::tcgen05, format("the tcgen05 side of pipeline '{}'", ring.name));
  if (options.blocks < 1 || options.blocks > 2 || cluster_shape().x % options.blocks != 0) {
    fail(at, "pipeline '{}' spans {} blocks; it must be 1, or 2 in a cluster of an even size along x", ring.name,
         options.blocks);
  }
  if (options.commit_to || options.release_to)
    fail(at, "pipeline '{}' has a tcgen05 side, so `blocks` decides where its commits and releases go", ring.name);
  if (writes && (ring.has_tma() || ring.feeds_mma() || ring.is_drained_by(Consumer::Kind::tma_stores)))
    fail(at, "tcgen05 fills pipeline '{}', so nothing else may, and warps or threads must drain it", ring.name);
}

int64_t count_bytes(const Ring& ring, SourceLine at) {
  int64_t bytes = 0;
  for (const Staged& staged : ring.options.producer.buffers) bytes += copy_bytes(staged.buffer[0]);
  const int warps = ring.options.tma_warps;
  if (warps < 1 || bytes % warps != 0)
    fail(at, "{} TMA warps cannot share the {} bytes of a stage of pipeline '{}' equally", warps, bytes, ring.name);
  return bytes / warps;
}

Operand count_commits(const Ring& ring, SourceLine at) {
  const Producer& producer = ring.options.producer;
  const int posts = ring.has_tma() ? ring.options.tma_warps : 0;
  const bool by_warp = ring.is_filled_by(Producer::Kind::warps) || ring.is_filled_by(Producer::Kind::tcgen05);
  const int blocks = ring.is_paired() && ring.options.commit_to ? 2 : 1;
  const int all = posts + blocks * producer.threads / (by_warp ? kWarpThreads : 1);
  const Value dropped = ring.options.dropped_arrivals.as(i32, "dropped_arrivals");
  const Value is_possible = dropped.to(u32) < all;
  const std::string rule = format("of its {} arrivals; it can drop from 0 to {}", all, all - 1);
  if (Operand(is_possible).constant() == 0) fail(at, "pipeline '{}' drops {} {}", ring.name, Operand(dropped), rule);
  if (is_host_value(dropped)) require(is_possible, "pipeline '" + ring.name + "' drops {} " + rule, dropped);
  // The leader also waits for the relay, and alone gets the posts.
  return ring.needs_relay() ? all - dropped + select(leads_pair(), 1, -posts) : all - dropped;
}

}  // namespace

Ring::Ring(std::string name, PipelineOptions options, SourceLine at)
    : name(std::move(name)),
      origin(origin_here(at)),
      options(std::move(options)),
      sources(count_sources(this->options.producer.buffers)) {
  check_tcgen05(*this, at);
  check_kinds(*this, at);
  const bool gathers_releases = is_paired() && is_filled_by(Producer::Kind::tcgen05);
  if (gathers_releases) this->options.release_to = cluster_rank() & ~1;
  if (is_paired() && (is_filled_by(Producer::Kind::threads) || is_filled_by(Producer::Kind::warps)))
    this->options.commit_to = cluster_rank() & ~1;
  stages = count_stages(*this, at);
  if (is_drained_by(Consumer::Kind::tma_stores)) return;
  bytes = count_bytes(*this, at);
  Operand mask = 0;
  for (const Staged& staged : this->options.producer.buffers) mask = mask | group_mask(staged.multicast);
  const int readers = this->options.consumer.threads / (is_drained_by(Consumer::Kind::threads) ? 1 : kWarpThreads);
  full.emplace(this->name + ".full", stages, count_commits(*this, at), this->options.barriers);
  empty.emplace(this->name + ".empty", stages, readers * (gathers_releases ? 2 : sources), this->options.barriers);
  source_ranks = mask;
  releases = sources == 1 ? lane_index() == 0 : (mask >> lane_index() & 1) != 0;
}

}  // namespace heddle::detail
