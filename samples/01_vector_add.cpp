// A first kernel: each thread adds one pair of elements.

#include "samples/samples.h"

namespace samples {

hd::Kernel vector_add(const hd::Target& target, hd::DType type) {
  return hd::record("vector_add", target, [&](hd::Signature& sig) {
    auto n = sig.dim("n");  // Read from the tensors at each launch, so one compile serves every size.
    auto x = sig.input("x", type, {n});
    auto y = sig.input("y", type, {n});
    auto z = sig.output("z", type, {n});

    constexpr int kThreads = 256;
    hd::block(kThreads);
    hd::grid(hd::ceil_div(n, kThreads));

    // Views know their bounds: past the end, a load gives 0 and a store does nothing.
    auto i = hd::block_index() * kThreads + hd::thread_index();
    z.store({i}, x.load({i}) + y.load({i}));
  });
}

}  // namespace samples
