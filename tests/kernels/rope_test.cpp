#include "heddle/kernels/rope.h"

#include <cmath>

#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Position 0 leaves both pairs alone. Position 1 turns the first by a quarter, and the second by a half.
RopeAngles turns(const Buffer& cos, const Buffer& sin, const Buffer& positions, bool interleaved = false) {
  cos.write({1, 1, 0, -1});
  sin.write({0, 0, 1, 0});
  return {cos, sin, positions, interleaved};
}

}  // namespace

TEST_CASE("RoPE matches its reference in both conventions, whole and in part") {
  for (const std::string name : {"rope", "rope_backward", "rope_append"}) {
    for (const std::string keys :
         {"interleaved=1", "dim=96 pairs=16 heads=5 kv_heads=5 table_dtype=bf16",
          "dim=10 pairs=3 dtype=f32 index_dtype=i32", "dim=80 pairs=20 dtype=f16 interleaved=1"})
      check_against_reference(name, keys);
  }
  check_against_reference("rope_append", "tokens=200 cache_dtype=e4m3 k_scale=0.05 v_scale=2");
  check_against_reference("rope_append", "", device_as(parse_target("sm_80")));
}

TEST_CASE("RoPE pairs a head's halves, or its neighbours, and its gradient turns back") {
  const Buffer cos = poisoned(f32, {2, 2});
  const Buffer sin = poisoned(f32, {2, 2});
  const Buffer positions = device().upload(i32, {1}, {1});
  for (const bool interleaved : {false, true}) {
    const RopeAngles angles = turns(cos, sin, positions, interleaved);
    const Buffer q = device().upload(bf16, {1, 1, 6}, counting(6));
    const Buffer k = device().upload(bf16, {1, 1, 6}, counting(6));
    rope(device(), {}, q, k, angles, q, k);
    check_equal(q.read(), interleaved ? Numbers{-2, 1, -3, -4, 5, 6} : Numbers{-3, -2, 1, -4, 5, 6});
    rope_backward(device(), {}, q, k, angles, q, k);
    check_equal(k.read(), counting(6));
  }
}

TEST_CASE("rope_append leaves out a token with no slot, and gives NaN for a position with no angles") {
  const Buffer cos = poisoned(f32, {2, 2});
  const Buffer sin = poisoned(f32, {2, 2});
  const Buffer positions = device().upload(i64, {3}, {0, 1, 2});
  const Buffer q = device().upload(f16, {3, 1, 4}, counting(12));
  const Buffer kv = device().upload(f16, {3, 1, 4}, counting(12));
  const Buffer k_cache = device().upload(f16, {2, 1, 1, 4}, Numbers(8, 0));
  const Buffer v_cache = device().upload(f16, {2, 1, 1, 4}, Numbers(8, 0));
  const Buffer slots = device().upload(i64, {3}, {-1, 1, 2});
  rope_append(device(), {}, q, kv, kv, turns(cos, sin, positions), {k_cache, v_cache, slots}, q);
  check_equal(q.read(), {1, 2, 3, 4, -7, -6, 5, -8, NAN, NAN, NAN, NAN});
  check_equal(k_cache.read(), {0, 0, 0, 0, -7, -6, 5, -8});
  check_equal(v_cache.read(), {0, 0, 0, 0, 5, 6, 7, 8});
}

TEST_CASE("RoPE refuses tables that have a column for each element") {
  const Buffer q = poisoned(bf16, {1, 2, 8});
  const Buffer k = poisoned(bf16, {1, 1, 8});
  const Buffer table = poisoned(f32, {4, 8});
  check_refused([&] { rope(device(), {}, q, k, {table, table, poisoned(i64, {1})}, q, k); },
                {"8 columns", "one for each pair"});
}

TEST_CASE("rope_append refuses a scale that its cache would ignore") {
  const Buffer q = poisoned(bf16, {1, 2, 8});
  const Buffer k = poisoned(bf16, {1, 1, 8});
  const Buffer table = poisoned(f32, {4, 4});
  const Buffer index = poisoned(i64, {1});
  const Buffer pages = poisoned(bf16, {1, 16, 1, 8});
  const CacheSlots cache{.k_cache = pages, .v_cache = pages, .slots = index, .v_scale = 2};
  check_refused([&] { rope_append(device(), {}, q, k, k, {table, table, index}, cache, q); },
                {"rope_append", "v_scale", "e4m3"});
}
