#pragma once

// The choices that instructions offer.

#include <cstdint>

namespace heddle {

/// Where memory lives. Global addresses are i64; shared ones are i32, and `cluster` ones may be another block's
/// (distributed shared memory).
enum class Space : uint8_t { global, shared, cluster };

/// The memory order of an access or a fence. `weak` is an ordinary access, which must not race.
enum class Order : uint8_t { weak, relaxed, acquire, release, acq_rel, seq_cst };

/// The threads with which an ordered access or a fence synchronises.
enum class Scope : uint8_t { block, cluster, gpu, system };

/// How an atomic or a reducing store combines a value with what is in memory.
enum class Combine : uint8_t {
  none,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  increment,
  decrement,
  exchange,
  compare_exchange
};

/// How long L2 should keep what an access touches.
enum class Eviction : uint8_t { normal, first, last };

/// Which lane a shuffle reads: the given one, one that far below or above, or this lane xor the given mask.
enum class Shuffle : uint8_t { index, up, down, butterfly };

}  // namespace heddle
