#include "samples/llama/generator.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "samples/llama/kernels.h"

namespace llama {

namespace {

/// A long prompt goes through the layers in chunks, which bounds the memory for its activations.
constexpr int kChunkTokens = 2048;

hd::Tensor reshaped(const hd::Tensor& dense, const hd::Shape& shape) { return {dense.data, dense.type, shape}; }

/// With a first dimension of 1, as a batch or as a cache of one page.
hd::Tensor only(const hd::Tensor& tensor) {
  return {tensor.data,
          tensor.type,
          {1, tensor.extents[0], tensor.extents[1], tensor.extents[2]},
          {tensor.extents[0] * tensor.strides[0], tensor.strides[0], tensor.strides[1], 1}};
}

hd::Buffer rope_table(const hd::Device& device, const Config& config, int capacity, double (*function)(double)) {
  std::vector<double> values;
  for (int position = 0; position < capacity; ++position) {
    for (const double frequency : config.frequencies) values.push_back(function(position * frequency));
  }
  return device.upload(hd::f32, {capacity, config.head_dim / 2}, values);
}

}  // namespace

Generator::Kernels Generator::compile_kernels(const hd::Device& device, const Config& config) {
  std::vector<hd::Kernel> recorded;
  for (const auto record :
       {project_qkv, attend, project_out, project_gate_up, project_down, project_head, advance, embed})
    recorded.push_back(record(device.target(), config));
  const std::vector<hd::Executable> all = compile_all(recorded, device);
  return {all[0], all[1], all[2], all[3], all[4], all[5], all[6], all[7]};
}

Generator::Generator(const hd::Device& device, const Config& config, const Weights& weights,
                     const GeneratorOptions& options)
    : device_(device),
      config_(config),
      weights_(weights),
      options_(options),
      kernels_(compile_kernels(device, config)),
      stream_(device.create_stream()),
      cos_(rope_table(device, config, options.capacity, std::cos)),
      sin_(rope_table(device, config, options.capacity, std::sin)),
      x_(device.allocate(hd::f32, {config.hidden})),
      q_(device.allocate(hd::f32, {config.heads, config.head_dim})),
      partial_outputs_(device.allocate(config.type, {kSplits, int64_t{config.heads} * config.head_dim})),
      partial_lse_(device.allocate(hd::f32, {config.heads, kSplits})),
      activations_(device.allocate(config.type, {config.intermediate})),
      logits_(device.allocate(hd::f32, {1, config.vocabulary})),
      random_state_(device.allocate(hd::i64, {1, 2})),
      token_(device.allocate(hd::i64, {1})),
      position_(device.allocate(hd::i32, {1})),
      sequence_(device.allocate(hd::i32, {options.capacity + 1})) {
  const std::array<int64_t, 2> state{options.seed, 0};
  random_state_.write_bytes({reinterpret_cast<const uint8_t*>(state.data()), sizeof state});
  for (int layer = 0; layer < config.layers; ++layer) {
    for (auto* caches : {&k_caches_, &v_caches_})
      caches->push_back(device.allocate(config.type, {options.capacity, config.kv_heads, config.head_dim}));
  }
  graph_ = device.capture(stream_, [&] { queue_token(); });
}

void Generator::queue_token() {
  for (int index = 0; index < config_.layers; ++index) {
    const Layer& layer = weights_.layers[index];
    const hd::Buffer& keys = k_caches_[index];
    const hd::Buffer& values = v_caches_[index];
    kernels_.qkv(stream_, x_, layer.attention_norm, layer.qkv, position_, cos_, sin_, q_, keys, values);
    kernels_.attend(stream_, q_, keys, values, position_, partial_outputs_, partial_lse_);
    kernels_.out(stream_, partial_outputs_, partial_lse_, layer.out, x_);
    kernels_.gate_up(stream_, x_, layer.mlp_norm, layer.gate_up, activations_);
    kernels_.down(stream_, activations_, layer.down, x_);
  }
  kernels_.head(stream_, x_, weights_.final_norm, weights_.head, logits_);
  hd::sample(device_, {stream_}, logits_, random_state_, token_, options_.sampling);
  kernels_.advance(stream_, token_, weights_.embedding, position_, sequence_, x_);
}

// The prompt's last token is left to the graph, which has the only kernel for the logits.
void Generator::prefill(const std::vector<int>& prompt) {
  length_ = static_cast<int>(prompt.size());
  std::vector<double> numbers(prompt.begin(), prompt.end());
  numbers.resize(sequence_.size());
  sequence_.write(numbers);
  token_.write({1.0 * prompt.back()});
  position_.write({length_ - 2.0});
  std::iota(numbers.begin(), numbers.end(), 0);
  const hd::Buffer positions = device_.upload(hd::i32, sequence_.shape(), numbers);
  for (int first = 0; first < length_ - 1; first += kChunkTokens)
    prefill_chunk(positions.slice(0, first, std::min(kChunkTokens, length_ - 1 - first)), first);
  kernels_.advance(stream_, token_, weights_.embedding, position_, sequence_, x_);
  device_.synchronize(stream_);
}

void Generator::prefill_chunk(const hd::Tensor& positions, int first) {
  const int64_t count = positions.size();
  const int64_t heads = config_.heads;
  const int64_t kv_heads = config_.kv_heads;
  const hd::Buffer x = device_.allocate(config_.type, {count, config_.hidden});
  const hd::Buffer normalized = device_.allocate(config_.type, {count, config_.hidden});
  const hd::Buffer qkv = device_.allocate(config_.type, {count, (heads + 2 * kv_heads) * config_.head_dim});
  const hd::Buffer activations = device_.allocate(config_.type, {count, config_.intermediate});
  const hd::Tensor by_head = reshaped(qkv, {count, heads + 2 * kv_heads, config_.head_dim});
  const hd::Tensor q = by_head.slice(1, 0, heads);
  const hd::LaunchOptions launch{stream_};

  kernels_.embed(stream_, sequence_.slice(0, first, count), weights_.embedding, x);
  for (int index = 0; index < config_.layers; ++index) {
    const Layer& layer = weights_.layers[index];
    const hd::Tensor keys = only(k_caches_[index]);
    const hd::Tensor values = only(v_caches_[index]);
    hd::rmsnorm(device_, launch, x, layer.attention_norm, normalized, config_.eps);
    hd::gemm(device_, launch, normalized, layer.qkv, qkv);
    hd::rope_append(device_, launch, q, by_head.slice(1, heads, kv_heads), by_head.slice(1, heads + kv_heads, kv_heads),
                    {cos_, sin_, positions}, {keys, values, positions}, q);
    // Of the last layer, nothing but its keys and values is needed.
    if (index + 1 == config_.layers) break;
    hd::attention(device_, launch, only(q), keys.slice(1, 0, first + count), values.slice(1, 0, first + count), only(q),
                  {.causal = true});
    hd::gemm(device_, launch, qkv.slice(1, 0, heads * config_.head_dim), layer.out, x, {.residual = x});
    hd::rmsnorm(device_, launch, x, layer.mlp_norm, normalized, config_.eps);
    hd::gemm(device_, launch, normalized, layer.gate_up, activations, {.activation = hd::Activation::swiglu});
    hd::gemm(device_, launch, activations, layer.down, x, {.residual = x});
  }
  device_.synchronize(stream_);
}

std::vector<int> Generator::generate(int count) {
  for (int step = 0; step < count; ++step) device_.replay(stream_, graph_);
  std::vector<int> tokens(count);
  std::memcpy(tokens.data(), &sequence_.read_bytes()[length_ * sizeof(int)], count * sizeof(int));
  length_ += count;
  return tokens;
}

}  // namespace llama
