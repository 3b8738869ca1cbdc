#pragma once

// From a kernel's addresses to bytes, with the checks on the way: bounds, alignment, races and proxy fences.

#include <cstring>
#include <string>

#include "src/sim/engine.h"

namespace heddle::sim {

/// Bytes of global memory, or of one block's shared memory.
struct Place {
  uint8_t* data = nullptr;
  /// Null for global memory.
  Block* block = nullptr;
  bool tracked = true;
  /// It was reached through a multicast address.
  bool multicast = false;

  uint32_t offset() const { return static_cast<uint32_t>(data - block->shared.data()); }
  Place operator+(size_t bytes) const { return {data + bytes, block, tracked, multicast}; }
};

/// What an instruction asks for.
struct Request {
  Space space = Space::shared;
  uint64_t address = 0;
  size_t bytes = 0, alignment = 1;
  /// The buffer that it must stay in, or -1 for any.
  int buffer = -1;
};

/// Finds the bytes, or ends the simulation with a finding.
Place locate(Engine& engine, const Thread& thread, const Request& request);
/// Where a store to a global address lands: there, or for a multicast address, in each device's copy.
std::vector<uint64_t> stored_addresses(const Run& run, uint64_t address);
/// Checks that the 16 bytes at each of `offsets` lie in one buffer of shared memory.
void locate_pieces(Engine& engine, const Thread& thread, std::span<const uint32_t> offsets);

/// Checks an access against the history of its bytes, and adds it. It is ordered after what some lane knows in each
/// warp of `threads`. `stored` is the value of an ordinary store, which must not be in memory yet.
void touch(Engine& engine, std::span<const Thread> threads, MemoryAccess touch, Place place, size_t bytes,
           const uint8_t* stored = nullptr);
/// The same for the 16 bytes at each of `offsets` in a block's shared memory.
void touch_pieces(Engine& engine, std::span<const Thread> threads, MemoryAccess touch, Block& block,
                  std::span<const uint32_t> offsets);

/// Notes that `target` must not exit before `event` is over, and reports it if it has.
void visit(Engine& engine, Block& target, const ThreadEvent& event);

/// The buffer that holds a place in shared memory, or -1.
int buffer_at(const Run& run, uint32_t offset);
/// "a[2, 17, 8]": the element at a place, preferably as part of `buffer`.
std::string name_of(const Run& run, Place place, int buffer = -1);
/// The name of the tensor that starts at the address in a descriptor.
std::string tensor_name(const Run& run, uint64_t address);
/// The same as `name_of` for an offset in any block's shared memory.
std::string shared_name(const Run& run, uint32_t offset, int buffer = -1);
/// "full[2]".
std::string name_of(const MBarrier& barrier);

/// Where a swizzle of `bytes` (0 for none) puts a shared address. It is its own inverse.
inline uint32_t swizzled(uint32_t address, uint32_t bytes) {
  return bytes <= 16 ? address : address ^ ((address >> 3) & (bytes - 16));
}

/// Stores bytes, and tells the engine if that changes them.
inline void write(Engine& engine, uint8_t* destination, const void* value, size_t bytes) {
  if (std::memcmp(destination, value, bytes) == 0) return;
  engine.note_progress();
  std::memcpy(destination, value, bytes);
}

/// `Combine` on the bits of two values of `type`. A compare-exchange is not among them.
uint64_t combined(Combine combine, DType type, uint64_t old, uint64_t value);
/// Stores or combines a run of elements, and tells the engine if that changes them.
void combine_into(Engine& engine, uint8_t* destination, std::span<const uint8_t> values, Combine combine, DType type);

}  // namespace heddle::sim
