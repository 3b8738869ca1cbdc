// The weights, from safetensors files to the device.

#include <cmath>
#include <cstring>
#include <iostream>
#include <map>

#include "samples/llama/json.h"
#include "samples/llama/model.h"

namespace llama {

namespace {

namespace fs = std::filesystem;

/// A tensor of the checkpoint.
struct Part {
  std::string name;
  hd::Shape shape;
};

/// Makes one buffer of some parts, stacked along their first dimension.
using Stacker = std::function<hd::Buffer(const std::vector<Part>&)>;

constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

/// With tied embeddings, `embedding` and `head` may be one name.
Weights assemble(const Config& config, const std::string& embedding, const std::string& head, const Stacker& stack) {
  const int64_t hidden = config.hidden;
  const int64_t q_rows = int64_t{config.heads} * config.head_dim;
  const int64_t kv_rows = int64_t{config.kv_heads} * config.head_dim;
  Weights weights{.embedding = stack({{embedding, {config.vocabulary, hidden}}})};
  for (int index = 0; index < config.layers; ++index) {
    const auto part = [&](const std::string& name, const hd::Shape& shape) {
      return Part{"model.layers." + std::to_string(index) + "." + name + ".weight", shape};
    };
    weights.layers.push_back({
        .attention_norm = stack({part("input_layernorm", {hidden})}),
        .qkv = stack({part("self_attn.q_proj", {q_rows, hidden}), part("self_attn.k_proj", {kv_rows, hidden}),
                      part("self_attn.v_proj", {kv_rows, hidden})}),
        .out = stack({part("self_attn.o_proj", {hidden, q_rows})}),
        .mlp_norm = stack({part("post_attention_layernorm", {hidden})}),
        .gate_up = stack(
            {part("mlp.gate_proj", {config.intermediate, hidden}), part("mlp.up_proj", {config.intermediate, hidden})}),
        .down = stack({part("mlp.down_proj", {hidden, config.intermediate})}),
    });
  }
  weights.final_norm = stack({{"model.norm.weight", {hidden}}});
  weights.head = head == embedding ? weights.embedding : stack({{head, {config.vocabulary, hidden}}});
  return weights;
}

hd::Shape stacked_shape(const std::vector<Part>& parts) {
  hd::Shape shape = parts[0].shape;
  for (size_t index = 1; index < parts.size(); ++index) shape[0] += parts[index].shape[0];
  return shape;
}

/// Each file is 8 bytes that give the length of a JSON header, that header, and the tensors' bytes.
class Checkpoint {
 public:
  explicit Checkpoint(const fs::path& folder) : folder_(folder) {
    const fs::path single = folder / "model.safetensors";
    const fs::path index = folder / "model.safetensors.index.json";
    if (exists(single)) {
      add_file(single);
    } else if (exists(index)) {
      std::map<std::string, std::string> shards;
      read_json(index, [&](const Json& json) { json.at("weight_map").get_to(shards); });
      for (const auto& [name, shard] : shards) {
        if (!entries_.contains(name)) add_file(folder / shard);
      }
    } else {
      throw hd::Error(folder.string() + " has neither model.safetensors nor model.safetensors.index.json");
    }
  }

  bool has(const std::string& name) const { return entries_.contains(name); }

  void check(const Part& part) const {
    const auto found = entries_.find(part.name);
    if (found == entries_.end()) throw hd::Error("the checkpoint in " + folder_.string() + " lacks " + part.name);
    const Entry& entry = found->second;
    const auto refuse = [&](const std::string& why) { throw hd::Error(entry.file.string() + ": " + part.name + why); };
    if (entry.type != "BF16" && entry.type != "F16" && entry.type != "F32")
      refuse(" is " + entry.type + ", but this sample takes BF16, F16 and F32");
    if (entry.shape != part.shape)
      refuse(" is " + hd::to_string(entry.shape) + ", but config.json makes it " + hd::to_string(part.shape));
    if (entry.start + hd::element_count(part.shape) * hd::parse_dtype(entry.type).bytes() > file_size(entry.file))
      refuse(" reaches past the end of the file, which was perhaps cut short");
  }

  /// Appends a part's elements, in a 16-bit `type`.
  void append(const Part& part, hd::DType type, std::vector<uint8_t>& bytes) const {
    const Entry& entry = entries_.at(part.name);
    const hd::DType stored = hd::parse_dtype(entry.type);
    const int64_t count = hd::element_count(part.shape);
    const size_t first = bytes.size();
    bytes.resize(first + count * stored.bytes());
    std::ifstream file(entry.file, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(entry.start));
    if (!file.read(reinterpret_cast<char*>(&bytes[first]), count * stored.bytes()))
      throw hd::Error(entry.file.string() + ": " + part.name + " cannot be read");
    for (int64_t index = 0; stored != type && index < count; ++index) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[first + index * stored.bytes()], stored.bytes());
      bits = hd::encode(type, hd::decode(stored, bits));
      std::memcpy(&bytes[first + index * type.bytes()], &bits, type.bytes());
    }
    bytes.resize(first + count * type.bytes());
  }

