#pragma once

// A Llama-family model, as Hugging Face's `save_pretrained` leaves it in a folder.

#include <filesystem>
#include <vector>

#include "heddle/heddle.h"

namespace llama {

namespace hd = heddle;

struct Config {
  /// Of the weights, the activations and the KV cache on the device.
  hd::DType type = hd::bf16;
  int vocabulary = 0, hidden = 0, intermediate = 0, layers = 0;
  int heads = 0, kv_heads = 0, head_dim = 0;
  /// The longest sequence that the model takes.
  int max_positions = 0;
  double eps = 0;
  bool ties_embeddings = false;
  /// The angle by which RoPE turns each pair from one position to the next, after any scaling.
  std::vector<double> frequencies;
  /// The tokens that end a text.
  std::vector<int64_t> stop_tokens;
};

/// Reads config.json, and generation_config.json if there is one.
Config read_config(const std::filesystem::path& folder);

/// Matrices are [outputs, inputs]. Those that take the same input are stacked.
struct Layer {
  hd::Buffer attention_norm, qkv, out;
  hd::Buffer mlp_norm, gate_up, down;
};

struct Weights {
  hd::Buffer embedding;
  std::vector<Layer> layers;
  hd::Buffer final_norm, head;

  /// What one token reads of them.
  int64_t bytes_per_token() const;
};

/// Reads model.safetensors or its shards, and shows its progress on standard error.
Weights load_weights(const hd::Device& device, const Config& config, const std::filesystem::path& folder);
/// Made on the device, to time a model of which there is only a config.
Weights random_weights(const hd::Device& device, const Config& config);

}  // namespace llama
