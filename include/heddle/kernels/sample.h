#pragma once

// Drawing the next token from logits.

#include <optional>

#include "heddle/op.h"

namespace heddle {

/// They apply in this order, as in Hugging Face's `generate`. A logit that ties with one that is kept is kept too.
struct SampleOptions {
  /// Divides the logits. 0 is greedy decoding: the first of the greatest.
  double temperature = 1;
  /// Keeps this many of the greatest. 0 keeps all.
  int top_k = 0;
  /// Nucleus sampling: of those, keeps the fewest whose probabilities add up to this. 1 keeps all.
  double top_p = 1;
  /// [rows...], in f32, i32 and f32: each gives every row its own value, in place of the number above.
  std::optional<Tensor> temperatures, top_ks, top_ps;
};

/// Queues the draw of an i64 token from each row of logits[rows..., cols], in bf16, f16 or f32. A logit of NaN or of
/// minus infinity is never drawn, and a row with no other gives -1. `state` is i64 [rows..., 2]: a seed and an offset
/// for each row. The call adds 1 to the offset, so each replay of a graph draws afresh. On one kind of GPU, a token
/// depends on its own row's logits, options and state alone.
void sample(const Device& device, const LaunchOptions& launch, const Tensor& logits, const Tensor& state,
            const Tensor& tokens, const SampleOptions& options = {});

}  // namespace heddle
