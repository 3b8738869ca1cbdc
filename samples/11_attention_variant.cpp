// Two variants of attention. Each is a whole operation, with all of attention's keys, for every target.

#include "heddle/heddle.h"
#include "heddle/kernels/attention_variant.h"

namespace hd = heddle;

namespace {

// ALiBi: each head lowers a score in proportion to the key's distance.
hd::Value alibi(const hd::Value& score, const hd::ScorePosition& at) {
  return score - at.input("slopes").load({at.head()}) * hd::abs(at.distance()).to(hd::f32);
}

const hd::Export kAlibi(hd::define_attention("alibi_attention",
                                             {.score = alibi, .inputs = {{"slopes", hd::f32, {"heads"}}}}));

// A causal window of 1024 keys.
hd::Value is_near(const hd::ScorePosition& at) { return (at.distance() >= 0) & (at.distance() < 1024); }

const hd::Export kLocal(hd::define_attention("local_attention", {.mask = is_near}));

}  // namespace
