// A map in memory is 128 bytes of the simulator's own form, so that kernels can copy it as they can the hardware's.

#include "src/sim/models/tensor_maps.h"

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

using detail::format;
using detail::TensorMapFields;

namespace {

constexpr size_t kMapBytes = 128, kWordBytes = 4;

struct StoredMap {
  static constexpr std::array<char, 16> kMark{"heddle's tensor"};
  std::array<char, 16> mark = kMark;
  TensorMapFields fields;
};
static_assert(sizeof(StoredMap) == kMapBytes);

/// Null unless the first operand is one of the launch's own descriptors.
const TensorMapFields* launch_map(const Step& step) {
  const std::span<const TensorMapFields> maps = step.run().tensor_maps;
  const uint64_t index = (step.operand(0) - reinterpret_cast<uint64_t>(maps.data())) / sizeof maps[0];
  return index < maps.size() ? &maps[index] : nullptr;
}

Place locate_map(const Step& step, Space space, size_t operand, int buffer = -1) {
  return locate(step.engine, step.thread(), {space, step.operand(operand), kMapBytes, kMapBytes, buffer});
}

/// The map that a copy names, where that is not one of the launch's.
Place locate_named_map(const Step& step) {
  const uint64_t address = step.operand(0);
  const auto holds = [&](const Range& range) { return range.tensor.data && range.holds(address, kMapBytes); };
  if (std::ranges::any_of(step.run().ranges, holds) || find_allocation(step.engine.allocations, address, kMapBytes))
    return locate_map(step, Space::global, 0);
  step.engine.abort({.kind = Finding::Kind::out_of_bounds,
                     .message = "a copy's descriptor is not one of the kernel's, nor in global memory",
                     .parties = {step.engine.party(step.thread().event(), "issues the copy")},
                     .fix = "take it from tensor_map, or from a TensorMapSlot of global memory"});
}

StoredMap read_map(const Step& step, Place place) {
  StoredMap stored;
  std::memcpy(&stored, place.data, kMapBytes);
  const TensorMapFields& map = stored.fields;
  if (stored.mark == StoredMap::kMark && map.rank >= 1 && map.rank <= map.box.size() && map.type.code < DType::kCount)
    return stored;
  const std::string object = name_of(step.run(), place);
  step.engine.abort({.kind = Finding::Kind::uninitialized,
                     .object = object,
                     .message = format("{} holds no tensor map", object),
                     .parties = {step.engine.party(step.thread().event(), "takes it for one")},
                     .fix = "fill it with copy_from or publish, and sync with the threads that did"});
}

Clock knowledge_of(const Thread& thread) {
  Released all;
  thread.publish(all);
  return all.clock;
}

/// A write to the map that whoever has the clock `known` does not know to be released.
std::optional<ThreadEvent> unreleased_write(const Step& step, Place map, const Clock& known) {
  const Run& run = step.run();
  std::optional<ThreadEvent> found;
  for (size_t offset = 0; offset < kMapBytes; offset += kCellBytes) {
    const Cell& cell = step.engine.global_cell(reinterpret_cast<uint64_t>(map.data) + offset);
    cell.for_each_conflict({.mask = 0xffff}, true, [&](const MemoryAccess& write) {
      const Run& writer = step.engine.run_of(write.event.block);
      const bool has_ended =
          &writer != &run && run.follows(writer) && (!run.overlaps(writer) || known.reached(run.previous_end()));
      if (!has_ended && !known.reached(write.event.stamp.on(Track::fenced_map))) found = write.event;
    });
  }
  return found;
}

/// Some acquire by this block must come after the release of the map's last writes, and before the copy.
void check_fenced(const Step& step, Place map) {
  Engine& engine = step.engine;
  const Thread& thread = step.thread();
  std::optional<ThreadEvent> write;
  for (const auto& [index, acquire] : step.block().map_acquires[step.operand(0)]) {
    if (!thread.knows(acquire.event.stamp)) continue;
    write = unreleased_write(step, map, acquire.known);
    if (!write) return;
  }
  const std::optional<ThreadEvent> unreleased = unreleased_write(step, map, knowledge_of(thread));
  if (unreleased) write = unreleased;
  Finding finding{.kind = Finding::Kind::unfenced_read, .object = name_of(step.run(), map)};
  if (unreleased) {
    finding.message = format("the tensor map at {} is used after a write that was not released", finding.object);
    finding.fix =
        "call release_tensor_maps() after the write, and then acquire() on the slot in each block that uses it";
  } else {
    finding.message = format("the tensor map at {} is used by a block that has not acquired it{}", finding.object,
                             write ? " since it was changed and released" : "");
    finding.fix = "call acquire() on the slot after its release, in the issuer or in a thread that it then syncs with";
  }
  if (write) finding.parties.push_back(engine.party(*write, "writes it"));
  finding.parties.push_back(engine.party(thread.event(), "issues a copy through it"));
  engine.report(std::move(finding));
}

// map, number of the word
void read_word(Step& step) {
  Thread& thread = step.thread();
  const size_t offset = step.operand(1) % (kMapBytes / kWordBytes) * kWordBytes;
  thread.out[0] = 0;
  const TensorMapFields* own = launch_map(step);
  if (!own) {
    const Place word = locate_map(step, Space::global, 0) + offset;
    touch(step.engine, step.threads, {.event = thread.event()}, word, kWordBytes);
    std::memcpy(thread.out, word.data, kWordBytes);
    return;
  }
  StoredMap stored;
  std::memcpy(&stored.fields, own, sizeof *own);
  if (own->empty) {
    // What the runtime encodes for an empty tensor, less its address.
    const uint64_t element = own->type.bytes();
    stored.fields.address = 0;
    stored.fields.extents = {16 / element, 1, 1, 1, 1};
    stored.fields.stride_bytes = {element};
  }
  std::memcpy(thread.out, reinterpret_cast<const uint8_t*>(&stored) + offset, kWordBytes);
}

// {Space}: map, value. It reads and writes the whole map.
template <class Change>
void replace(Step& step, Change change) {
  const Place place = locate_map(step, step.attribute<Space>(0), 0, step.site.op->buffer);
  touch(step.engine, step.threads, {.event = step.thread().event(), .writes = true}, place, kMapBytes);
  StoredMap stored = read_map(step, place);
  change(stored.fields);
  stored.fields.empty = false;
  write(step.engine, place.data, &stored, kMapBytes);
}

void set_address(Step& step) {
  replace(step, [&](TensorMapFields& map) { map.address = step.operand(1); });
}

// {Space, dimension}
void set_extent(Step& step) {
  replace(step, [&](TensorMapFields& map) { map.extents[step.attribute(1)] = step.operand(1); });
}

void set_stride(Step& step) {
  replace(step, [&](TensorMapFields& map) { map.stride_bytes[step.attribute(1)] = step.operand(1); });
}

void release(Thread& thread) {
  thread.clock.join_track(Clock(thread.clock), Track::thread, Track::fenced_map);
  thread.count(Track::fenced_map) = thread.count(Track::thread)++;
}

// global map, shared map. Each lane moves a word, and the release covers them all.
void publish(Step& step) {
  Engine& engine = step.engine;
  if (step.threads.size() < 32) engine.abort(explain_divergence(engine, step.threads, step.site));
  const Place to = locate_map(step, Space::global, 0, step.site.op->buffer);
  const Place from = locate_map(step, Space::shared, 1);
  Released copied;
  for (Thread& thread : step.threads) {
    const size_t offset = thread.lane() * kWordBytes;
    touch(engine, {&thread, 1}, {.event = thread.event()}, from + offset, kWordBytes);
    touch(engine, {&thread, 1}, {.event = thread.event(), .writes = true}, to + offset, kWordBytes);
    thread.release(copied);
  }
  write(engine, to.data, from.data, kMapBytes);
  copied.clock.join_track(Clock(copied.clock), Track::thread, Track::fenced_map);
  for (Thread& thread : step.threads) thread.acquire(copied.clock);
}

// map
void acquire(Step& step) {
  Thread& thread = step.thread();
  locate_map(step, Space::global, 0, step.site.op->buffer);
  if (step.engine.checks)
    step.block().map_acquires[step.operand(0)][thread.index] = {thread.event(), knowledge_of(thread)};
}

Models tensor_map_models() {
  return {
      {"tensormap.read_word", read_word},   {"tensormap.set_address", set_address},
      {"tensormap.set_extent", set_extent}, {"tensormap.set_stride", set_stride},
      {"tensormap.publish", publish},       {"tensormap.release", [](Step& step) { release(step.thread()); }},
      {"tensormap.acquire", acquire},
  };
}

const ModelSet kModels(tensor_map_models);

}  // namespace

bool is_made_on_device(const Step& step) { return launch_map(step) == nullptr; }

TensorMapFields find_tensor_map(const Step& step) {
  const TensorMapFields* own = launch_map(step);
  return own ? *own : read_map(step, locate_named_map(step)).fields;
}

TensorMapFields fetch_tensor_map(const Step& step) {
  if (launch_map(step) || !step.engine.checks) return find_tensor_map(step);
  Thread& thread = step.thread();
  const Place place = locate_named_map(step);
  thread.count(Track::bulk_issued) = thread.bulk.groups + 1;
  const Stamp group = thread.now(Track::bulk_issued).on(Track::bulk_read);
  touch(step.engine, step.threads, {.event = thread.event(group)}, place, kMapBytes);
  const TensorMapFields map = read_map(step, place).fields;
  check_fenced(step, place);
  return map;
}

}  // namespace heddle::sim
