#include "heddle/dsl/devices.h"

#include <algorithm>

#include "heddle/dsl/debug.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/threads.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;
using Op = Plan::Op;

namespace {

/// An offset that leaves all memory, so that an access to a device outside the team faults.
constexpr int64_t kNowhere = int64_t{1} << 56;

Value membership(Op op, int32_t argument, SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  return recorder.parameter(recorder.node({.op = op, .type = i32, .a = argument}, at), at);
}

int32_t first_symmetric(SourceLine at) {
  const Plan& plan = Recorder::current(at).program.plan;
  for (int32_t argument = 0; argument < std::ssize(plan.parameters); ++argument) {
    if (plan.is_symmetric(argument)) return argument;
  }
  refuse(at,
         "a launch learns its devices from the symmetric tensors, so declare one first, with {{.symmetric = true}}");
}

/// The argument behind a view of this device's copy of a symmetric tensor.
int32_t own_copy(const View& view, SourceLine at) {
  const int32_t argument = symmetric_argument(view, at);
  if (argument < 0)
    refuse(at, "{} has no copies on other devices; it must be a tensor declared with {{.symmetric = true}}", view);
  if (view.reach != Reach::own) refuse(at, "{} is on other devices already; start from this device's view", view);
  return argument;
}

/// The bytes from this device's copy to another, which the launch works out.
Value distance(const Plan::Node& node, SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  return recorder.parameter(recorder.node(node, at), at, recorder.program.plan.parameters[node.a].alignment);
}

View moved(View view, const Operand& bytes, Reach reach) {
  view.base = view.base + bytes;
  view.reach = reach;
  return view;
}

/// A signal that clipped would leave its waiter hanging, so the simulator gets to report the stray access.
View checked_counters(const View& counters, SourceLine at) {
  if (counters.space != Space::global || counters.type != i32)
    refuse(at, "signals are counted in global i32, not in {}", counters);
  return counters.unchecked();
}

}  // namespace

void dsl::declare_symmetric(int32_t argument, SourceLine at) {
  const Value id = membership(Op::device_id, argument, at);
  const int32_t first = first_symmetric(at);
  if (first == argument) return;
  const std::vector<Plan::Parameter>& parameters = Recorder::current(at).program.plan.parameters;
  require((id == device_id(at)) & (membership(Op::device_count, argument, at) == device_count(at)),
          format("arguments '{}' and '{}' belong to different teams, or to different members of one",
                 parameters[first].name, parameters[argument].name));
}

int32_t dsl::symmetric_argument(const View& view, SourceLine at) {
  check_origin(view, at);
  const ir::Program& program = Recorder::current(at).program;
  if (view.buffer < 0 || view.buffer >= std::ssize(program.buffers)) return -1;
  const int32_t argument = program.buffers[view.buffer].argument;
  return program.plan.is_symmetric(argument) ? argument : -1;
}

void dsl::check_single_copy(const View& view, SourceLine at) {
  if (view.reach == Reach::all_devices)
    refuse(at, "{} stands for all devices' copies, so it takes only weak stores, tma_store and send_signal", view);
}

Value device_id(SourceLine at) { return membership(Op::device_id, first_symmetric(at), at); }
Value device_count(SourceLine at) { return membership(Op::device_count, first_symmetric(at), at); }

