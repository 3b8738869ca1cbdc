// Finding a GPU's target and its context.

#include <array>
#include <map>
#include <tuple>

#include "runtime/gpu.h"
#include "runtime/gpu_too_old.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

GpuIdentity identify(int ordinal, CUdevice device, std::optional<Arch> wanted) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "reading the GPU's properties");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "reading the GPU's name");
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const int capability = major * 10 + minor;
  const std::string about = format("GPU {} ({}) has compute capability {}.{}", ordinal, name.data(), major, minor);
  const std::optional<Arch> own = arch_for(capability);
  if (!own) fail<GpuTooOld>("{}, and Heddle needs 8.0 (Ampere) or later", about);

  Target target{.arch = wanted.value_or(*own),
                .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  // The clock is in kHz, and data moves on both its edges.
  target.memory_gb_per_second = static_cast<int>(int64_t{2} * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                                 attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8'000'000);
  if (wanted) {
    if (!runs_on(*wanted, CodeForm::ptx, capability))
      fail("{}, and cannot run code for {}; its own target is {}, and the simulator runs any", about, *wanted, *own);
    target.shared_bytes = std::min(target.shared_bytes, facts_of(*wanted).shared_bytes);
  }
  return {name.data(), capability, target};
}

/// A cluster stays within one group of SMs, and the groups differ from card to card. The driver tells how many fit only
/// for a kernel, so it is given an empty one. What it cannot tell stays 0.
void count_resident_clusters(CUcontext context, Target& target) {
  const Driver& api = driver();
  const InContext scope(context);
  const BesideCapture beside;
  const char* empty = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n";
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (api.cuModuleLoadDataEx(&module, empty, 0, nullptr, nullptr) != CUDA_SUCCESS) return;
  api.cuModuleGetFunction(&function, module, "empty");
  api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, target.shared_bytes);
  for (unsigned size = 1; size <= target.resident_clusters.size(); ++size) {
    CUlaunchAttribute cluster{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
    cluster.value.clusterDim = {size, 1, 1};
    const CUlaunchConfig config{size,    1,        1, 128, 1, 1, static_cast<unsigned>(target.shared_bytes),
                                nullptr, &cluster, 1};
    api.cuOccupancyMaxActiveClusters(&target.resident_clusters[size - 1], function, &config);
  }
  api.cuModuleUnload(module);
}

Device open_as(int ordinal, std::optional<Arch> wanted) {
  const Driver& api = driver();
  if (const int count = driver_status().gpu_count; ordinal < 0 || ordinal >= count) {
    fail("there is no GPU {}: the driver sees {}", ordinal, count);
  }
  CUdevice device = 0;
  CUdevice current = -1;
  CUcontext context = nullptr;
  check(api.cuDeviceGet(&device, ordinal), "opening the GPU");
  GpuIdentity identity = identify(ordinal, device, wanted);
  check(api.cuCtxGetCurrent(&context), "reading the current context");
  if (context) check(api.cuCtxGetDevice(&current), "reading the current context's GPU");
  if (current != device) {
    // Never released: others in the process may come to rely on the primary context.
    check(api.cuDevicePrimaryCtxRetain(&context, device), "creating a context");
  }
  unsigned long long id = 0;
  check(api.cuCtxGetId(context, &id), "identifying the context");

  static std::mutex mutex;
  static std::map<std::tuple<unsigned long long, Arch, int>, std::weak_ptr<Gpu>> open;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Gpu>& known = open[{id, identity.target.arch, identity.target.shared_bytes}];
  std::shared_ptr<Gpu> gpu = known.lock();
  if (gpu) return Device(gpu);
  if (identity.target.has(Feature::wgmma)) count_resident_clusters(context, identity.target);
  known = gpu = std::make_shared<Gpu>(ordinal, identity, context);
  return Device(gpu);
}

}  // namespace

Device open_gpu(int ordinal) { return open_as(ordinal, arch_from_environment()); }
Device open_gpu(int ordinal, Arch arch) { return open_as(ordinal, arch); }

}  // namespace heddle
