#include "heddle/tile/pipeline.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "runtime/support.h"
#include "src/tile/boxes.h"

namespace heddle {

using namespace detail;

struct detail::Ring {
  std::string name;
  PipelineOptions options;
  int stages;
  int64_t stage_bytes;
  /// The blocks whose loads reach this one's stages, itself included. Each consumer warp releases to them all.
  int sources;
  Barriers full, empty;
  /// Whether this lane is the one that releases to the block of its own number.
  Operand releases = false;
};

namespace {

int count_stages(const std::string& name, const PipelineOptions& options, SourceLine at) {
  const std::vector<Staged>& buffers = options.producer.buffers;
  if (buffers.empty() || options.consumer.warps < 1)
    fail(at, "pipeline '{}' needs a buffer to fill and a warp to read it", name);
  for (const Staged& staged : buffers) {
    if (staged.buffer.space != Space::shared || staged.buffer.rank() < 2 ||
        staged.buffer.shape()[0] != buffers[0].buffer.shape()[0]) {
      fail(at,
           "the buffers of pipeline '{}' must be shared, with the same number of stages as their first dimension, but "
           "got {} and {}",
           name, buffers[0].buffer, staged.buffer);
    }
  }
  return static_cast<int>(buffers[0].buffer.shape()[0]);
}

int count_sources(const std::vector<Staged>& buffers) {
  const auto [x, y, z] = cluster_shape();
  int count = 0;
  for (int rank = 0; rank < x * y * z; ++rank) {
    const int differs = (rank % x != 0 ? 1 : 0) | (rank / x % y != 0 ? 2 : 0) | (rank / (x * y) != 0 ? 4 : 0);
    count += std::ranges::any_of(
                 buffers, [&](const Staged& staged) { return (differs & ~static_cast<int>(staged.multicast)) == 0; })
                 ? 1
                 : 0;
  }
  return count;
}

}  // namespace

Pipeline::Pipeline(const std::string& name, const PipelineOptions& options, SourceLine at) {
  const CallSite site(at);
  const int stages = count_stages(name, options, site.line());
  const int sources = count_sources(options.producer.buffers);
  int64_t bytes = 0;
  Operand mask = 0;
  for (const Staged& staged : options.producer.buffers) {
    bytes += copy_bytes(staged.buffer[0]);
    mask = mask | group_mask(staged.multicast);
  }
  ring_ = std::make_shared<Ring>(Ring{name, options, stages, bytes, sources, Barriers(name + ".full", stages, 1),
                                      Barriers(name + ".empty", stages, options.consumer.warps * sources),
                                      sources == 1 ? lane_index() == 0 : (mask >> lane_index() & 1) != 0});
}

int Pipeline::stages() const { return ring_->stages; }

Slot Pipeline::producer(SourceLine at) const {
  const CallSite site(at);
  // A wait for parity 1 passes on a new barrier, so every stage starts empty.
  Slot slot(ring_, true, 0, 1, site.line());
  if (ring_->sources == 1) return slot;
  defer([ring = ring_, state = slot.state_, line = site.line()] {
    const CallSite site(line);
    Slot last(ring, true, state.get(0), state.get(1), line);
    for_(ring->stages, [&](const Value&) {
      last.empty().wait(last.phase());
      ++last;
    });
  });
  return slot;
}

Slot Pipeline::consumer(SourceLine at) const { return {ring_, false, 0, 0, CallSite(at).line()}; }

Slot::Slot(std::shared_ptr<const Ring> ring, bool produces, const Operand& index, const Operand& phase, SourceLine at)
    : ring_(std::move(ring)), produces_(produces), made_(at), state_({index.as(i32), phase.as(i32)}, at) {}

Slot& Slot::operator=(const Slot& other) {
  if (this == &other) return *this;
  const CallSite site(other.made_);
  if (other.ring_ != ring_ || other.produces_ != produces_)
    fail(site.line(), "a slot can be assigned only from one of the same pipeline and side");
  state_.set(0, {other.index(), other.phase()});
  return *this;
}

Slot& Slot::operator++() {
  const CallSite site(made_);
  const Value wraps = index() == ring_->stages - 1;
  state_.set(0, {select(wraps, 0, index() + 1), phase() ^ wraps.to(i32)});
  return *this;
}

Slot& Slot::operator+=(const Operand& steps) {
  const CallSite site(steps.at());
  if (steps.constant().value_or(0) < 0) fail(site.line(), "a slot cannot move on by {} steps", steps);
  const Value reached = (index() + steps.as(i32, "the number of steps")).to(u32);
  state_.set(0, {(reached % ring_->stages).to(i32), phase() ^ (reached / ring_->stages & 1).to(i32)});
  return *this;
}

Slot Slot::previous(SourceLine at) const {
  const CallSite site(at);
  const Value wraps = index() == 0;
  return {ring_, produces_, select(wraps, ring_->stages - 1, index() - 1), phase() ^ wraps.to(i32), site.line()};
}

Barrier Slot::full(SourceLine at) const { return ring_->full[{index(at), at}]; }
Barrier Slot::empty(SourceLine at) const { return ring_->empty[{index(at), at}]; }

void Slot::check_side(bool produces, const char* call, SourceLine at) const {
  if (produces != produces_)
    fail(at, "{} is for the {} of pipeline '{}', but this slot is from the other side", call,
         produces ? "producer" : "consumer", ring_->name);
}

void Slot::acquire(SourceLine at) const {
  const CallSite site(at);
  check_side(true, "acquire", site.line());
  empty().wait(phase());
  if_(elect_one(), [&] { full().arrive_expecting(ring_->stage_bytes); });
}

void Slot::load(const View& from, const View& buffer, TmaOptions options, SourceLine at) const {
  const CallSite site(at);
  check_side(true, "load", site.line());
  const std::vector<Staged>& buffers = ring_->options.producer.buffers;
  const auto staged = std::ranges::find(buffers, buffer.buffer, [](const Staged& each) { return each.buffer.buffer; });
  if (staged == buffers.end()) fail(site.line(), "{} is not a buffer of pipeline '{}'", buffer, ring_->name);
  options.issuer = Issuer::caller;
  options.arrive = false;
  options.multicast = staged->multicast;
  if_(elect_one(), [&] { tma_load(from, buffer[*this], full(), options); });
}

void Slot::wait(SourceLine at) const {
  const CallSite site(at);
  check_side(false, "wait", site.line());
  full().wait(phase());
}

void Slot::release(SourceLine at) const {
  const CallSite site(at);
  check_side(false, "release", site.line());
  if (!ring_->options.consumer.only_wgmma) {
    fence_async_proxy();
    sync_warp();
  }
  if_(ring_->releases, [&] { (ring_->sources == 1 ? empty() : empty().in_block(lane_index())).arrive(); });
}

}  // namespace heddle
