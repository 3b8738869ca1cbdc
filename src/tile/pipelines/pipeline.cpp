#include "heddle/tile/pipeline.h"

#include <algorithm>

#include "heddle/dsl/library.h"
#include "heddle/tile/copy.h"
#include "heddle/tile/tcgen05.h"
#include "runtime/support.h"
#include "src/tile/pipelines/ring.h"

namespace heddle {

using namespace detail;

namespace {

void unless(const Operand& done, const Body& body) {
  if (done.is_literal() && done.type() == boolean && done.constant() == 0) return body();
  if_(!done.as(boolean, "the token `ready`"), body);
}

Barrier stage_barrier(const Ring& ring, const std::optional<Barriers>& barriers, const Value& index, bool is_remote,
                      SourceLine at) {
  if (!barriers) fail(at, "TMA stores drain pipeline '{}', so it has no barriers; use acquire", ring.name);
  return (*barriers)[index].with_scope(is_remote ? Scope::cluster : Scope::block);
}

Barrier sent_to(const Barrier& barrier, const std::optional<Operand>& rank) {
  return rank ? barrier.in_block(*rank) : barrier;
}

/// The writers of a ring with no barriers meet at a hardware one.
void sync_writers(const Ring& ring, SourceLine at) {
  const int threads = ring.options.producer.threads;
  if (threads == kWarpThreads) return sync_warp();
  if (threads == role_threads()) return sync_role();
  if (threads == kWarpgroupThreads) return sync_warpgroup();
  fail(at, "the {} writers of pipeline '{}' must be a warp, a warpgroup, or all {} threads of their role", threads,
       ring.name, role_threads());
}

}  // namespace

Producer operator+(const Producer& a, const ProducerOperand& other) {
  const Producer& b = other.producer;
  Producer both = a;
  if (a.kind == Producer::Kind::tma_alone) both.kind = b.kind;
  if (b.kind != Producer::Kind::tma_alone && b.kind != both.kind)
    fail(other.at, "a producer's threads must be of one kind: thread_writers, warp_writers or async_copiers");
  both.threads += b.threads;
  both.buffers.insert(both.buffers.end(), b.buffers.begin(), b.buffers.end());
  both.written.insert(both.written.end(), b.written.begin(), b.written.end());
  return both;
}

Pipeline::Pipeline(const std::string& name, const PipelineOptions& options, SourceLine at) {
  const CallSite site(at);
  ring_ = std::make_shared<Ring>(name, options, site.line());
}

int Pipeline::stages() const { return ring_->stages; }

Slot Pipeline::producer(const ProducerOptions& options, SourceLine at) const {
  const CallSite site(at);
  // A wait for parity 1 passes on a new barrier, so every stage starts empty.
  Slot slot = producer_at(0, 1, options);
  defer([ring = ring_, state = slot.state_.registers(), line = site.line()] {
    const CallSite site(line);
    if (ring->is_drained_by(Consumer::Kind::tma_stores)) return wait_stores_read(0);
    if (ring->is_filled_by(Producer::Kind::async_copies)) {
      commit_copies();
      wait_copies(0);
    }
    if (ring->sources > 1 || ring->options.release_to || ring->is_drained_by(Consumer::Kind::tcgen05))
      Slot(ring, true, state.get(Slot::kIndex), state.get(Slot::kPhase)).drain();
  });
  return slot;
}

Slot Pipeline::producer_at(const Operand& index, const Operand& phase, const ProducerOptions& options,
                           SourceLine at) const {
  const CallSite site(at);
  Slot slot(ring_, true, index, phase);
  if (options.is_tma_warp) {
    slot.issues_ = options.is_tma_warp->as(boolean, "is_tma_warp");
  } else if (ring_->has_tma() && !ring_->is_filled_by(Producer::Kind::tma_alone)) {
    slot.issues_ = warp_in_role() % divide_up(ring_->options.producer.threads, kWarpThreads) < ring_->options.tma_warps;
  }
  return slot;
}

Slot Pipeline::consumer(SourceLine at) const { return consumer_at(0, 0, at); }

Slot Pipeline::consumer_at(const Operand& index, const Operand& phase, SourceLine at) const {
  const CallSite site(at);
  if (ring_->is_drained_by(Consumer::Kind::tma_stores))
    fail(site.line(), "TMA stores drain pipeline '{}', so it has no consumer's slot; use the producer's", ring_->name);
  return {ring_, false, index, phase};
}

Slot::Slot(std::shared_ptr<const Ring> ring, bool produces, const Operand& index, const Operand& phase)
    : Cursor(ring->stages, index, phase), ring_(std::move(ring)), produces_(produces), issues_(true) {
  check_origin(ring_->origin, "the pipeline", ring_->name, index.at());
}

Slot& Slot::operator=(const Slot& other) {
  if (this == &other) return *this;
  if (other.ring_ != ring_ || other.produces_ != produces_)
    fail(CallSite(other.made_).line(), "a slot can be assigned only from one of the same pipeline and side");
  Cursor::operator=(other);
  issues_ = other.issues_;
  return *this;
}

Slot Slot::previous(SourceLine at) const {
  Slot before(*this, at);
  --before;
  return before;
}

Barrier Slot::full(SourceLine at) const {
  const CallSite site(at);
  return stage_barrier(*ring_, ring_->full, index(), ring_->options.commit_to || ring_->needs_relay(), site.line());
}

Barrier Slot::empty(SourceLine at) const {
  const CallSite site(at);
  return stage_barrier(*ring_, ring_->empty, index(), ring_->options.release_to.has_value(), site.line());
}

void Slot::check_side(bool produces, const char* call, SourceLine at) const {
  check_origin(ring_->origin, "a slot of the pipeline", ring_->name, at);
  if (produces != produces_)
    fail(at, "{} is for the {} of pipeline '{}', but this slot is from the other side", call,
         produces ? "producer" : "consumer", ring_->name);
}

Value Slot::is_issuer() const { return issues_ & elect_one(); }

Value Slot::try_acquire(SourceLine at) const {
  const CallSite site(at);
  check_side(true, "try_acquire", site.line());
  return empty().try_wait(phase());
}

void Slot::acquire(const AcquireOptions& options, SourceLine at) const {
  const CallSite site(at);
  check_side(true, "acquire", site.line());
  if (!ring_->has_tma() && options.extra_bytes.constant() != 0)
    fail(site.line(), "pipeline '{}' has no TMA producer to post extra bytes; use full().expect()", ring_->name);
  if (ring_->is_drained_by(Consumer::Kind::tma_stores)) {
    wait_stores_read(stages() - 1);
    return sync_writers(*ring_, site.line());
  }
  unless(options.ready, [&] { empty().wait(phase()); });
  if (ring_->is_filled_by(Producer::Kind::tcgen05)) tcgen05_fence_after();
  if (!ring_->has_tma()) return;
  if_(ring_->is_paired() ? is_issuer() & leads_pair() : is_issuer(),
      [&] { full().arrive_expecting(options.extra_bytes + ring_->options.blocks * ring_->bytes); });
}

TmaOptions Slot::for_load(const View& buffer, TmaOptions options, SourceLine at) const {
  check_side(true, "load", at);
  check_origin(buffer, at);
  const std::vector<Staged>& buffers = ring_->options.producer.buffers;
  const auto staged = std::ranges::find(buffers, buffer.buffer, [](const Staged& each) { return each.buffer.buffer; });
  if (staged == buffers.end()) fail(at, "{} is not a buffer that TMA fills in pipeline '{}'", buffer, ring_->name);
  options.issuer = Issuer::caller;
  options.arrive = false;
  options.multicast = staged->multicast;
  return options;
}

void Slot::load(const View& from, const View& buffer, const TmaOptions& options, SourceLine at) const {
  const CallSite site(at);
  const TmaOptions how = for_load(buffer, options, site.line());
  if_(is_issuer(), [&] {
    ring_->is_paired() ? tma_pair_load(from, buffer[*this], full(), how) : tma_load(from, buffer[*this], full(), how);
  });
}

void Slot::bulk_load(const View& from, const View& buffer, const TmaOptions& options, SourceLine at) const {
  const CallSite site(at);
  const TmaOptions how = for_load(buffer, options, site.line());
  if (ring_->is_paired()) fail(site.line(), "pipeline '{}' spans a pair, which a bulk copy cannot serve", ring_->name);
  if_(is_issuer(), [&] { heddle::bulk_load(from, buffer[*this], full(), how); });
}

void Slot::store(const View& buffer, const View& to, const TmaOptions& options, SourceLine at) const {
  const CallSite site(at);
  if (!ring_->is_drained_by(Consumer::Kind::tma_stores))
    fail(site.line(), "store is for a pipeline whose consumer is tma_stores(), which that of '{}' is not", ring_->name);
  TmaOptions how = options;
  how.issuer = Issuer::caller;
  how.arrive = false;
  fence_async_proxy();
  sync_writers(*ring_, site.line());
  check_shared_work(
      {.threads = ring_->options.producer.threads,
       .views = {buffer[*this], to},
       .when = options.when,
       .message = format("nobody issues a store of '{}': the first warp of the writers does, and did not ask for it",
                         buffer.name),
       .fix = "give all the writers the same views and the same `when`"},
      at);
  if_(elect_one_of(ring_->options.producer.threads), [&] { tma_store(buffer[*this], to, how); });
}

void Slot::commit(ArriveOptions options, SourceLine at) const {
  const CallSite site(at);
  check_side(true, "commit", site.line());
  if (ring_->is_drained_by(Consumer::Kind::tma_stores)) return commit_stores();
  if (ring_->is_filled_by(Producer::Kind::tma_alone)) return;
  if (ring_->is_filled_by(Producer::Kind::async_copies)) return arrive_after_copies(full());
  if (ring_->is_filled_by(Producer::Kind::tcgen05)) return tcgen05_commit(full(), {.blocks = ring_->options.blocks});

  const bool fences = ring_->feeds_mma() && !ring_->fences_after_wait();
  if (fences) fence_async_proxy();
  const Body arrive = [&] { sent_to(full(), ring_->options.commit_to).arrive(); };
  if (ring_->is_filled_by(Producer::Kind::threads)) return arrive();
  // A sync that the caller made came before the fence.
  if (options.sync_warp || fences) sync_warp();
  if_(elect_one(), arrive);
}

void Slot::drain(SourceLine at) const {
  const CallSite site(at);
  check_side(true, "drain", site.line());
  if (ring_->is_drained_by(Consumer::Kind::tma_stores)) {
    wait_stores_read(0);
    return sync_writers(*ring_, site.line());
  }
  Slot next = *this;
  for_(stages(), [&](const Value&) {
    next.empty().wait(next.phase());
    ++next;
  });
}

Value Slot::try_wait(SourceLine at) const {
  const CallSite site(at);
  check_side(false, "try_wait", site.line());
  return full().try_wait(phase());
}

void Slot::wait(const WaitOptions& options, SourceLine at) const {
  const CallSite site(at);
  check_side(false, "wait", site.line());
  unless(options.ready, [&] { full().wait(phase()); });
  if (ring_->feeds_mma() && ring_->fences_after_wait()) fence_async_proxy();
  if (ring_->is_filled_by(Producer::Kind::tcgen05) || ring_->is_drained_by(Consumer::Kind::tcgen05))
    tcgen05_fence_after();
}

void Slot::relay(SourceLine at) const {
  const CallSite site(at);
  check_side(false, "relay", site.line());
  if (!ring_->needs_relay())
    fail(site.line(), "pipeline '{}' needs no relay; only async_copiers that feed a pair do", ring_->name);
  full().wait(phase());
  fence_async_proxy();
  sync_warp();
  if_(elect_one(), [&] { full().in_block(cluster_rank() & ~1).arrive(); });
}

void Slot::release(ArriveOptions options, SourceLine at) const {
  const CallSite site(at);
  check_side(false, "release", site.line());
  if (ring_->is_drained_by(Consumer::Kind::tcgen05)) {
    Tcgen05CommitOptions how{.blocks = ring_->options.blocks};
    if (ring_->sources > 1) how.ranks = ring_->source_ranks * (ring_->is_paired() ? 3 : 1);
    return tcgen05_commit(empty(), how);
  }
  if (ring_->is_filled_by(Producer::Kind::tcgen05)) tcgen05_fence_before();
  const bool fences = ring_->has_tma() && !ring_->is_drained_by(Consumer::Kind::wgmma);
  if (fences) fence_async_proxy();
  const Body arrive = [&] {
    const Barrier local = empty();
    (ring_->sources > 1 ? local.in_block(lane_index()) : sent_to(local, ring_->options.release_to)).arrive();
  };
  if (ring_->is_drained_by(Consumer::Kind::threads)) return arrive();
  // The wait for a wgmma has brought its warps together already.
  if (ring_->is_drained_by(Consumer::Kind::warps) && (options.sync_warp || fences)) sync_warp();
  if_(ring_->releases, arrive);
}

}  // namespace heddle
