#include "src/sim/memory.h"

#include <cstring>

#include "runtime/support.h"
#include "src/sim/banks.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

Place locate_operand(const Step& step, Thread& thread, Space space, size_t bytes) {
  const Place place = locate(step.engine, thread, {space, thread.in[0], bytes, bytes, step.site.op->buffer});
  if (place.block && step.engine.options.count_bank_conflicts)
    note_bank_access(thread, step.site.id, static_cast<uint32_t>(thread.in[0]), bytes);
  return place;
}

Released& flag_at(const Step& step, Place place) {
  return (place.block ? place.block->flags : step.engine.global_flags)[place.data];
}

/// A scope wider than the threads that can reach a place asks no more of a fence than theirs does.
Scope needed_scope(Place place, Scope scope) {
  if (!place.block) return scope;
  return std::min(scope, place.block->cluster->blocks.size() > 1 ? Scope::cluster : Scope::block);
}

/// The reading half of an ordered access. It comes after the access's own check, since what it acquires cannot excuse
/// a scope that is too narrow.
void observe(const Step& step, Place place, Order order, Scope scope) {
  Thread& thread = step.thread();
  thread.polled = true;
  thread.listened |= !place.block;
  if (!step.engine.checks) return;
  const Clock& published = flag_at(step, place).clock;
  if (order == Order::acquire || order == Order::acq_rel) return thread.acquire(published);
  thread.observed.join(published);
  thread.observed_scope = std::max(thread.observed_scope, needed_scope(place, scope));
}

/// The writing half. A read-modify-write passes on what earlier releases left there; a plain store does not.
void announce(const Step& step, Place place, Order order, Scope scope, bool continues) {
  if (!step.engine.checks) return;
  Thread& thread = step.thread();
  Released& flag = flag_at(step, place);
  if (!continues) flag = {};
  if (order >= Order::release) return thread.release(flag);
  if (thread.fenced_scope >= needed_scope(place, scope)) flag.clock.join(thread.fenced);
}

// {Space, bytes, Order, Scope}
void load(Step& step) {
  Thread& thread = step.thread();
  const auto bytes = step.attribute<size_t>(1);
  const auto order = step.attribute<Order>(2);
  const Place place = locate_operand(step, thread, step.attribute<Space>(0), bytes);
  const size_t count = step.site.entry->results.size();
  for (size_t index = 0; index < count; ++index) {
    thread.out[index] = 0;
    std::memcpy(&thread.out[index], place.data + index * 4, bytes / count);
  }
  touch(step.engine, step.threads,
        {.event = thread.event(), .atomic = order != Order::weak, .scope = step.attribute<Scope>(3)}, place, bytes);
  if (order != Order::weak) observe(step, place, order, step.attribute<Scope>(3));
}

void store_at(const Step& step, Place place, size_t bytes, Order order, Scope scope) {
  Thread& thread = step.thread();
  const size_t count = step.site.entry->operands.size() - 1;
  std::array<uint8_t, 16> value{};
  for (size_t index = 0; index < count; ++index) std::memcpy(&value[index * 4], &thread.in[1 + index], bytes / count);
  touch(step.engine, step.threads,
        {.event = thread.event(), .writes = true, .atomic = order != Order::weak, .scope = scope}, place, bytes,
        value.data());
  write(step.engine, place.data, value.data(), bytes);
  if (order != Order::weak) announce(step, place, order, scope, false);
}

void store(Step& step) {
  const auto bytes = step.attribute<size_t>(1);
  store_at(step, locate_operand(step, step.thread(), step.attribute<Space>(0), bytes), bytes, step.attribute<Order>(2),
           step.attribute<Scope>(3));
}

/// The places that a write to the first operand reaches, which may be a multicast address.
std::vector<Place> locate_copies(const Step& step, size_t bytes) {
  std::vector<Place> places;
  for (const uint64_t address : stored_addresses(step.run(), step.operand(0))) {
    places.push_back(locate(step.engine, step.thread(), {Space::global, address, bytes, bytes, step.site.op->buffer}));
    places.back().multicast = address != step.operand(0);
  }
  return places;
}

// {bytes}
void store_to_all(Step& step) {
  const auto bytes = step.attribute<size_t>(0);
  for (const Place place : locate_copies(step, bytes)) store_at(step, place, bytes, Order::weak, Scope::system);
}

void fence_alias(Step& step) {
  if (!step.engine.checks) return;
  Thread& thread = step.thread();
  fence_aliases(thread.clock);
  thread.signalled_all = false;
  thread.count(Track::fenced_alias) = thread.count(Track::thread)++;
  thread.count(Track::fenced_alias_bulk) = thread.count(Track::bulk_write);
}

// {Scope, to all}
void signal(Step& step) {
  const auto scope = step.attribute<Scope>(0);
  if (scope == Scope::system) fence_alias(step);
  for (const Place place : locate_copies(step, 4)) {
    touch(step.engine, step.threads, {.event = step.thread().event(), .writes = true, .atomic = true, .scope = scope},
          place, 4);
    uint32_t count = 0;
    std::memcpy(&count, place.data, 4);
    write(step.engine, place.data, &++count, 4);
    announce(step, place, Order::release, scope, true);
    step.thread().signalled_all |= place.multicast;
  }
}

