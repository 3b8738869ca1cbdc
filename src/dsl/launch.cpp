#include "heddle/dsl/launch.h"

#include <algorithm>

#include "runtime/target_table.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;

namespace {

Value device_property(Plan::Op op, SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  return recorder.parameter(recorder.node({.op = op, .type = i32}, at), at);
}

}  // namespace

const Target& target(SourceLine at) { return Recorder::current(at).program.target; }

void require_feature(Feature feature, const std::string& what, SourceLine at) {
  const ir::Program& program = Recorder::current(at).program;
  if (program.target.has(feature)) return;
  refuse(at, "{} needs {}, but kernel '{}' is being recorded for {}", what, detail::targets_with(feature), program.name,
         program.target.arch);
}

void grid(const Operand& x, const Operand& y, const Operand& z) {
  const CallSite site(x.at());
  Recorder& recorder = Recorder::current(x.at());
  Plan& plan = recorder.program.plan;
  if (plan.grid[0] != Plan::kNone) refuse(x.at(), "the grid is set already, by an earlier call or by a tile scheduler");
  const std::array sizes{&x, &y, &z};
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t limit = axis == 0 ? INT32_MAX : 65535;
    const std::optional<int64_t> known = sizes[axis]->constant();
    if (!sizes[axis]->type().is_integer() || (known && (*known < 0 || *known > limit))) {
      refuse<ResourceError>(x.at(), "the grid has {} blocks along {}; it must be an integer from 0 to {}", *sizes[axis],
                            "xyz"[axis], limit);
    }
    plan.grid[axis] = recorder.host(*sizes[axis], "the grid's size");
  }
}

Value total_blocks(SourceLine at) {
  const CallSite site(at);
  Recorder& recorder = Recorder::current(at);
  Plan::Ref blocks = Plan::kNone;
  for (const Plan::Ref size : recorder.program.plan.grid) {
    if (size == Plan::kNone) refuse(at, "this needs the grid's size; call grid, or make the tile scheduler, before it");
    const Plan::Ref wide = recorder.node({.op = Plan::Op::convert, .a = size}, at);
    blocks = blocks == Plan::kNone ? wide : recorder.node({.op = Plan::Op::mul, .a = blocks, .b = wide}, at);
  }
  return recorder.parameter(blocks, at);
}

void block(int threads, BlockOptions options, SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  ir::Program& program = recorder.program;
  if (!program.roles.empty()) refuse(at, "a kernel with roles takes its block size from them; drop this call");
  if (recorder.block_set) refuse(at, "the block size is set already, at {}", *recorder.block_set);
  if (threads < 1 || threads > Target::kMaxThreads) {
    refuse<ResourceError>(at, "a block of {} threads: it must have from 1 to {}", threads, Target::kMaxThreads);
  }
  const Target& gpu = program.target;
  if (options.per_sm < 1 || options.per_sm > gpu.blocks_per_sm() || options.per_sm * threads > gpu.threads_per_sm()) {
    refuse<ResourceError>(at, "{} blocks of {} threads on an SM: on {} it holds from 1 to {} blocks, and {} threads",
                          options.per_sm, threads, gpu.arch, gpu.blocks_per_sm(), gpu.threads_per_sm());
  }
  recorder.block_set = blame(at);
  program.plan.threads = threads;
  program.blocks_per_sm = options.per_sm;
}

void cluster(int x, int y, int z, SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  Plan& plan = recorder.program.plan;
  const std::array shape{x, y, z};
  if (shape == plan.cluster) return;
  if (std::min({x, y, z}) < 1 || std::max({x, y, z}) > Target::kMaxCluster || x * y * z > Target::kMaxCluster) {
    refuse<ResourceError>(at, "a cluster of {} x {} x {} blocks: it must have from 1 to {}", x, y, z,
                          Target::kMaxCluster);
  }
  require_feature(Feature::clusters, format("a cluster of {} blocks", x * y * z), at);
  if (const int most = target(at).max_cluster_size(); x * y * z > most)
    refuse<ResourceError>(at, "a cluster of {} x {} x {} blocks: on {} it can have {}", x, y, z, target(at).arch, most);
  if (recorder.cluster_read) {
    refuse(at, "the cluster's shape cannot change here, since {} has relied on it; set it first",
           *recorder.cluster_read);
  }
  plan.cluster = shape;
  recorder.cluster_read = blame(at);
}

ClusterShape cluster_shape(SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  if (!recorder.cluster_read) recorder.cluster_read = blame(at);
  const auto [x, y, z] = recorder.program.plan.cluster;
  return {x, y, z};
}

int cluster_size(ClusterAxes axes, SourceLine at) {
  const auto along = [&](ClusterAxes axis, int blocks) { return (axes & axis) == axis ? blocks : 1; };
  const auto [x, y, z] = cluster_shape(at);
  return along(ClusterAxes::x, x) * along(ClusterAxes::y, y) * along(ClusterAxes::z, z);
}

Value sm_count(SourceLine at) { return device_property(Plan::Op::sm_count, at); }
Value max_clusters(SourceLine at) { return device_property(Plan::Op::max_clusters, at); }

void require(const Operand& condition, const std::string& message, const Operand& shown) {
  const CallSite site(condition.at());
  Recorder& recorder = Recorder::current(condition.at());
  const Value holds = condition.as(boolean, "the condition of require");
  if (condition.constant() == 1) return;
  const Plan::Requirement rule{recorder.host(holds, "the condition of require"),
                               recorder.host(shown, "the value shown by require"), message};
  std::vector<Plan::Requirement>& rules = recorder.program.plan.requirements;
  if (std::ranges::none_of(rules, [&](const Plan::Requirement& other) { return other.holds == rule.holds; }))
    rules.push_back(rule);
}

bool is_host_value(const Operand& value) {
  const Recorder& recorder = Recorder::current(value.at());
  recorder.use(value.value(), value.at());
  return recorder.facts(value.value()).host_depth >= 0;
}

Value from_host(const Operand& value) {
  if (value.constant()) return value.value();
  Recorder& recorder = Recorder::current(value.at());
  return recorder.parameter(recorder.host(value, "the argument of from_host"), value.at(), known_multiple(value));
}

}  // namespace heddle
