#include "runtime/driver.h"

#include <dlfcn.h>

#include "heddle/runtime/device.h"
#include "runtime/support.h"

namespace heddle {
namespace detail {

namespace {

Driver open_driver() {
  Driver api;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    api.problem = format("the NVIDIA driver is not installed ({})", dlerror());
    return api;
  }
  std::string missing;
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) missing = name;
  };
#define HEDDLE_QUOTE(name) #name
#define HEDDLE_BIND(name) bind(api.name, HEDDLE_QUOTE(name));
  HEDDLE_DRIVER_FUNCTIONS(HEDDLE_BIND)
  if (api.cuDriverGetVersion) api.cuDriverGetVersion(&api.version);
  if (!missing.empty()) {
    api.problem = format("the NVIDIA driver supports CUDA {}.{} and lacks {}; Heddle needs one for CUDA 12.8 or later",
                         api.version / 1000, api.version % 1000 / 10, missing);
  } else if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    const char* name = "an unknown error";
    api.cuGetErrorName(result, &name);
    api.problem = format("the NVIDIA driver did not start: {}", name ? name : "an unknown error");
  }
  return api;
}

const Driver& loaded_driver() {
  // Never destroyed: the destructors of the caller's static objects may still need it.
  static const Driver* api = new Driver(open_driver());
  return *api;
}

}  // namespace

const Driver& driver() {
  const Driver& api = loaded_driver();
  if (!api.problem.empty()) fail("there is no GPU to use: {}", api.problem);
  return api;
}

std::string describe(CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &text);
  return name && text ? format("{} ({})", name, text) : format("CUDA error {}", static_cast<int>(result));
}

void fail_driver(CUresult result, const char* doing) { fail("{} failed: {}", doing, describe(result)); }

// A failure here shows in the call that needed the context, which can say what it was doing.
InContext::InContext(CUcontext context) noexcept {
  CUcontext current = nullptr;
  loaded_driver().cuCtxGetCurrent(&current);
  pushed_ = current != context && loaded_driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

InContext::~InContext() {
  CUcontext ours = nullptr;
  if (pushed_) loaded_driver().cuCtxPopCurrent(&ours);
}

BesideCapture::BesideCapture() noexcept { loaded_driver().cuThreadExchangeStreamCaptureMode(&mode_); }
BesideCapture::~BesideCapture() { loaded_driver().cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace detail

DriverStatus driver_status() {
  const detail::Driver& api = detail::loaded_driver();
  DriverStatus status{.version = api.version, .problem = api.problem};
  if (status.problem.empty()) api.cuDeviceGetCount(&status.gpu_count);
  if (status.problem.empty() && status.gpu_count == 0) status.problem = "the NVIDIA driver sees no GPU";
  return status;
}

}  // namespace heddle
