// A kernel that only reads. Its rate is the ceiling for work whose time is that of its reads, such as decoding.

#include "heddle/heddle.h"

namespace hd = heddle;

namespace {

constexpr int kThreads = 256, kWords = 4, kLoads = 4;

hd::Kernel read_all(const hd::Target& target) {
  return hd::record("read_all", target, [](hd::Signature& sig) {
    const hd::Value n = sig.dim("n", {.multiple_of = kWords});
    const hd::View words = sig.input("words", hd::i32, {n}, {.alignment = 16});
    const hd::View found = sig.output("found", hd::i32, {1});
    hd::block(kThreads);
    hd::grid(hd::ceil_div(n, kThreads * kWords * kLoads));
    hd::wait_for_previous_kernel();
    hd::release_next_kernel();
    hd::Var sum(0);
    for (int load = 0; load < kLoads; ++load) {
      const hd::Value first = ((hd::block_index() * kLoads + load) * kThreads + hd::thread_index()) * kWords;
      for (const hd::Value& word : words.load_run({first}, kWords)) sum ^= word;
    }
    // A store that is hardly ever made keeps the loads from being dropped.
    found.atomic(hd::Combine::exchange, {0}, sum, {.when = sum == 1});
  });
}

const hd::Export kReadAll("read_all", read_all);

}  // namespace