View View::on_device(const Operand& id) const {
  const SourceLine at = id.at();
  const CallSite site(at);
  Recorder& recorder = Recorder::current(at);
  const int32_t argument = own_copy(*this, at);
  if (id.type() != i32) refuse(at, "a device's id is an i32, but this one is {}; convert it", id.type());
  if (const std::optional<int64_t> known = id.constant(); known && (*known < 0 || *known >= Peers::kMaxDevices))
    refuse(at, "there is no device {}: a team has at most {}, numbered from 0", *known, Peers::kMaxDevices);
  if (is_host_value(id)) {
    const Plan::Node node{.op = Op::peer_offset, .a = argument, .b = recorder.host(id, "the device's id")};
    return moved(*this, distance(node, at), Reach::peer);
  }
  const Value exists = (id >= 0) & (id < device_count());
  if (clips) assert_(exists, format("'{}' is wanted on a device outside the team", name));
  Operand bytes = constant(i64, 0);
  for (int peer = 0; peer < Peers::kMaxDevices; ++peer) {
    const Value last = min(peer, device_count() - 1);
    const Plan::Node node{.op = Op::peer_offset, .a = argument, .b = recorder.host(last, "the device's id")};
    bytes = select(id == peer, distance(node, at), bytes);
  }
  bytes = select(exists, bytes, kNowhere);
  return moved(*this, assume_multiple(bytes, recorder.program.plan.parameters[argument].alignment), Reach::peer);
}

View View::on_all_devices(SourceLine at) const {
  const CallSite site(at);
  const int32_t argument = own_copy(*this, at);
  require_feature(Feature::multimem, "multicast between devices");
  return moved(*this, distance({.op = Op::multicast_offset, .a = argument}, at), Reach::all_devices);
}

void send_signal(const View& counters, const Index& index, SignalOptions options, SourceLine at) {
  const CallSite site(at);
  View target = checked_counters(counters, at);
  check_writable(counters, at);
  if (counters.reach != Reach::own && options.scope != Scope::system)
    refuse(at, "a signal to {} on another device needs Scope::system", counters);
  const bool to_all = std::exchange(target.reach, Reach::own) == Reach::all_devices;
  instruction("signal", {options.scope, to_all}, {target.address(index)}, {.buffer = counters.buffer});
  // The sender usually goes on to wait on its own copy of the counter.
  if (to_all) fence_alias_proxy();
}

void fence_alias_proxy(SourceLine at) { instruction("fence.proxy_alias", {}, {}, {}, at); }

void wait_signals(const View& counters, const Index& index, const Operand& count, SignalOptions options,
                  SourceLine at) {
  const CallSite site(at);
  const View source = checked_counters(counters, at);
  const Value wanted = count.as(i32, "the count of signals");
  // The difference stays right when a counter that only grows wraps around.
  while_([&] { return source.load(index, {.order = Order::acquire, .scope = options.scope}) - wanted < 0; }, [] {});
}

void take_signals(const View& counters, const Index& index, const Operand& count, SignalOptions options,
                  SourceLine at) {
  const CallSite site(at);
  wait_signals(counters, index, count, options);
  counters.unchecked().atomic(Combine::add, index, -count.as(i32), {.scope = options.scope});
}

void sync_devices(const View& counters, SourceLine at) {
  const CallSite site(at);
  Recorder& recorder = Recorder::current(at);
  own_copy(checked_counters(counters, at), at);
  if (counters.rank() != 2) refuse(at, "sync_devices needs counters of [blocks, devices], not {}", counters);
  require(device_count() <= min(counters.size(1), role_threads()),
          format("sync_devices needs a column of '{}', and a thread, for each of the {{}} devices", counters.name),
          device_count());
  recorder.at_finish.emplace_back([&recorder, rows = recorder.host(counters.size(0), "the rows of the counters"),
                                   name = counters.name, line = site.line()] {
    const CallSite again(line);
    const Value blocks = total_blocks();
    require(blocks <= recorder.parameter(rows, line),
            format("sync_devices needs a row of '{}' for each of the grid's {{}} blocks", name), blocks);
    require(blocks <= max_clusters() * cluster_size(),
            "sync_devices needs all blocks to run at once, and the grid's {} are more than the device holds", blocks);
  });

  const Value block = block_index(0) + grid_size(0) * (block_index(1) + grid_size(1) * block_index(2));
  const Value peer = thread_in_role();
  sync_role();
  if_(peer < device_count(), [&] {
    send_signal(counters.unchecked().on_device(peer), {block, device_id()});
    take_signals(counters, {block, peer}, 1);
  });
  sync_role();
}

}  // namespace heddle
