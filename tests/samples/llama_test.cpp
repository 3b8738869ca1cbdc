// The llama program on tiny random checkpoints, against a forward pass in plain host code.

#include <cmath>
#include <cstring>
#include <numbers>

#include "tests/support/launcher.h"

using namespace heddle;
using namespace heddle::testing;
using nlohmann::json;

namespace {

struct Model {
  int vocabulary = 101, hidden = 72, intermediate = 136, layers = 2, heads = 6, kv_heads = 2, dim = 16;
  bool is_tied = false;
  DType type = bf16;

  /// As `transformers` 4.43 wrote it.
  json config() const {
    return {{"architectures", {"LlamaForCausalLM"}},
            {"model_type", "llama"},
            {"vocab_size", vocabulary},
            {"hidden_size", hidden},
            {"intermediate_size", intermediate},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"num_key_value_heads", kv_heads},
            {"head_dim", dim},
            {"max_position_embeddings", 1024},
            {"rms_norm_eps", 1e-5},
            {"tie_word_embeddings", is_tied},
            {"torch_dtype", type == f16 ? "float16" : "bfloat16"},
            {"rope_theta", 500.0},
            {"rope_scaling",
             {{"rope_type", "llama3"},
              {"factor", 8.0},
              {"low_freq_factor", 1.0},
              {"high_freq_factor", 4.0},
              {"original_max_position_embeddings", 32}}}};
  }

  HostTensors weights() const {
    HostTensors tensors;
    const auto add = [&](const std::string& name, const Shape& shape) {
      HostTensor tensor(type, shape);
      tensor.fill_random(tensors.size(), shape.size() == 1 ? 1 : 1 / std::sqrt(shape[1]));
      tensors[name + ".weight"] = tensor;
    };
    add("model.embed_tokens", {vocabulary, hidden});
    add("model.norm", {hidden});
    if (!is_tied) add("lm_head", {vocabulary, hidden});
    for (int layer = 0; layer < layers; ++layer) {
      const std::string prefix = "model.layers." + std::to_string(layer) + ".";
      for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(prefix + name, {hidden});
      add(prefix + "self_attn.q_proj", {int64_t{heads} * dim, hidden});
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"})
        add(prefix + name, {int64_t{kv_heads} * dim, hidden});
      add(prefix + "self_attn.o_proj", {hidden, int64_t{heads} * dim});
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(prefix + name, {intermediate, hidden});
      add(prefix + "mlp.down_proj", {hidden, intermediate});
    }
    return tensors;
  }
};

/// Takes one token at a time.
class HostModel {
 public:
  explicit HostModel(const Model& model)
      : model_(model), weights_(model.weights()), keys_(model.layers), values_(model.layers) {}

  Numbers logits_after(int token) {
    Numbers x = tabulate(model_.hidden,
                         [&](int64_t i) { return weight("model.embed_tokens")[int64_t{token} * model_.hidden + i]; });
    const auto add = [&](const Numbers& more) { std::ranges::transform(x, more, x.begin(), std::plus()); };
    for (int layer = 0; layer < model_.layers; ++layer) {
      const std::string prefix = "model.layers." + std::to_string(layer) + ".";
      Numbers input = normalized(prefix + "input_layernorm", x);
      keys_[layer].push_back(rotated(product(prefix + "self_attn.k_proj", input)));
      values_[layer].push_back(product(prefix + "self_attn.v_proj", input));
      add(product(prefix + "self_attn.o_proj", attended(layer, rotated(product(prefix + "self_attn.q_proj", input)))));
      input = normalized(prefix + "post_attention_layernorm", x);
      const Numbers gate = product(prefix + "mlp.gate_proj", input), up = product(prefix + "mlp.up_proj", input);
      add(product(prefix + "mlp.down_proj", tabulate(model_.intermediate, [&](int64_t i) {
                    return up[i] * gate[i] / (1 + std::exp(-gate[i]));
                  })));
    }
    ++position_;
    return product(model_.is_tied ? "model.embed_tokens" : "lm_head", normalized("model.norm", x));
  }

 private:
  const HostTensor& weight(const std::string& name) const { return weights_.at(name + ".weight"); }

  Numbers product(const std::string& name, const Numbers& x) const {
    const HostTensor& matrix = weight(name);
    return host_gemm(x, tabulate(matrix.size(), [&](int64_t i) { return matrix[i]; }), 1, matrix.shape[0],
                     matrix.shape[1]);
  }

