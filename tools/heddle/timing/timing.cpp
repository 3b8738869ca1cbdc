#include "tools/heddle/timing/timing.h"

#include <algorithm>

#include "heddle/dsl.h"
#include "runtime/support.h"
#include "src/jit/timing.h"

namespace heddle::tool {

namespace {

constexpr int64_t kBeyondL2 = int64_t{192} << 20;

}  // namespace

Runner make_runner(const Problem& problem, const Device& device, const Tensors& tensors) {
  const Dispatcher& dispatcher = problem.dispatcher;
  const Buffer scratch =
      device.allocate(u8, {dispatcher.scratch_bytes(device, {}, dispatcher.arrange(tensors, problem.keys))});
  return [&problem, device, scratch](const Stream& stream, const Tensors& given) {
    problem.launch(device, {.stream = stream, .scratch = scratch.data, .scratch_bytes = scratch.size()}, given);
  };
}

std::vector<double> race(const Device& device, const std::vector<Runner>& contenders,
                         const std::vector<Resident>& sets) {
  std::vector<jit::Contender> on_sets;
  on_sets.reserve(contenders.size());
  for (const Runner& runner : contenders)
    on_sets.emplace_back([&](const Stream& stream, size_t set) { runner(stream, sets[set].tensors); });
  return jit::race(device, on_sets, sets.size());
}

std::vector<Resident> rotating_sets(Problem& problem, const Device& device) {
  std::vector<Resident> sets{problem.upload(device)};
  while (sets.size() < jit::sets_beyond_l2(sets[0].bytes)) sets.push_back(problem.upload(device));
  return sets;
}

Runner memory_ceiling(const Device& device, int64_t bytes) {
  constexpr int kThreads = 256, kWords = 4, kPieceWords = 1 << 22;
  const Kernel kernel = record("memory_ceiling", device.target(), [&](Signature& sig) {
    const Value n = sig.dim("n", {.multiple_of = kWords, .type = i64});
    const View x = sig.input("x", u32, {n}, {.alignment = 16});
    const View y = sig.output("y", u32, {n}, {.alignment = 16});
    block(kThreads, {.per_sm = 8});
    grid(ceil_div(n, kThreads * kWords));
    const Value first = (block_index().to(i64) * kThreads + thread_index()) * kWords;
    std::vector<Value> words;
    for (const Value& word : x.load_run({first}, kWords)) words.push_back(word + 1);
    y.store_run({first}, words);
  });
  HostTensor data(u32, {kPieceWords});
  data.fill_random(1, 1e9);
  const Buffer x = device.allocate(u32, {detail::round_up(std::max(bytes, kBeyondL2) / 8 + kWords, kPieceWords)});
  for (int64_t first = 0; first < x.size(); first += kPieceWords) {
    Buffer piece = x;
    static_cast<Tensor&>(piece) = x.slice(0, first, kPieceWords);
    piece.write_bytes(data.bytes);
  }
  return [run = compile(kernel, device), x, y = device.allocate(u32, x.shape()),
          words = detail::round_up(bytes / 8, kWords),
          next = std::make_shared<int64_t>()](const Stream& stream, const Tensors&) {
    if (*next + words > x.size()) *next = 0;
    run(stream, x.slice(0, *next, words), y.slice(0, *next, words));
    *next += words;
  };
}

}  // namespace heddle::tool
