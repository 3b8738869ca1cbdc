#include "src/sim/models/multicast.h"

#include <bit>

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/tensor_maps.h"

namespace heddle::sim {

using detail::format;

namespace {

/// Of a shared address in any block.
uint32_t offset_of(uint64_t address) { return (address & detail::low_bits(kRankShift)) - kSharedStart; }

/// "b[1, 0, 64]".
std::string source_name(const Run& run, const std::vector<int64_t>& source) {
  return tensor_name(run, source[0]) + to_string(Shape(source.begin() + 1, source.end()));
}

void report_difference(const Step& step, const Multicast& theirs, const Multicast& mine, uint32_t destination) {
  const Run& run = step.run();
  const auto party = [&](const Multicast& call) {
    return step.engine.party(call.first, format("loads from {}, to end on {}", source_name(run, call.source),
                                                shared_name(run, call.barrier)));
  };
  step.engine.report(
      {.kind = Finding::Kind::divergence,
       .object = shared_name(run, mine.barrier),
       .message = format("the blocks of a multicast into {}, which ends on {}, name different {}",
                         shared_name(run, destination, step.site.op->buffer), shared_name(run, mine.barrier),
                         theirs.source != mine.source ? "sources, so each gets a mixture" : "barriers"),
       .parties = {party(theirs), party(mine)},
       .fix = "each block fetches a part for all, so all must make the same call: form clusters of blocks that want "
              "the same data, or drop the multicast"});
}

}  // namespace

// {dimensions}: map, destination, barrier, mask, the source's position...
void join_multicast(Step& step) {
  if (!step.engine.checks) return;
  const auto mask = static_cast<uint32_t>(step.operand(3));
  const uint32_t destination = offset_of(step.operand(1));
  const uint32_t me = 1U << step.block().rank;
  Multicast mine{.first = step.thread().event(),
                 .missing = mask,
                 .barrier = offset_of(step.operand(2)),
                 .source = {static_cast<int64_t>(find_tensor_map(step).address)}};
  mine.source.insert(mine.source.end(), step.thread().in + 4, step.thread().in + 4 + step.attribute(0));

  std::deque<Multicast>& open = step.block().cluster->multicasts[{mask, destination}];
  auto call = std::ranges::find_if(open, [&](const Multicast& each) { return (each.missing & me) != 0; });
  if (call == open.end()) call = open.insert(call, mine);
  if (call->source != mine.source || call->barrier != mine.barrier) report_difference(step, *call, mine, destination);
  call->missing &= ~me;
  if (call->missing == 0) open.erase(call);
}

const Multicast* find_unmatched(const Cluster& cluster, const MBarrier* barrier) {
  for (const auto& [where, open] : cluster.multicasts) {
    if (!open.empty() && (!barrier || open.front().barrier == barrier->offset)) return &open.front();
  }
  return nullptr;
}

std::string unmatched_fix(const Engine& engine, const Multicast& multicast) {
  const Run& run = engine.run_of(multicast.first.block);
  return format(
      "the block of rank {} has not made its part of the multicast at {}, which ends on {}: give all the blocks of a "
      "multicast the same number of steps",
      std::countr_zero(multicast.missing), run.program().ops[multicast.first.op].line,
      shared_name(run, multicast.barrier));
}

void check_multicasts_matched(Engine& engine, const Cluster& cluster) {
  const Multicast* multicast = find_unmatched(cluster);
  if (!multicast) return;
  const std::string barrier = shared_name(*cluster.blocks[0].run, multicast->barrier);
  engine.report({.kind = Finding::Kind::divergence,
                 .object = barrier,
                 .message = format("only some of its blocks make a multicast that ends on {}", barrier),
                 .parties = {engine.party(multicast->first, "issues its part")},
                 .fix = unmatched_fix(engine, *multicast)});
}

}  // namespace heddle::sim
