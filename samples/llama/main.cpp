// llama FOLDER ID...: continues a prompt of token ids, and prints the new ones, one on each line.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <sstream>

#include "samples/llama/generator.h"

namespace llama {

namespace {

/// The host looks at the tokens this often, to print them and to stop at the end of the text.
constexpr int kTokensPerLook = 32, kUsualCapacity = 8192;

struct Arguments {
  std::string folder, device, logits_file;
  std::vector<std::string> words;
  int new_tokens = 128;
  bool random_weights = false, ignore_eos = false;
  GeneratorOptions generator{.sampling = {.temperature = 0}};
};

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The bytes a second of a kernel that only reads.
double read_ceiling(const hd::Device& device) {
  constexpr int kRuns = 20;
  const hd::Buffer words = device.allocate(hd::i32, {1 << 28});
  const hd::Buffer found = device.allocate(hd::i32, {1});
  words.fill_bytes(0x5a);
  const auto read = [&](int runs) {
    for (int run = 0; run < runs; ++run)
      hd::run(hd::operation_named("read_all"), device, {}, {{"words", words}, {"found", found}});
    return device.record_event({});
  };
  const hd::Event start = read(kRuns);
  return 1e3 * kRuns * static_cast<double>(words.span_bytes()) / device.milliseconds(start, read(kRuns));
}

void report_speed(const hd::Device& device, const Config& config, const Weights& weights, double mean_length,
                  double seconds) {
  const double cache_bytes = mean_length * config.layers * 2 * config.kv_heads * config.head_dim * config.type.bytes();
  const double rate = (static_cast<double>(weights.bytes_per_token()) + cache_bytes) / seconds;
  std::fprintf(stderr, "decode: %.4g tokens/s, %.4g ms a token, on %s\n", 1 / seconds, 1e3 * seconds,
               device.name().c_str());
  if (device.is_simulated()) return;
  const double ceiling = read_ceiling(device);
  std::fprintf(stderr, "weights and KV cache: %.0f GB/s, %.3f of the read ceiling of %.0f GB/s\n", rate / 1e9,
               rate / ceiling, ceiling / 1e9);
}

std::vector<int> parse_prompt(const std::vector<std::string>& words) {
  std::vector<int> prompt;
  for (std::string word : words) {
    std::ranges::replace_if(word, [](char mark) { return mark == ',' || mark == '[' || mark == ']'; }, ' ');
    std::istringstream numbers(word + " ");
    for (int token = 0; numbers >> token;) prompt.push_back(token);
    if (!numbers.eof()) throw hd::Error("'" + word + "' is no list of token ids; text.py takes text");
  }
  if (prompt.empty()) throw hd::Error("the prompt is empty");
  return prompt;
}

void check_prompt(const std::vector<int>& prompt, const Config& config, int capacity) {
  const std::string most = "the model takes " + std::to_string(config.max_positions);
  if (capacity > config.max_positions) throw hd::Error("--cache is " + std::to_string(capacity) + ", but " + most);
  if (std::ssize(prompt) > capacity) {
    throw hd::Error("the prompt has " + std::to_string(prompt.size()) + " tokens, but the KV cache holds " +
                    std::to_string(capacity) + "; --cache sets that, and " + most);
  }
  for (const int token : prompt) {
    if (token < 0 || token >= config.vocabulary)
      throw hd::Error("token " + std::to_string(token) + " is not in the vocabulary of " +
                      std::to_string(config.vocabulary));
  }
}

/// Prints tokens, and says whether the text goes on.
bool print_tokens(const std::vector<int>& tokens, const std::vector<int64_t>& stop_tokens) {
  for (const int token : tokens) {
    if (token < 0) throw hd::Error("the logits are NaN; perhaps the weights are damaged, or overflow f16");
    std::cout << token << '\n' << std::flush;
    if (std::ranges::count(stop_tokens, token) > 0) return false;
  }
  return true;
}

void generate(Arguments arguments) {
  Config config = read_config(arguments.folder);
  if (arguments.ignore_eos) config.stop_tokens.clear();
  int& capacity = arguments.generator.capacity;
  if (capacity == 0) capacity = std::min(kUsualCapacity, config.max_positions);
  const std::vector<int> prompt = parse_prompt(arguments.words);
  check_prompt(prompt, config, capacity);
  const int prompt_length = static_cast<int>(prompt.size());
  const int most = std::min(arguments.new_tokens, capacity + 1 - prompt_length);
  std::ofstream logits;
  if (!arguments.logits_file.empty()) {
    logits.open(arguments.logits_file, std::ios::binary);
    if (!logits) throw hd::Error(arguments.logits_file + " cannot be written");
  }

  const hd::Device device = hd::open_device(arguments.device);
  const Weights weights =
      arguments.random_weights ? random_weights(device, config) : load_weights(device, config, arguments.folder);
  std::optional<Generator> generator;
  std::vector<int> tokens;
  const double first_seconds = seconds_of([&] {
    generator.emplace(device, config, weights, arguments.generator);
    generator->prefill(prompt);
    tokens = generator->generate(1);
  });
  std::fprintf(stderr, "kernels, prefill and the first token: %.3g s\n", first_seconds);

  int count = 1;
  double seconds = 0;
  while (true) {
    if (logits.is_open()) {
      const std::vector<uint8_t> bytes = generator->logits().read_bytes();
      if (!logits.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush())
        throw hd::Error(arguments.logits_file + " cannot be written");
    }
    if (!print_tokens(tokens, config.stop_tokens)) break;
    if (count == most) {
      if (most < arguments.new_tokens) std::cerr << "stopped, since the KV cache is full; --cache sets its size\n";
      break;
    }
    const int burst = logits.is_open() || device.is_simulated() ? 1 : std::min(kTokensPerLook, most - count);
    seconds += seconds_of([&] { tokens = generator->generate(burst); });
    count += burst;
  }
  if (count > 1) report_speed(device, config, weights, prompt_length + count / 2.0, seconds / (count - 1));
}

int run(int argc, char** argv) {
  Arguments arguments;
  hd::SampleOptions& sampling = arguments.generator.sampling;
  CLI::App app("Continues a prompt of token ids with a Llama-family model, and prints the new ones.");
  app.option_defaults()->always_capture_default();
  app.add_option("folder", arguments.folder, "Holds config.json and the safetensors files")->required();
  app.add_option("prompt", arguments.words, "Token ids, with spaces or commas")->required();
  app.add_option("-n,--new-tokens", arguments.new_tokens, "The most to generate")->check(CLI::Range(1, INT32_MAX));
  app.add_option("--temperature", sampling.temperature, "0 is greedy")->check(CLI::Range(0.0, 1e6));
  app.add_option("--top-k", sampling.top_k, "0 keeps all")->check(CLI::Range(0, INT32_MAX));
  app.add_option("--top-p", sampling.top_p, "1 keeps all")->check(CLI::Range(0.0, 1.0));
  app.add_option("--seed", arguments.generator.seed, "For the draws");
  app.add_option("--cache", arguments.generator.capacity, "The KV cache's tokens; 0 is the model's limit, up to 8192")
      ->check(CLI::Range(0, INT32_MAX - 1));
  app.add_option("--device", arguments.device, "cuda, cuda:N or sim");
  app.add_option("--logits", arguments.logits_file, "Write each new token's logits to this file, as raw f32");
  app.add_flag("--ignore-eos", arguments.ignore_eos, "Go on past the end of the text");
  app.add_flag("--random-weights", arguments.random_weights, "Read only config.json, to time a model");
  CLI11_PARSE(app, argc, argv);
  generate(arguments);
  return 0;
}

}  // namespace

}  // namespace llama

int main(int argc, char** argv) {
  try {
    return llama::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "llama: %s\n", error.what());
    return 1;
  }
}