  Numbers normalized(const std::string& name, const Numbers& x) const {
    const double root = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / model_.hidden + 1e-5);
    return tabulate(model_.hidden, [&](int64_t i) { return x[i] / root * weight(name)[i]; });
  }

  Numbers rotated(const Numbers& x) const {
    const int half = model_.dim / 2;
    return tabulate(std::ssize(x), [&](int64_t i) {
      const double plain = std::pow(500, -static_cast<double>(i % half) / half);
      const double wavelength = 2 * std::numbers::pi / plain, smooth = (32 / wavelength - 1) / 3;
      const double blended = (1 - smooth) * plain / 8 + smooth * plain;
      const double angle = position_ * (wavelength < 8 ? plain : (wavelength > 32 ? plain / 8 : blended));
      return x[i] * std::cos(angle) + (i % model_.dim < half ? -x[i + half] : x[i - half]) * std::sin(angle);
    });
  }

  Numbers attended(int layer, const Numbers& q) const {
    const int64_t dim = model_.dim;
    Numbers output(q.size());
    for (int64_t head = 0; head < model_.heads; ++head) {
      const int64_t first = head / (model_.heads / model_.kv_heads) * dim;
      const Numbers weights = tabulate(position_ + 1, [&](int64_t key) {
        const auto query = q.begin() + head * dim;
        return std::exp(std::inner_product(query, query + dim, keys_[layer][key].begin() + first, 0.0) /
                        std::sqrt(dim));
      });
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int key = 0; key <= position_; ++key) {
        for (int64_t i = 0; i < dim; ++i)
          output[head * dim + i] += weights[key] / total * values_[layer][key][first + i];
      }
    }
    return output;
  }

  const Model model_;
  const HostTensors weights_;
  std::vector<std::vector<Numbers>> keys_, values_;
  int position_ = 0;
};

class Checkpoint : public Session {
 public:
  explicit Checkpoint(const Model& model = {}) {
    write_json("config.json", model.config());
    write("model.safetensors", model.weights());
  }

  void write_json(const std::string& name, const json& contents) const {
    tool::write_file(folder / name, contents.dump(2));
  }

  /// On the tests' own device, unless `arch` is given.
  Ending generate(const std::string& words, const std::string& arch = {}) const {
    const std::string where = device().is_simulated() ? "sim" : "cuda";
    return run("llama", ". " + words,
               "HEDDLE_DEVICE=" + where + " HEDDLE_ARCH=" + (arch.empty() ? to_string(device().target().arch) : arch));
  }

  std::string logits(const std::string& words, const std::string& arch = {}) const {
    const Ending ending = generate("--logits logits " + words, arch);
    INFO(ending.err);
    REQUIRE(ending.status == 0);
    return read("logits");
  }

  void check_refused(const std::string& words, const std::vector<std::string>& parts, SourceLine at = {}) const {
    const Ending ending = run("llama", ". " + words);
    CHECK(ending.status == 1);
    CHECK(ending.out.empty());
    check_mentions(ending.err, parts, at);
  }
};

void check_model(const Model& model, int prompt_length, int new_tokens, const std::string& arch = {}) {
  CAPTURE(model.hidden, model.dim, prompt_length, arch);
  HostModel host(model);
  Numbers expected;
  std::string words = "-n " + std::to_string(new_tokens);
  for (const double token : random_integers(prompt_length, 0, model.vocabulary - 1)) {
    words += " " + std::to_string(std::lround(token));
    expected = host.logits_after(static_cast<int>(token));
  }
  const Checkpoint checkpoint(model);
  const std::string bytes = checkpoint.logits(words, arch);
  REQUIRE(bytes.size() == sizeof(float) * new_tokens * model.vocabulary);
  std::istringstream printed(checkpoint.read("stdout"));
  for (int step = 0; step < new_tokens; ++step) {
    std::vector<float> found(model.vocabulary);
    std::memcpy(found.data(), &bytes[sizeof(float) * step * model.vocabulary], sizeof(float) * model.vocabulary);
    CHECK(relative_error({found.begin(), found.end()}, expected) < (model.type == f16 ? 3e-3 : 2e-2));
    int token = -1;
    printed >> token;
    REQUIRE(token == std::ranges::max_element(found) - found.begin());
    expected = host.logits_after(token);
  }
  check_mentions(checkpoint.read("stderr"), {"loading weights: 100%", "tokens/s"});
}

}  // namespace

TEST_CASE("llama gives the logits of plain host code") {
  check_model({}, 21, 4);
  check_model({.intermediate = 2312, .layers = 1, .is_tied = true, .type = f16}, 1, 3);
  // More keys than attention loads at once.
  check_model({.hidden = 16, .intermediate = 16, .layers = 1, .heads = 1, .kv_heads = 1, .dim = 96}, 620, 2);
}

TEST_CASE("llama runs with no TMA and no dependent launch") { check_model({.intermediate = 2312}, 5, 2, "sm_86"); }