 private:
  struct Entry {
    fs::path file;
    std::string type;
    hd::Shape shape;
    uint64_t start = 0;
  };

  void add_file(const fs::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw hd::Error(path.string() + " is missing, or cannot be read");
    uint64_t length = 0;
    if (!file.read(reinterpret_cast<char*>(&length), sizeof length) || length > file_size(path) - sizeof length)
      throw hd::Error(path.string() + " is no safetensors file; a clone without Git LFS has only a pointer to it");
    std::string text(length, ' ');
    file.read(text.data(), static_cast<std::streamsize>(length));
    try {
      const Json header = Json::parse(text);
      for (const auto& [name, entry] : header.items()) {
        if (name == "__metadata__") continue;
        entries_[name] = {path, entry.at("dtype").get<std::string>(), entry.at("shape").get<hd::Shape>(),
                          sizeof length + length + entry.at("data_offsets").at(0).get<uint64_t>()};
      }
    } catch (const Json::exception& error) {
      throw hd::Error(path.string() + " has a damaged header: " + error.what());
    }
  }

  fs::path folder_;
  std::map<std::string, Entry> entries_;
};

hd::Kernel fill_randomly(const hd::Target& target, hd::DType type) {
  return hd::record("fill_randomly", target, [&](hd::Signature& sig) {
    const hd::Value n = sig.dim("n", {.type = hd::i64});
    const hd::View values = sig.output("values", type, {n});
    const hd::PhiloxGenerator random(sig.scalar("seed", hd::i32));
    hd::block(256);
    hd::grid(hd::ceil_div(n, 256));
    const hd::Value index = hd::block_in_grid() * 256 + hd::thread_index();
    values.store({index}, (random.normal(index) * sig.scalar("deviation", hd::f32)).to(type));
  });
}

}  // namespace

int64_t Weights::bytes_per_token() const {
  int64_t bytes = final_norm.span_bytes() + head.span_bytes();
  for (const Layer& layer : layers) {
    for (const hd::Buffer& each :
         {layer.attention_norm, layer.qkv, layer.out, layer.mlp_norm, layer.gate_up, layer.down})
      bytes += each.span_bytes();
  }
  return bytes;
}

Weights load_weights(const hd::Device& device, const Config& config, const fs::path& folder) {
  const Checkpoint checkpoint(folder);
  // Of two tied tensors, a checkpoint may hold either, or both.
  const std::string head = config.ties_embeddings && !checkpoint.has(kHead) ? kEmbedding : kHead;
  const std::string embedding = config.ties_embeddings && !checkpoint.has(kEmbedding) ? head : kEmbedding;

  // A first pass finds any fault before the long read begins.
  int64_t total = 0;
  assemble(config, embedding, head, [&](const std::vector<Part>& parts) {
    for (const Part& part : parts) checkpoint.check(part);
    total += hd::element_count(stacked_shape(parts));
    return hd::Buffer();
  });

  int64_t done = 0;
  std::vector<uint8_t> bytes;
  return assemble(config, embedding, head, [&](const std::vector<Part>& parts) {
    bytes.clear();
    for (const Part& part : parts) checkpoint.append(part, config.type, bytes);
    hd::Buffer buffer = device.allocate(config.type, stacked_shape(parts));
    buffer.write_bytes(bytes);
    const int64_t percent_before = 100 * done / total;
    done += buffer.size();
    if (100 * done / total > percent_before)
      std::cerr << "\rloading weights: " << 100 * done / total << '%' << (done == total ? "\n" : "");
    return buffer;
  });
}

Weights random_weights(const hd::Device& device, const Config& config) {
  const hd::Executable fill = hd::compile(fill_randomly(device.target(), config.type), device);
  int seed = 0;
  Weights weights =
      assemble(config, kEmbedding, config.ties_embeddings ? kEmbedding : kHead, [&](const std::vector<Part>& parts) {
        hd::Buffer buffer = device.allocate(config.type, stacked_shape(parts));
        const double deviation = buffer.rank == 1 ? 1 : 1 / std::sqrt(buffer.extents[1]);
        fill(hd::Stream(), hd::Tensor(buffer.data, buffer.type, {buffer.size()}), ++seed, deviation);
        return buffer;
      });
  device.synchronize();
  return weights;
}

}  // namespace llama
