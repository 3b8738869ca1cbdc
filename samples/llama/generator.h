#pragma once

#include "heddle/kernels.h"
#include "samples/llama/model.h"

namespace llama {

struct GeneratorOptions {
  /// The tokens that the KV cache holds.
  int capacity = 0;
  hd::SampleOptions sampling;
  int64_t seed = 0;
};

/// Continues one sequence. The library's operations do the prefill, and one CUDA graph decodes each token.
class Generator {
 public:
  Generator(const hd::Device& device, const Config& config, const Weights& weights, const GeneratorOptions& options);

  /// Starts a sequence, with a prompt that is not empty and fits the cache.
  void prefill(const std::vector<int>& prompt);
  /// Draws `count` more tokens, with no word from the host between them. All but the last must fit the cache.
  std::vector<int> generate(int count);
  /// f32 [1, vocabulary]: what the last token was drawn from.
  const hd::Buffer& logits() const { return logits_; }

 private:
  struct Kernels {
    hd::Executable qkv, attend, out, gate_up, down, head, advance, embed;
  };
  static Kernels compile_kernels(const hd::Device& device, const Config& config);

  void prefill_chunk(const hd::Tensor& positions, int first);
  void queue_token();

  const hd::Device device_;
  const Config config_;
  const Weights weights_;
  const GeneratorOptions options_;
  const Kernels kernels_;
  const hd::Stream stream_;
  /// One for each layer.
  std::vector<hd::Buffer> k_caches_, v_caches_;
  hd::Buffer cos_, sin_;
  hd::Buffer x_, q_, partial_outputs_, partial_lse_, activations_, logits_;
  hd::Buffer random_state_, token_, position_, sequence_;
  hd::Graph graph_;
  int length_ = 0;
};

}  // namespace llama