TEST_CASE("llama reads a checkpoint the same however it was saved") {
  const Model model{.layers = 1};
  const Checkpoint checkpoint(model);
  const std::string expected = checkpoint.logits("-n 1 7 8 9");

  // The newest names, with Windows' byte order mark and line ends.
  json config = model.config();
  config["rope_parameters"] = config["rope_scaling"];
  config["rope_parameters"]["rope_theta"] = 500;
  config["dtype"] = "float32";
  for (const char* old : {"rope_scaling", "rope_theta", "torch_dtype"}) config.erase(old);
  std::string text = "\xEF\xBB\xBF";
  for (const char letter : config.dump(2)) text += letter == '\n' ? std::string("\r\n") : std::string(1, letter);
  tool::write_file(checkpoint.folder / "config.json", text);

  // Two shards, in f32.
  std::map<std::string, HostTensors> shards;
  json index;
  for (const auto& [name, tensor] : model.weights()) {
    const std::string shard = name.find("k_proj") == std::string::npos ? "a.safetensors" : "b.safetensors";
    HostTensor& wide = shards[shard][name] = HostTensor(f32, tensor.shape);
    for (int64_t i = 0; i < tensor.size(); ++i) wide.set(i, tensor[i]);
    index["weight_map"][name] = shard;
  }
  for (const auto& [name, tensors] : shards) checkpoint.write(name, tensors);
  checkpoint.write_json("model.safetensors.index.json", index);
  std::filesystem::remove(checkpoint.folder / "model.safetensors");
  CHECK((checkpoint.logits("-n 1 '[7, 08]' 9") == expected));

  std::filesystem::remove(checkpoint.folder / "b.safetensors");
  checkpoint.check_refused("1", {"b.safetensors is missing"});
}

TEST_CASE("llama takes either of two tied tensors, and a head that is stored though tied") {
  const Model tied{.layers = 1, .is_tied = true};
  const Checkpoint checkpoint(tied);
  const std::string expected = checkpoint.logits("-n 1 7");
  HostTensors weights = tied.weights();
  weights["lm_head.weight"] = weights.extract("model.embed_tokens.weight").mapped();
  checkpoint.write("model.safetensors", weights);
  CHECK((checkpoint.logits("-n 1 7") == expected));

  const Model untied{.layers = 1};
  checkpoint.write("model.safetensors", untied.weights());
  CHECK((checkpoint.logits("-n 1 7") == Checkpoint(untied).logits("-n 1 7")));
}

TEST_CASE("llama repeats a seed's draws, and stops at the end of the text or of the cache") {
  const Checkpoint checkpoint({.layers = 1});
  const std::string words = "3 -n 9 --cache 4 --temperature 2 --top-k 50 --top-p 0.9 --seed ";
  const Ending full = checkpoint.generate(words + "5");
  CHECK(std::ranges::count(full.out, '\n') == 4);
  check_mentions(full.err, {"KV cache is full"});
  CHECK(checkpoint.generate(words + "6").out != full.out);
  checkpoint.write_json("generation_config.json", {{"eos_token_id", {1000, std::stoi(full.out)}}});
  CHECK(checkpoint.generate(words + "5").out == full.out.substr(0, full.out.find('\n') + 1));
}

TEST_CASE("llama names what it lacks, and what is missing") {
  const Model model;
  const Checkpoint checkpoint(model);
  checkpoint.check_refused("1 2 3 --cache 2", {"3 tokens", "holds 2"});
  checkpoint.check_refused("1 Hello", {"'Hello'", "text.py"});
  checkpoint.check_refused("''", {"empty"});
  checkpoint.check_refused("101", {"token 101", "vocabulary"});
  for (const auto& [patch, parts] : std::vector<std::pair<const char*, std::vector<std::string>>>{
           {R"({"architectures": ["Qwen2ForCausalLM"]})", {"config.json", "Qwen2ForCausalLM"}},
           {R"({"rope_scaling": {"rope_type": null, "type": "yarn"}})", {"yarn", "llama3"}},
           {R"({"attention_bias": true})", {"attention_bias"}},
           {R"({"quantization_config": {"bits": 4}})", {"quantization_config"}},
           {R"({"hidden_size": null})", {"hidden_size is missing"}},
           {R"({"intermediate_size": 144})", {"gate_proj", "[136, 72]", "[144, 72]"}},
           {R"({"num_hidden_layers": 3})", {"lacks model.layers.2.input_layernorm.weight"}}}) {
    json config = model.config();
    config.merge_patch(json::parse(patch));
    checkpoint.write_json("config.json", config);
    checkpoint.check_refused("1", parts);
  }
  checkpoint.write_json("config.json", model.config());
  std::filesystem::resize_file(checkpoint.folder / "model.safetensors", 20000);
  checkpoint.check_refused("1", {"model.safetensors", "cut short"});
  tool::write_file(checkpoint.folder / "model.safetensors", "version 1 of a pointer\n");
  checkpoint.check_refused("1", {"Git LFS"});
}