// {Space, Combine, DType, Order, Scope}. Its result may be a pair of that type.
void atomic(Step& step) {
  Thread& thread = step.thread();
  const auto combine = step.attribute<Combine>(1);
  const DType type = step.type_attribute(2);
  const auto order = step.attribute<Order>(3);
  const auto scope = step.attribute<Scope>(4);
  const size_t bytes = step.site.entry->results[0].bytes();
  const Place place = locate_operand(step, thread, step.attribute<Space>(0), bytes);
  uint64_t old = 0;
  std::memcpy(&old, place.data, bytes);
  touch(step.engine, step.threads, {.event = thread.event(), .writes = true, .atomic = true, .scope = scope}, place,
        bytes);
  observe(step, place, order, scope);
  thread.out[0] = old;
  const bool compares = combine == Combine::compare_exchange;
  if (compares && old != thread.in[1]) return;
  const auto* value = reinterpret_cast<const uint8_t*>(&thread.in[compares ? 2 : 1]);
  combine_into(step.engine, place.data, {value, bytes}, compares ? Combine::exchange : combine, type);
  announce(step, place, order, scope, true);
}

// {matrices, transposed}. The access to each row counts as that of the lane which gave its address.
void move_matrices(Step& step, bool stores) {
  if (step.threads.size() < 32) step.engine.abort(explain_divergence(step.engine, step.threads, step.site));
  const bool transposed = step.attribute(1) != 0;
  for (size_t source = 0; source < 8 * step.attribute<size_t>(0); ++source) {
    Thread& giver = step.threads[source];
    const Place place = locate_operand(step, giver, Space::shared, 16);
    const size_t matrix = source / 8;
    const size_t row = source % 8;
    std::array<uint16_t, 8> elements{};
    std::memcpy(elements.data(), place.data, 16);
    for (size_t column = 0; column < 8; ++column) {
      const Thread& holder = step.threads[transposed ? column * 4 + row / 2 : row * 4 + column / 2];
      const size_t shift = (transposed ? row : column) % 2 * 16;
      if (stores) {
        elements[column] = static_cast<uint16_t>(holder.in[1 + matrix] >> shift);
      } else {
        holder.out[matrix] = (shift == 0 ? 0 : holder.out[matrix]) | uint64_t{elements[column]} << shift;
      }
    }
    touch(step.engine, {&giver, 1}, {.event = giver.event(), .writes = stores}, place, 16,
          stores ? reinterpret_cast<const uint8_t*>(elements.data()) : nullptr);
    if (stores) write(step.engine, place.data, elements.data(), 16);
  }
}

void map_to_block(Step& step) {
  const auto rank = static_cast<int32_t>(step.operand(1));
  const size_t blocks = step.block().cluster->blocks.size();
  // It is pure, so it may be computed for a rank that a branch then skips. Only a use of the address is a fault.
  const uint64_t top = rank >= 0 && static_cast<size_t>(rank) < blocks ? rank : 0x7f;
  step.thread().out[0] = top << kRankShift | (step.operand(0) & detail::low_bits(kRankShift));
}

void fence_proxy(Step& step) {
  if (!step.engine.checks) return;
  Thread& thread = step.thread();
  const bool is_global = step.attribute<Space>(0) == Space::global;
  const Track fenced = is_global ? Track::fenced_global : Track::fenced_shared;
  step.engine.fence_memos[is_global].apply(thread.clock, {}, [&](Clock& clock) {
    clock.join_track(clock, Track::thread, fenced);
    clock.join_track(clock, Track::executed, fenced);
    if (is_global) return;
    clock.join_track(clock, Track::copy, Track::fenced_copy);
    clock.join_track(clock, Track::barrier, Track::fenced_barrier);
  });
  if (!is_global) thread.count(Track::fenced_copy) = thread.count(Track::copy);
  thread.count(fenced) = thread.count(Track::thread)++;
}

void fence(Step& step) {
  Thread& thread = step.thread();
  const auto scope = step.attribute<Scope>(1);
  if (scope >= thread.observed_scope) {
    thread.acquire(std::exchange(thread.observed, {}));
    thread.observed_scope = Scope::block;
  }
  Released before;
  thread.release(before);
  thread.fenced = before.clock;
  thread.fenced_scope = scope;
}

Models memory_models() {
  return {
      {"load", load},
      {"store", store},
      {"store_to_all", store_to_all},
      {"signal", signal},
      {"atomic", atomic},
      {"ldmatrix", [](Step& step) { move_matrices(step, false); }},
      {"stmatrix", [](Step& step) { move_matrices(step, true); }},
      {"map_to_block", map_to_block},
      {"fence", fence},
      {"fence.proxy_async", fence_proxy},
      {"fence.proxy_alias", fence_alias},
      {"fence.mbarrier_init",
       [](Step& step) { step.thread().count(Track::fenced_init) = step.thread().count(Track::thread)++; }},
  };
}

const ModelSet kModels(memory_models);

}  // namespace
}  // namespace heddle::sim
