// The host's time for a call of `gemm` with a count of rows that it has not seen, as in a server: each m from 1 to 8192
// comes once, in a random order, on one weight.

#include <numeric>
#include <random>
#include <set>

#include "heddle/kernels.h"
#include "tools/benchmarks/raw_launch.h"

namespace {

using namespace benchmarks;

constexpr int64_t kMostRows = 8192, kWidth = 4096;

void measure() {
  const hd::Device device = current_gpu();
  const hd::Buffer a = device.allocate(hd::bf16, {kMostRows, kWidth}), b = device.allocate(hd::bf16, {kWidth, kWidth}),
                   c = device.allocate(hd::bf16, {kMostRows, kWidth});
  for (const hd::Buffer& input : {a, b}) input.fill_bytes(0);
  std::vector<int64_t> sizes(kMostRows);
  std::iota(sizes.begin(), sizes.end(), 1);
  std::shuffle(sizes.begin(), sizes.end(), std::mt19937(sizes.size()));
  const hd::LaunchOptions options{.stream = device.create_stream()};
  const auto multiply = [&](int64_t m) { hd::gemm(device, options, a.slice(0, 0, m), b, c.slice(0, 0, m)); };

  // The medians leave out the few batches in which a kernel is compiled.
  std::vector<std::vector<double>> times(2);
  for (size_t first = 0; first + kBatch <= sizes.size(); first += kBatch) {
    times[1].push_back(microseconds_each(device, [&](int index) { multiply(sizes[first + index]); }));
    times[0].push_back(microseconds_each(device, [&](int) { multiply(sizes[0]); }));
  }
  const hd::Dispatcher dispatcher(hd::operation_named("gemm"), device.target());
  std::set<std::string> kernels;
  for (const int64_t m : sizes) {
    const hd::Tensors tensors{{"a", a.slice(0, 0, m)}, {"b", b}, {"c", c.slice(0, 0, m)}};
    for (const hd::Call& call : dispatcher.calls(dispatcher.arrange(tensors))) kernels.insert(call.id);
  }
  std::printf("%s, %zu kernels\n", device.name().c_str(), kernels.size());
  print_times({"one size again and again", "a size not seen before"}, times);
}

}  // namespace

int main() try { measure(); } catch (const std::exception& error) {
  std::fprintf(stderr, "new_size_cost: %s\n", error.what());
  return 2;
}
