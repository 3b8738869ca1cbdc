// The host's time for one launch of an artifact, beside that of a raw cuLaunchKernelEx whose parameters are ready.
// It uses heddle::runtime alone.
//
//   heddle compile plain_gemm --emit artifact -o gemm.heddle && launch_cost gemm.heddle

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

#include "heddle/runtime.h"

namespace {

namespace hd = heddle;

/// A batch stays well within the driver's queue, so that the host never waits for the GPU.
constexpr int kBatch = 200, kRounds = 301;
constexpr int64_t kExtent = 128, kAddresses = 4096;

#define HEDDLE_QUOTE(name) #name
#define HEDDLE_DRIVER(name) \
  reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), HEDDLE_QUOTE(name)))

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw hd::Error("a driver call failed with error " + std::to_string(result));
}

/// The function, grid and parameters that `launch` gives the driver. Their graph lasts as long as the process.
template <class Work>
CUDA_KERNEL_NODE_PARAMS captured(CUstream stream, const Work& launch) {
  CUgraph graph = nullptr;
  check(HEDDLE_DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  launch();
  check(HEDDLE_DRIVER(cuStreamEndCapture)(stream, &graph));
  CUgraphNode node = nullptr;
  size_t count = 1;
  check(HEDDLE_DRIVER(cuGraphGetNodes)(graph, &node, &count));
  CUDA_KERNEL_NODE_PARAMS parameters{};
  check(HEDDLE_DRIVER(cuGraphKernelNodeGetParams)(node, &parameters));
  return parameters;
}

template <class Work>
double microseconds_each(const hd::Device& device, const Work& launch) {
  device.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < kBatch; ++repeat) launch();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kBatch;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(const char* path) {
  const hd::Device device = hd::open_gpu();
  CUcontext context = nullptr;
  check(HEDDLE_DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
  check(HEDDLE_DRIVER(cuCtxSetCurrent)(context));
  const hd::Executable run = hd::load(hd::Artifact::from_file(path), device);
  std::vector<hd::Buffer> buffers;
  for (const hd::Plan::Parameter& parameter : run.plan().parameters)
    buffers.emplace_back(device.allocate(parameter.type, hd::Shape(parameter.extents.size(), kExtent))).fill_bytes(0);
  if (buffers.size() != 3) throw hd::Error("the kernel must take three tensors, as a GEMM does");

  const hd::Stream stream = device.create_stream();
  const auto ours = [&] { run(stream, buffers[0], buffers[1], buffers[2]); };
  const CUDA_KERNEL_NODE_PARAMS ready = captured(stream.handle(), ours);
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{ready.gridDimX,
                              ready.gridDimY,
                              ready.gridDimZ,
                              ready.blockDimX,
                              1,
                              1,
                              ready.sharedMemBytes,
                              stream.handle(),
                              &early,
                              run.plan().dependent_launch};
  const auto launch_kernel = HEDDLE_DRIVER(cuLaunchKernelEx);
  const auto raw = [&] { check(launch_kernel(&config, ready.func, ready.kernelParams, nullptr)); };

  const hd::Buffer wide = device.allocate(buffers[0].type, {3 * kExtent + kAddresses, kExtent});
  wide.fill_bytes(0);
  std::array<hd::Tensor, 3> moving;
  moving.fill(wide.slice(0, 0, kExtent));
  int64_t turn = 0;
  const auto moved = [&] {
    ++turn;
    for (int64_t index = 0; index < 3; ++index)
      moving[index].data =
          static_cast<char*>(wide.data) + (turn % kAddresses + index * kExtent) * kExtent * wide.type.bytes();
    run(stream, moving[0], moving[1], moving[2]);
  };
  // More strides than a kernel remembers launches, so that each launch checks and encodes afresh.
  hd::Tensor spread = wide.slice(0, 0, kExtent);
  const auto reshaped = [&] {
    spread.strides[0] = kExtent + ++turn % 499 * 8;
    run(stream, spread, buffers[1], buffers[2]);
  };

  std::array<std::vector<double>, 4> times;
  for (int step = 0; step < kRounds * 4; ++step) {
    const int which = (step + step / 4) % 4;
    if (which == 0) times[0].push_back(microseconds_each(device, raw));
    if (which == 1) times[1].push_back(microseconds_each(device, ours));
    if (which == 2) times[2].push_back(microseconds_each(device, moved));
    if (which == 3) times[3].push_back(microseconds_each(device, reshaped));
  }
  std::printf("%s, %s with %zu tensor maps\n", device.name().c_str(), run.name().c_str(),
              run.plan().tensor_maps.size());
  const std::array names{"raw cuLaunchKernelEx", "the same arguments", "three new addresses", "a new stride"};
  for (size_t which = 0; which < times.size(); ++which)
    std::printf("%-24s %.3f us  %.3f\n", names[which], median(times[which]), median(times[which]) / median(times[0]));
}

}  // namespace

int main(int count, char** words) {
  try {
    if (count != 2) throw hd::Error("give the path of one artifact");
    measure(words[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "launch_cost: %s\n", error.what());
    return 2;
  }
}
