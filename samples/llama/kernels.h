#pragma once

// The kernels that decode one token, each recorded for one model's sizes. `x` is the residual stream, f32 [hidden].
// `position` is i32 [1], and counts the tokens before this one. Only `advance` changes it, at the end of a graph, so
// the others read it without waiting for the kernel before them.

#include "samples/llama/model.h"

namespace llama {

/// Attention splits the keys of each head among this many blocks (split-KV), and `project_out` merges their results.
inline constexpr int kSplits = 4;

/// (x, norm, matrix, position, cos, sin, q, k_cache, v_cache): RMSNorm, the projection, RoPE, and the append.
hd::Kernel project_qkv(const hd::Target& target, const Config& config);
/// (q, k_cache, v_cache, position, partial_outputs, partial_lse)
hd::Kernel attend(const hd::Target& target, const Config& config);
/// (partial_outputs, partial_lse, matrix, x): adds the projection to x.
hd::Kernel project_out(const hd::Target& target, const Config& config);
/// (x, norm, matrix, activations): RMSNorm, both projections and SwiGLU.
hd::Kernel project_gate_up(const hd::Target& target, const Config& config);
/// (activations, matrix, x): adds the projection to x.
hd::Kernel project_down(const hd::Target& target, const Config& config);
/// (x, norm, matrix, logits)
hd::Kernel project_head(const hd::Target& target, const Config& config);
/// (token, embedding, position, sequence, x): takes the token as the next one.
hd::Kernel advance(const hd::Target& target, const Config& config);
/// (tokens, embedding, rows): for the prefill.
hd::Kernel embed(const hd::Target& target, const Config& config);

/// Declares a layer's keys or values: [capacity, kv_heads, head_dim].
hd::View declare_cache(hd::Signature& sig, const std::string& name, const Config& config, const hd::Value& capacity);

inline const hd::TensorOptions kAligned{.alignment = 16};

}  // namespace llama
