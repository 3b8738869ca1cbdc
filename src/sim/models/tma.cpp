// A copy is checked when it is issued, and moves its data as late as it may.

#include <llvm/Support/MathExtras.h>

#include <cstring>

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/mbarrier.h"
#include "src/sim/models/models.h"
#include "src/sim/models/multicast.h"
#include "src/sim/models/tensor_maps.h"

namespace heddle::sim {

using detail::format;
using detail::TensorMapFields;

namespace {

/// One box of a tensor, and its tile in shared memory.
struct Box {
  TensorMapFields map;
  std::array<int64_t, 5> origin{};
  uint32_t bytes = 0;
  /// Of a gather or a scatter, in place of the origin's row.
  std::optional<std::array<int32_t, 4>> rows;
  /// Of the tensor: the descriptor's, or for a multicast store, that of one device's copy.
  uint64_t start = 0;

  /// Calls `visit(shared offset, global address, bytes that are inside the tensor)` for each 16 bytes of the tile
  /// that starts at `offset`.
  template <class Visit>
  void for_each_piece(uint32_t offset, Visit visit) const {
    const int64_t size = map.type.bytes();
    const int64_t row_bytes = map.box[0] * size;
    const auto limit = static_cast<int64_t>(map.extents[0]) * size;
    for (int64_t row = 0; row * row_bytes < bytes; ++row) {
      uint64_t address = start;
      bool exists = !map.empty;
      for (int64_t dim = 1, rest = row; dim < map.rank; rest /= map.box[dim++]) {
        const auto position = static_cast<uint64_t>(rows ? (*rows)[row] : origin[dim] + rest % map.box[dim]);
        exists &= position < map.extents[dim];
        address += position * map.stride_bytes[dim];
      }
      for (int64_t from = origin[0] * size, to = from + row_bytes; from < to; from += 16, offset += 16) {
        const int64_t inside = exists && from >= 0 ? std::clamp<int64_t>(limit - from, 0, 16) : 0;
        visit(swizzled(offset, map.swizzle), reinterpret_cast<uint8_t*>(address + from), static_cast<size_t>(inside));
      }
    }
  }
};

[[noreturn]] void fault(const Step& step, Finding::Kind kind, const std::string& object, const std::string& message,
                        const char* fix) {
  step.engine.abort({.kind = kind,
                     .object = object,
                     .message = message,
                     .parties = {step.engine.party(step.thread().event(), "issues the copy")},
                     .fix = fix});
}

/// How a copy names its rows: by the corner of a box, or four of them one by one.
enum class Mode : uint8_t { tile, four_rows };

/// The box that a copy's operands name. Also says whether its tensor needs a history.
std::pair<Box, bool> read_box(const Step& step, size_t first_coordinate, bool stores, Mode mode = Mode::tile) {
  const Run& run = step.run();
  const TensorMapFields map = fetch_tensor_map(step);
  if (map.rank != (mode == Mode::tile ? step.attribute(0) : 2))
    fault(step, Finding::Kind::out_of_bounds, "", "a copy's descriptor has another rank",
          "give it a coordinate for each dimension");
  const auto name = [&] { return tensor_name(run, map.address); };
  Box box{.map = map, .bytes = static_cast<uint32_t>(map.type.bytes()), .start = map.address};
  uint64_t span = map.type.bytes();
  for (size_t dim = 0; dim < map.rank; ++dim) {
    box.origin[dim] = static_cast<int32_t>(step.operand(first_coordinate + dim));
    box.bytes *= map.box[dim];
    span = llvm::SaturatingMultiplyAdd<uint64_t>(map.extents[dim] - 1, map.stride_bytes[dim], span);
  }
  if (mode == Mode::four_rows) {
    if (map.box[1] != 1) {
      fault(step, Finding::Kind::out_of_bounds, name(),
            format("a gather or a scatter has a box of {} rows", map.box[1]), "give its descriptor a box of one row");
    }
    std::array<int32_t, 4>& rows = box.rows.emplace();
    for (size_t row = 0; row < 4; ++row) rows[row] = static_cast<int32_t>(step.operand(first_coordinate + 1 + row));
    box.origin[1] = std::ranges::min(rows);
    box.bytes *= 4;
  }
  const auto element = [&] { return name() + to_string(Shape(box.origin.rend() - map.rank, box.origin.rend())); };
  if (box.origin[0] * map.type.bytes() % 16 != 0) {
    fault(step, Finding::Kind::misaligned, element(),
          format("a TMA copy starts at {}, and the hardware faults unless the last coordinate falls on 16 bytes",
                 element()),
          "start the box at a multiple of 16 bytes");
  }
  if (stores && std::ranges::min(box.origin) < 0) {
    fault(step, Finding::Kind::out_of_bounds, element(),
          format("a TMA store starts at {}, and the hardware faults on a negative coordinate", element()),
          "start the box inside the tensor");
  }
  if (const uint64_t row = map.extents[0] * map.type.bytes();
      stores && !map.empty && row % 16 != 0 && is_made_on_device(step)) {
    fault(step, Finding::Kind::out_of_bounds, name(),
          format("the rows of {} have {} bytes, but a TMA store writes whole units of 16", name(), row),
          "use a multiple of 16 bytes, or store from registers");
  }
  const uint64_t address = stores ? stored_addresses(run, map.address)[0] : map.address;
  return {box, !map.empty && locate(step.engine, step.thread(), {Space::global, address, span}).tracked};
}

Place shared_at(Block& block, uint32_t offset) { return {block.shared.data() + offset, &block}; }

void load_into(const Step& step, const Box& box, bool tracked, uint32_t destination, uint32_t barrier_address) {
  Engine& engine = step.engine;
  const Place tile = locate(engine, step.thread(), {Space::cluster, destination, box.bytes, 128, step.site.op->buffer});
  MBarrier& barrier = find_barrier(engine, step.thread(), Space::cluster, barrier_address);
  Block& block = *tile.block;
  if (barrier.block != &block &&
      (step.site.entry->family != "tma.pair_load" || barrier.block->rank != (block.rank ^ 1))) {
    fault(step, Finding::Kind::barrier_misuse, name_of(barrier),
          format("a copy into the block of rank {} ends on {} of rank {}", block.rank, name_of(barrier),
                 barrier.block->rank),
          "use a barrier of the block that is written, or with tma_pair_load, of its pair");
  }
  const ThreadEvent event =
      start_copy(engine, step.thread(), barrier, box.bytes, [&engine, box, &block, start = tile.offset()] {
        box.for_each_piece(start, [&](uint32_t offset, const uint8_t* source, size_t inside) {
          if (inside == 16) return write(engine, &block.shared[offset], source, 16);
          std::array<uint8_t, 16> padded{};
          std::copy_n(source, inside, padded.begin());
          write(engine, &block.shared[offset], padded.data(), 16);
        });
      });
  if (!engine.checks) return;
  std::vector<uint32_t> offsets;
  offsets.reserve(box.bytes / 16);
  box.for_each_piece(tile.offset(), [&](uint32_t offset, uint8_t* source, size_t inside) {
    offsets.push_back(offset);
    if (tracked && inside != 0) touch(engine, step.threads, {.event = event, .async_proxy = true}, {source}, inside);
  });
  touch_pieces(engine, step.threads, {.event = event, .writes = true, .async_proxy = true}, block, offsets);
}

// {rank, multicast}: map, destination, barrier, coordinates..., mask
// A multicast reaches the same addresses in each block. A pair's ends on the same side of each pair as its own barrier.
void tensor_load(Step& step, bool is_paired) {
  const auto [box, tracked] = read_box(step, 3, false);
  if (step.attribute(1) == 0) return load_into(step, box, tracked, step.operand(1), step.operand(2));
  const uint64_t mask = step.operand(3 + step.attribute(0));
  const auto in_block = [&](uint64_t rank, size_t operand) {
    return static_cast<uint32_t>(rank << kRankShift | (step.operand(operand) & detail::low_bits(kRankShift)));
  };
  for (uint64_t rank = 0; rank < Target::kMaxCluster; ++rank) {
    const uint64_t signalled = is_paired ? rank / 2 * 2 + (step.operand(2) >> kRankShift & 1) : rank;
    if ((mask >> rank & 1) != 0) load_into(step, box, tracked, in_block(rank, 1), in_block(signalled, 2));
  }
}

void gather(Step& step) {
  const auto [box, tracked] = read_box(step, 3, false, Mode::four_rows);
  load_into(step, box, tracked, step.operand(1), step.operand(2));
}

/// The group that a store joins. Its block must outlive the group's reading.
Stamp open_group(Step& step) {
  Thread& thread = step.thread();
  const Stamp group{thread.block->id, thread.bulk.groups + 1, thread.index, Track::bulk_read};
  thread.count(Track::bulk_issued) = group.epoch;
  visit(step.engine, step.block(), thread.event(group));
  return group;
}

void touch_stored(Step& step, const Stamp& group, Combine combine, Place from, Place to, size_t bytes) {
  const Thread& thread = step.thread();
  touch(step.engine, step.threads, {.event = thread.event(group), .async_proxy = true}, from, bytes);
  touch(step.engine, step.threads,
        {.event = thread.event(group.on(Track::bulk_write)),
         .writes = true,
         .async_proxy = true,
         .atomic = combine != Combine::none,
         .scope = Scope::system},
        to, bytes);
}

void store_box(Step& step, const Box& box, Combine combine) {
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  const Place tile = locate(engine, thread, {Space::shared, step.operand(1), box.bytes, 128, step.site.op->buffer});
  const Stamp group = open_group(step);
  // The hardware clips stores in whole pieces.
  box.for_each_piece(tile.offset(), [&](uint32_t offset, uint8_t* destination, size_t inside) {
    const Place to{.data = destination, .multicast = box.start != box.map.address};
    if (inside != 0) touch_stored(step, group, combine, shared_at(step.block(), offset), to, 16);
  });
  const auto read = [&engine, box, combine, tile]() -> std::function<void()> {
    std::vector<std::pair<uint8_t*, std::array<uint8_t, 16>>> pieces;
    box.for_each_piece(tile.offset(), [&](uint32_t offset, uint8_t* destination, size_t inside) {
      if (inside != 0)
        std::memcpy(pieces.emplace_back(destination, std::array<uint8_t, 16>{}).second.data(),
                    &tile.block->shared[offset], 16);
    });
    return [&engine, pieces = std::move(pieces), combine, type = box.map.type] {
      for (const auto& [destination, bytes] : pieces) combine_into(engine, destination, bytes, combine, type);
    };
  };
  thread.bulk.pending.push_back({.event = thread.event(group), .read = read});
}

// {rank, Combine}: map, source, coordinates...
void tensor_store(Step& step, Mode mode) {
  Box box = read_box(step, 2, true, mode).first;
  for (const uint64_t start : stored_addresses(step.run(), box.map.address)) {
    box.start = start;
    store_box(step, box, mode == Mode::tile ? step.attribute<Combine>(1) : Combine::none);
  }
}

// {rank}: map, coordinates...
void tensor_prefetch(Step& step) { read_box(step, 1, false); }

size_t linear_bytes(const Step& step) {
  const size_t bytes = static_cast<uint32_t>(step.operand(2));
  if (bytes % 16 != 0)
    fault(step, Finding::Kind::misaligned, "", format("a bulk copy of {} bytes: it must be a multiple of 16", bytes),
          "round the size");
  return bytes;
}

// {Combine, DType}: destination, source, bytes
void bulk_store(Step& step) {
  Engine& engine = step.engine;
  Thread& thread = step.thread();
  const size_t bytes = linear_bytes(step);
  const auto combine = step.attribute<Combine>(0);
  const DType type{step.attribute<DType::Code>(1)};
  const Place to = locate(engine, thread, {Space::global, step.operand(0), bytes, 16});
  const Place from = locate(engine, thread, {Space::shared, step.operand(1), bytes, 16, step.site.op->buffer});
  const Stamp group = open_group(step);
  touch_stored(step, group, combine, from, to, bytes);
  const auto read = [&engine, from, to, bytes, combine, type]() -> std::function<void()> {
    return [&engine, values = std::vector<uint8_t>(from.data, from.data + bytes), to, combine, type] {
      combine_into(engine, to.data, values, combine, type);
    };
  };
  thread.bulk.pending.push_back({.event = thread.event(group), .read = read});
}

// destination, source, bytes, barrier
void bulk_load(Step& step) {
  Thread& thread = step.thread();
  const size_t bytes = linear_bytes(step);
  const Place to = locate(step.engine, thread, {Space::cluster, step.operand(0), bytes, 16, step.site.op->buffer});
  const Place from = locate(step.engine, thread, {Space::global, step.operand(1), bytes, 16});
  MBarrier& barrier = find_barrier(step.engine, thread, Space::cluster, step.operand(3));
  const ThreadEvent event =
      start_copy(step.engine, thread, barrier, static_cast<int64_t>(bytes),
                 [&engine = step.engine, to, from, bytes] { write(engine, to.data, from.data, bytes); });
  touch(step.engine, step.threads, {.event = event, .writes = true, .async_proxy = true}, to, bytes);
  touch(step.engine, step.threads, {.event = event, .async_proxy = true}, from, bytes);
}

// {groups left pending, only until read}
void bulk_wait(Step& step) {
  Thread& thread = step.thread();
  const auto over = static_cast<uint32_t>(std::max<int64_t>(0, int64_t{thread.bulk.groups} - step.attribute(0)));
  std::vector<BulkStores::Store>& stores = thread.bulk.pending;
  const auto is_over = [&](const BulkStores::Store& store) { return store.event.stamp.epoch <= over; };
  for (uint32_t& next = thread.bulk.read; next < stores.size() && is_over(stores[next]); ++next)
    stores[next].write = stores[next].read();
  thread.count(Track::bulk_read) = std::max(thread.count(Track::bulk_read), over);
  if (step.attribute(1) != 0) return;
  const auto rest = std::ranges::find_if_not(stores, is_over);
  std::for_each(stores.begin(), rest, [](const BulkStores::Store& store) { store.write(); });
  thread.bulk.read -= rest - stores.begin();
  stores.erase(stores.begin(), rest);
  thread.count(Track::bulk_write) = std::max(thread.count(Track::bulk_write), over);
}

Models tma_models() {
  return {
      {"tma.load", [](Step& step) { tensor_load(step, false); }},
      {"tma.pair_load", [](Step& step) { tensor_load(step, true); }},
      {"tma.multicast_source", join_multicast},
      {"tma.gather4", gather},
      {"tma.store", [](Step& step) { tensor_store(step, Mode::tile); }},
      {"tma.scatter4", [](Step& step) { tensor_store(step, Mode::four_rows); }},
      {"tma.prefetch_map", [](Step&) {}},
      {"tma.prefetch", tensor_prefetch},
      {"bulk.load", bulk_load},
      {"bulk.store", bulk_store},
      {"bulk.commit", [](Step& step) { ++step.thread().bulk.groups; }},
      {"bulk.wait", bulk_wait},
  };
}

const ModelSet kModels(tma_models);

}  // namespace
}  // namespace heddle::sim
