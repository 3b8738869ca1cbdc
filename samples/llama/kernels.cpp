// What is fused before and after each matrix-vector product.

#include "samples/llama/kernels.h"

#include "samples/llama/matvec.h"

namespace llama {

namespace {

/// The product of a matrix of `rows` with the normalized residual stream.
Matvec normalized_product(hd::Signature& sig, const Config& config, int rows) {
  const hd::View x = sig.input("x", hd::f32, {config.hidden}, kAligned);
  const hd::View norm = sig.input("norm", config.type, {config.hidden}, kAligned);
  return {.matrix = sig.input("matrix", config.type, {rows, config.hidden}, kAligned),
          .load_vector = [=](const hd::Value& column) { return x.load_run({column}, kVector); },
          .norm = norm,
          .eps = config.eps};
}

/// A product that is added to the residual stream. One thread adds to each element, so the order is fixed.
Matvec residual_product(hd::Signature& sig, const Config& config, int cols) {
  const hd::View matrix = sig.input("matrix", config.type, {config.hidden, cols}, kAligned);
  const hd::View x = sig.in_out("x", hd::f32, {config.hidden}, kAligned);
  return {.matrix = matrix, .prepare = [=](const hd::Value& row) -> Epilogue {
            return [=](const hd::Value& first, const hd::Value& second) {
              add_async({first, second}, x, {assume_multiple(row, 2)});
            };
          }};
}

}  // namespace

hd::View declare_cache(hd::Signature& sig, const std::string& name, const Config& config, const hd::Value& capacity) {
  return sig.in_out(name, config.type, {capacity, config.kv_heads, config.head_dim}, kAligned);
}

hd::Kernel project_qkv(const hd::Target& target, const Config& config) {
  return hd::record("project_qkv", target, [&](hd::Signature& sig) {
    const int half = config.head_dim / 2;
    Matvec matvec = normalized_product(sig, config, (config.heads + 2 * config.kv_heads) * config.head_dim);
    const hd::Value capacity = sig.dim("capacity");
    const hd::View position = sig.input("position", hd::i32, {1});
    const hd::View cosines = sig.input("cos", hd::f32, {capacity, half});
    const hd::View sines = sig.input("sin", hd::f32, {capacity, half});
    const hd::View q = sig.output("q", hd::f32, {config.heads, config.head_dim});
    const hd::View k_cache = declare_cache(sig, "k_cache", config, capacity);
    const hd::View v_cache = declare_cache(sig, "v_cache", config, capacity);
    matvec.pair_distance = half;
    matvec.prepare = [&](const hd::Value& row) -> Epilogue {
      const hd::Value head = row / config.head_dim;
      const hd::Value pair = row % config.head_dim;
      const hd::Value token = position.load({0});
      const hd::Value is_rotated = head < config.heads + config.kv_heads;
      const hd::Value cos = cosines.load({token, pair}, {.when = is_rotated, .fill = 1});
      const hd::Value sin = sines.load({token, pair}, {.when = is_rotated});
      return [=, &config](const hd::Value& first, const hd::Value& second) {
        // Views clip, so each of these stores only the heads that are its own.
        const auto store = [&](const hd::View& heads, int first_head) {
          heads.store({head - first_head, pair}, (first * cos - second * sin).to(heads.type));
          heads.store({head - first_head, pair + half}, (second * cos + first * sin).to(heads.type));
        };
        store(q, 0);
        store(k_cache[token], config.heads);
        store(v_cache[token], config.heads + config.kv_heads);
      };
    };
    record_matvec(matvec);
  });
}

hd::Kernel project_out(const hd::Target& target, const Config& config) {
  return hd::record("project_out", target, [&](hd::Signature& sig) {
    const int cols = config.heads * config.head_dim;
    const hd::View outputs = sig.input("partial_outputs", config.type, {kSplits, cols}, kAligned);
    const hd::View lse = sig.input("partial_lse", hd::f32, {config.heads, kSplits}, kAligned);
    Matvec matvec = residual_product(sig, config, cols);
    // The splits' outputs are averaged, each by its share of the softmax's sum.
    matvec.load_vector = [&](const hd::Value& column) {
      const Values logs = lse.load_run({column / config.head_dim, 0}, kSplits);
      hd::Var greatest(logs[0]);
      for (const hd::Value& each : logs) greatest = max(greatest, each);
      hd::Var total(0.0F);
      std::vector<hd::Var> sums(kVector, hd::Var(0.0F));
      for (int split = 0; split < kSplits; ++split) {
        const hd::Value weight = hd::approx::exp2(logs[split] - greatest);
        const Values part = convert(outputs.load_run({split, column}, kVector), hd::f32);
        for (int index = 0; index < kVector; ++index) sums[index] = fma(weight, part[index], sums[index]);
        total += weight;
      }
      Values merged;
      for (const hd::Var& sum : sums) merged.push_back(sum * hd::approx::reciprocal(total));
      return merged;
    };
    record_matvec(matvec);
  });
}

hd::Kernel project_gate_up(const hd::Target& target, const Config& config) {
  return hd::record("project_gate_up", target, [&](hd::Signature& sig) {
    Matvec matvec = normalized_product(sig, config, 2 * config.intermediate);
    const hd::View activations = sig.output("activations", config.type, {config.intermediate});
    matvec.pair_distance = config.intermediate;
    matvec.prepare = [&](const hd::Value& row) -> Epilogue {
      return [=](const hd::Value& gate, const hd::Value& up) {
        activations.store({row}, (gate * hd::approx::reciprocal(1 + hd::approx::exp(-gate)) * up).to(activations.type));
      };
    };
    record_matvec(matvec);
  });
}

hd::Kernel project_down(const hd::Target& target, const Config& config) {
  return hd::record("project_down", target, [&](hd::Signature& sig) {
    const hd::View activations = sig.input("activations", config.type, {config.intermediate}, kAligned);
    Matvec matvec = residual_product(sig, config, config.intermediate);
    matvec.load_vector = [&](const hd::Value& column) {
      return convert(activations.load_run({column}, kVector), hd::f32);
    };
    record_matvec(matvec);
  });
}

hd::Kernel project_head(const hd::Target& target, const Config& config) {
  return hd::record("project_head", target, [&](hd::Signature& sig) {
    Matvec matvec = normalized_product(sig, config, config.vocabulary);
    const hd::View logits = sig.output("logits", hd::f32, {1, config.vocabulary});
    matvec.prepare = [&](const hd::Value& row) -> Epilogue {
      return [=](const hd::Value& first, const hd::Value& second) { logits.store_run({0, row}, {first, second}); };
    };
    record_matvec(matvec);
  });
}

hd::Kernel advance(const hd::Target& target, const Config& config) {
  return hd::record("advance", target, [&](hd::Signature& sig) {
    constexpr int kThreads = 512;
    const hd::View drawn = sig.input("token", hd::i64, {1});
    const hd::View embedding = sig.input("embedding", config.type, {config.vocabulary, config.hidden}, kAligned);
    const hd::View position = sig.in_out("position", hd::i32, {1});
    const hd::View sequence = sig.in_out("sequence", hd::i32, {sig.dim("length")});
    const hd::View x = sig.output("x", hd::f32, {config.hidden}, kAligned);
    hd::block(kThreads);
    hd::wait_for_previous_kernel();
    const hd::Value token = drawn.load({0}).to(hd::i32);
    hd::if_(hd::thread_index() == 0, [&] { sequence.store({position.atomic(hd::Combine::add, {0}, 1) + 1}, token); });
    for (int first = 0; first < config.hidden; first += kThreads * kVector) {
      const hd::Value column = hd::thread_index() * kVector + first;
      x.store_run({column}, convert(embedding.load_run({token, column}, kVector), hd::f32));
    }
  });
}

hd::Kernel embed(const hd::Target& target, const Config& config) {
  return hd::record("embed", target, [&](hd::Signature& sig) {
    const hd::Value count = sig.dim("count");
    const hd::View tokens = sig.input("tokens", hd::i32, {count});
    const hd::View embedding = sig.input("embedding", config.type, {config.vocabulary, config.hidden}, kAligned);
    const hd::View rows = sig.output("rows", config.type, {count, config.hidden}, kAligned);
    hd::block(128);
    hd::grid(count);
    copy(embedding[tokens.load({hd::block_index()})], rows[hd::block_index()]);
  });
}

}  // namespace llama
