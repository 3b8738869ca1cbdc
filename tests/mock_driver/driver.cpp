// A libcuda.so.1 with one GPU that runs nothing, for testing what the host does. MOCK_CAPABILITY gives its compute
// capability, such as 10.0. With MOCK_LOG set, it tells of each launch on standard error, and with MOCK_LOG_CODE, of
// each module.

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr uint64_t kIsMap = 0x70616d5f6b636f6d, kBit85 = uint64_t{1} << 21;

int capability(bool minor) {
  const char* given = std::getenv("MOCK_CAPABILITY");
  const std::string text = given ? given : "9.0";
  return std::stoi(minor ? text.substr(text.find('.') + 1) : text);
}

int shared_bytes() {
  const int number = capability(false) * 10 + capability(true);
  if (number == 80 || number == 87) return 166912;
  return number >= 90 && number < 120 ? 232448 : 101376;
}

/// "a cubin", or "PTX for sm_80".
std::string describe_code(const void* image) {
  const std::string text = static_cast<const char*>(image);
  if (text.starts_with("\177ELF")) return "a cubin";
  const size_t start = text.find("sm_", text.find(".target"));
  return "PTX for " + text.substr(start, text.find_first_of(",\n", start) - start);
}

template <class T>
CUresult give(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult give_handle(Handle* result) {
  static int anything = 0;
  return give(result, reinterpret_cast<Handle>(&anything));
}

}  // namespace

CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give_handle(context); }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  if (std::getenv("MOCK_LOG_CODE")) std::fprintf(stderr, "load %s\n", describe_code(image).c_str());
  return give_handle(module);
}
CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig*) { return give(count, 16); }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int, size_t) { return give(count, 1); }

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Mock GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 132);
  if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) return give(value, shared_bytes());
  if (which == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) return give(value, 2'619'000);
  if (which == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) return give(value, 5120);
  return give(value, capability(which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  return give(memory, reinterpret_cast<CUdeviceptr>(std::aligned_alloc(256, (bytes + 255) / 256 * 256)));
}

CUresult cuMemcpy(CUdeviceptr, CUdeviceptr, size_t) { return CUDA_SUCCESS; }

CUresult cuMemFree(CUdeviceptr memory) {
  std::free(reinterpret_cast<void*>(memory));
  return CUDA_SUCCESS;
}

// As Blackwell's drivers do, it sets bit 85 whatever the tensor's size.
CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void*) {
  map->opaque[0] = kIsMap;
  map->opaque[1] = kBit85;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void* address, const cuuint64_t*,
                                const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return cuTensorMapReplaceAddress(map, address);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction, void** parameters, void**) {
  static const bool logs = std::getenv("MOCK_LOG") != nullptr;
  if (!logs) return CUDA_SUCCESS;
  // Tensor maps come first, and another parameter always follows them.
  std::string bits;
  for (; *static_cast<const uint64_t*>(*parameters) == kIsMap; ++parameters)
    bits += (static_cast<const CUtensorMap*>(*parameters)->opaque[1] & kBit85) != 0 ? '1' : '0';
  bool cooperates = false;
  for (unsigned index = 0; index < launch->numAttrs; ++index)
    cooperates |=
        launch->attrs[index].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && launch->attrs[index].value.cooperative != 0;
  std::fprintf(stderr, "%slaunch with bit 85 as %s\n", cooperates ? "cooperative " : "", bits.c_str());
  return CUDA_SUCCESS;
}
