// The four attention operations against their references in f64, for options that are drawn at random.

#include <random>

#include "tests/support/reference.h"
#include "tests/support/targets.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Builds the keys of a case.
class Draw {
 public:
  explicit Draw(uint64_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  int64_t one_of(const std::vector<int64_t>& values) { return values[between(0, std::ssize(values) - 1)]; }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t set(const std::string& key, int64_t value) {
    add(key + "=" + std::to_string(value));
    return value;
  }
  void add(const std::string& words) { keys += " " + words; }

  void add_heads() { set("heads", set("kv_heads", between(1, 2)) * one_of({1, 1, 2, 3, 4})); }
  void add_dims(int64_t multiple) {
    if (one_in(8)) return add("dim=192 value_dim=128");
    set("dim", one_in(2) ? one_of({64, 96, 128, 256}) : multiple * between(1, 256 / multiple));
  }
  void add_scores() {
    if (one_in(3)) add("dtype=f16");
    if (one_in(4)) add("scale=0.05");
    if (one_in(4)) set("softcap", between(1, 30));
    if (set("causal", between(0, 1)) == 1 && one_in(2)) set("window", between(1, 150));
  }
  void add_batch(int64_t most_queries) {
    set("seq", between(1, most_queries));
    if (one_in(2)) set("kv_seq", between(1, 330));
    if (one_in(3)) return add("offsets=" + std::to_string(between(2, 6)));
    set("batch", between(1, 2));
    if (one_in(4)) add(one_in(2) ? "bias=bf16 bias_batch=1" : "bias=f32 bias_seq=1");
    if (one_in(4)) add(one_in(2) ? "mask=1" : "mask=1 mask_heads=1");
    if (one_in(5)) add("block_mask=1");
  }
  void add_pages(const std::vector<int64_t>& sizes) {
    const int64_t batch = set("batch", between(1, 3));
    const int64_t most = set("max_pages", between(60, 300) / set("page_size", one_of(sizes)) + 1);
    set("pages", batch * most + 1);
    set("ragged", between(0, 2) > 0);
    set("lse", between(0, 1));
    if (one_in(4)) set("splits", between(1, 3));
  }

  std::string keys;

 private:
  std::mt19937_64 random_;
};

/// Every other case is for another target: on a GPU that cannot run it, a simulator's.
void check_drawn(const std::string& name, uint64_t seeds, const std::function<void(Draw&)>& choose) {
  const std::vector<Target> targets = all_targets();
  for (uint64_t seed = 0; seed < test_seeds(seeds); ++seed) {
    Draw draw(seed);
    draw.add_scores();
    choose(draw);
    const Device on = seed % 2 == 0 ? device() : device_as(targets[seed / 2 % targets.size()]);
    INFO("seed " << seed << " on " << to_string(on.target().arch));
    check_against_reference(name, draw.keys, on);
  }
}

}  // namespace

TEST_CASE("attention is right for drawn options") {
  check_drawn("attention", 24, [](Draw& draw) {
    draw.add_heads();
    draw.add_dims(8);
    draw.add_batch(draw.one_in(3) ? 8 : 300);
    draw.set("lse", draw.between(0, 1));
    if (draw.one_in(4)) draw.add("sinks=f32");
  });
}

TEST_CASE("attention_backward is right for drawn options") {
  check_drawn("attention_backward", 14, [](Draw& draw) {
    draw.add_heads();
    draw.add_dims(8);
    draw.add_batch(200);
    draw.set("deterministic", draw.one_in(3));
  });
}

TEST_CASE("paged_attention is right for drawn options") {
  check_drawn("paged_attention", 20, [](Draw& draw) {
    draw.add_heads();
    const bool is_e4m3 = draw.one_in(3);
    draw.add_dims(is_e4m3 ? 16 : 8);
    if (is_e4m3) draw.add("cache_dtype=e4m3 k_scale=0.75 v_scale=2");
    draw.add_pages({1, 3, 8, 16, 16, 24, 64, 256});
    if (!draw.one_in(3))
      draw.set(draw.one_in(3) ? "tokens" : "seq", draw.one_in(2) ? draw.between(1, 9) : draw.between(30, 150));
    if (draw.one_in(4)) draw.add("sinks=bf16");
    draw.set("temporaries", !draw.one_in(6));
  });
}

TEST_CASE("mla_decode is right for drawn options") {
  check_drawn("mla_decode", 10, [](Draw& draw) {
    draw.set("heads", draw.one_of({5, 16, 40, 64}));
    draw.add_pages({1, 16, 32, 64, 64, 128});
    if (draw.one_in(2)) draw.set("seq", draw.between(1, 3));
  });
}

TEST_CASE("each attention operation is right on every target") {
  on_every_target([](const Device& on) {
    check_against_reference("attention", "offsets=3 seq=150 heads=1 dim=72 causal=1", on);
    check_against_reference("attention_backward", "seq=70 heads=1 causal=1", on);
    check_against_reference("paged_attention", "batch=2 max_pages=6", on);
    check_against_reference("mla_decode", "batch=2 max_pages=2", on);
  });
}

TEST_CASE("the attention operations take empty tensors") {
  for (const char* keys : {"batch=0", "seq=0 kv_seq=70", "seq=70 kv_seq=0", "seq=1 kv_seq=0", "offsets=1 seq=20",
                           "offsets=3 seq=0 kv_seq=9", "seq=70 kv_seq=0 mask=1"}) {
    check_against_reference("attention", keys);
    check_against_reference("attention_backward", keys);
  }
  for (const char* keys : {"batch=0", "max_pages=0", "seq=0"}) {
    check_against_reference("paged_attention", keys);
    check_against_reference("mla_decode", keys);
  }
}
