// config.json, under the names that any version of `transformers` gave its fields.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "samples/llama/json.h"
#include "samples/llama/model.h"

namespace llama {

namespace {

/// The first of these fields that is there and not null.
Json field(const Json& object, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (object.contains(name) && !object[name].is_null()) return object[name];
  }
  return nullptr;
}

double number(const Json& object, const char* name, std::optional<double> fallback = {}) {
  const Json value = field(object, {name});
  if (value.is_null() && fallback) return *fallback;
  if (value.is_null()) throw hd::Error(std::string(name) + " is missing");
  if (!value.is_number() || value <= 0) throw hd::Error(name + (" is " + value.dump()) + ", not a positive number");
  return value;
}

int size(const Json& object, const char* name, std::optional<double> fallback = {}, int multiple_of = 1) {
  const double value = number(object, name, fallback);
  if (value > INT32_MAX || std::fmod(value, multiple_of) != 0) {
    throw hd::Error(name + (" is " + Json(value).dump()) + ", but this sample needs a multiple of " +
                    std::to_string(multiple_of) + " below 2^31");
  }
  return static_cast<int>(value);
}

/// An option may be left out, or have one of these values.
void allow_only(const Json& object, const char* name, const std::vector<Json>& known) {
  const Json value = field(object, {name});
  if (value.is_null() || std::ranges::count(known, value) > 0) return;
  throw hd::Error(name + (" is " + value.dump()) + ", which this sample lacks" +
                  (known.empty() ? "" : "; it takes " + Json(known).dump()));
}

/// Llama 3 slows the low frequencies by `factor`, keeps the high ones, and blends those between.
double llama3_frequency(double frequency, const Json& rope) {
  const double turns = frequency * number(rope, "original_max_position_embeddings") / (2 * std::numbers::pi);
  const double low = number(rope, "low_freq_factor");
  const double kept = std::clamp((turns - low) / (number(rope, "high_freq_factor") - low), 0.0, 1.0);
  return std::lerp(frequency / number(rope, "factor"), frequency, kept);
}

std::vector<double> rope_frequencies(const Json& json, int head_dim) {
  const Json rope = field(json, {"rope_scaling", "rope_parameters"});
  for (const char* name : {"rope_type", "type"}) allow_only(rope, name, {"default", "linear", "llama3"});
  for (const Json& object : {json, rope}) allow_only(object, "partial_rotary_factor", {1});
  const Json kind = field(rope, {"rope_type", "type"});
  const double theta = number(rope, "rope_theta", number(json, "rope_theta", 10000));
  std::vector<double> frequencies;
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    double frequency = std::pow(theta, -2.0 * pair / head_dim);
    if (kind == "linear") frequency /= number(rope, "factor");
    if (kind == "llama3") frequency = llama3_frequency(frequency, rope);
    frequencies.push_back(frequency);
  }
  return frequencies;
}

void read_stop_tokens(const Json& json, Config& config) {
  const Json tokens = field(json, {"eos_token_id"});
  if (!tokens.is_null()) config.stop_tokens.clear();
  for (const Json& token : tokens) {
    if (!token.is_number_integer()) throw hd::Error("eos_token_id has " + token.dump() + ", which is no token id");
    config.stop_tokens.push_back(token);
  }
}

Config parse_config(const Json& json) {
  for (const Json& name : field(json, {"architectures"}))
    allow_only({{"the architecture", name}}, "the architecture",
               {"LlamaForCausalLM", "LLaMAForCausalLM", "MistralForCausalLM"});
  allow_only(json, "model_type", {"llama", "mistral"});
  allow_only(json, "hidden_act", {"silu", "swish"});
  for (const char* name : {"attention_bias", "mlp_bias"}) allow_only(json, name, {false});
  allow_only(json, "quantization_config", {});

  Config config;
  config.type = field(json, {"dtype", "torch_dtype"}) == "float16" ? hd::f16 : hd::bf16;
  config.vocabulary = size(json, "vocab_size");
  config.hidden = size(json, "hidden_size", {}, 8);
  config.intermediate = size(json, "intermediate_size", {}, 8);
  config.layers = size(json, "num_hidden_layers");
  config.heads = size(json, "num_attention_heads");
  config.kv_heads = size(json, "num_key_value_heads", config.heads);
  config.head_dim = size(json, "head_dim", 1.0 * config.hidden / config.heads, 8);
  if (config.heads % config.kv_heads != 0) throw hd::Error("num_key_value_heads does not divide num_attention_heads");
  if (config.head_dim > 256) throw hd::Error("head_dim is over 256, which this sample lacks");
  // Within a sliding window, attention is the same as without one. Mistral has one unless it says null.
  const bool has_usual_window = field(json, {"model_type"}) == "mistral" && !json.contains("sliding_window");
  config.max_positions = std::min(size(json, "max_position_embeddings", 2048),
                                  size(json, "sliding_window", has_usual_window ? 4096 : INT32_MAX));
  config.eps = number(json, "rms_norm_eps", 1e-6);
  allow_only(json, "tie_word_embeddings", {false, true});
  config.ties_embeddings = field(json, {"tie_word_embeddings"}) == true;
  config.frequencies = rope_frequencies(json, config.head_dim);
  read_stop_tokens(json, config);
  return config;
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  Config config;
  read_json(folder / "config.json", [&](const Json& json) { config = parse_config(json); });
  if (const auto path = folder / "generation_config.json"; exists(path))
    read_json(path, [&](const Json& json) { read_stop_tokens(json, config); });
  return config;
}

}  // namespace llama
