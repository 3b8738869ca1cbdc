#include "runtime/gpu.h"

#include <map>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

Gpu::Gpu(int ordinal, const GpuIdentity& identity, CUcontext context) : context(context) {
  name = identity.name;
  target = identity.target;
  capability = identity.capability;
  location = ordinal;
}

Gpu::~Gpu() {
  if (pool_) api.cuMemPoolDestroy(pool_);
}

template <class Object, class Destroy>
Handle Gpu::own(Object* object, const Destroy& destroy) {
  return {object, [context = context, destroy](Object* owned) {
            const InContext scope(context);
            destroy(owned);
          }};
}

Handle Gpu::allocate(size_t bytes) {
  const InContext scope(context);
  CUdeviceptr memory = 0;
  if (const CUresult result = api.cuMemAlloc(&memory, bytes)) {
    fail("allocating {} bytes on {} failed: {}", bytes, name, describe(result));
  }
  return own(reinterpret_cast<char*>(memory), [free = api.cuMemFree](char* owned) { free(address(owned)); });
}

void Gpu::write(void* to, const void* from, size_t bytes) {
  const InContext scope(context);
  synchronize();
  check(api.cuMemcpyHtoD(address(to), from, bytes), "copying to the GPU");
  synchronize();
}

void Gpu::read(void* to, const void* from, size_t bytes) {
  const InContext scope(context);
  synchronize();
  check(api.cuMemcpyDtoH(to, address(from), bytes), "copying from the GPU");
}

void Gpu::fill(void* to, uint8_t byte, size_t bytes) {
  const InContext scope(context);
  synchronize();
  check(api.cuMemsetD8(address(to), byte, bytes), "filling GPU memory");
  synchronize();
}

Handle Gpu::create_stream() {
  const InContext scope(context);
  CUstream stream = nullptr;
  check(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return own(stream, api.cuStreamDestroy);
}

Handle Gpu::record(CUstream stream) {
  const InContext scope(context);
  CUevent event = nullptr;
  check(api.cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
  Handle handle = own(event, api.cuEventDestroy);
  check(api.cuEventRecord(event, stream), "recording an event");
  return handle;
}

void Gpu::wait(CUstream stream, const Handle& event) {
  const InContext scope(context);
  check(api.cuStreamWaitEvent(stream, static_cast<CUevent>(event.get()), 0), "waiting for an event");
}

double Gpu::milliseconds(const Handle& start, const Handle& end) {
  const InContext scope(context);
  for (const Handle& event : {start, end}) check_work(api.cuEventSynchronize(static_cast<CUevent>(event.get())));
  float elapsed = 0;
  check(api.cuEventElapsedTime(&elapsed, static_cast<CUevent>(start.get()), static_cast<CUevent>(end.get())),
        "timing events");
  return elapsed;
}

void Gpu::synchronize(CUstream stream) {
  const InContext scope(context);
  check_work(api.cuStreamSynchronize(stream));
}

void Gpu::synchronize() {
  const InContext scope(context);
  check_work(api.cuCtxSynchronize());
}

void Gpu::check_work(CUresult result) {
  if (result != CUDA_SUCCESS) fail_work(result, "work on the GPU");
}

void Gpu::fail_work(CUresult result, const std::string& doing) {
  const std::scoped_lock lock(mutex_);
  std::string timeouts = last_timeouts_;
  for (const Module* module : watched_) {
    if (timeouts.empty()) timeouts = module->timeouts();
  }
  if (timeouts.empty()) fail("{} failed: {}", doing, describe(result));
  fail("{}\nThis process can no longer use the GPU. The simulator can tell what the waits lacked.", timeouts);
}

void Gpu::watch(const Module& module) {
  const std::scoped_lock lock(mutex_);
  watched_.insert(&module);
}

void Gpu::unwatch(const Module& module) {
  const std::scoped_lock lock(mutex_);
  if (last_timeouts_.empty()) last_timeouts_ = module.timeouts();
  watched_.erase(&module);
}

// A capture can spread to other streams through events, so every open one takes the module.
void Gpu::keep_for_capture(const std::shared_ptr<const Module>& module) {
  const std::scoped_lock lock(mutex_);
  for (auto& [stream, kept] : captured_) kept.insert(module);
}

Handle Gpu::capture(CUstream stream, const std::function<void()>& work) {
  const InContext scope(context);
  check(api.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "starting a capture");
  {
    const std::scoped_lock lock(mutex_);
    captured_[stream];
    ++open_captures_;
  }
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = api.cuStreamEndCapture(stream, &graph);
  const Handle owner = graph ? own(graph, api.cuGraphDestroy) : nullptr;
  std::set<std::shared_ptr<const Module>> modules;
  {
    const std::scoped_lock lock(mutex_);
    modules = std::move(captured_.extract(stream).mapped());
    --open_captures_;
  }
  if (failure) std::rethrow_exception(failure);
  check(ended, "ending a capture");
  CUgraphExec ready = nullptr;
  check(api.cuGraphInstantiateWithFlags(&ready, graph, 0), "instantiating a graph");
  return own(ready,
             [modules = std::move(modules), destroy = api.cuGraphExecDestroy](CUgraphExec owned) { destroy(owned); });
}

bool Gpu::is_captured(CUstream stream) {
  const InContext scope(context);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return api.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Gpu::replay(CUstream stream, const Handle& graph) {
  const InContext scope(context);
  check(api.cuGraphLaunch(static_cast<CUgraphExec>(graph.get()), stream), "launching a graph");
}

void Gpu::with_scratch(const LaunchOptions& options, int64_t bytes, int64_t zeroed_bytes,
                       const std::function<void(void*)>& work) {
  const InContext scope(context);
  CUstream stream = options.stream.handle();
  void* const given = !options.scratch && options.allocate ? (*options.allocate)(bytes) : options.scratch;
  CUdeviceptr scratch = address(given);
  if (!given) check(api.cuMemAllocFromPoolAsync(&scratch, bytes, scratch_pool(), stream), "allocating scratch");
  const auto release = [&](const CUdeviceptr* ours) { api.cuMemFreeAsync(*ours, stream); };
  const std::unique_ptr<CUdeviceptr, decltype(release)> owner(given ? nullptr : &scratch, release);
  if (zeroed_bytes > 0) check(api.cuMemsetD8Async(scratch, 0, zeroed_bytes, stream), "zeroing scratch");
  work(reinterpret_cast<void*>(scratch));
}

CUmemoryPool Gpu::scratch_pool() {
  std::call_once(pool_made_, [&] {
    const BesideCapture beside;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = location};
    check(api.cuMemPoolCreate(&pool_, &properties), "creating the pool for scratch memory");
    cuuint64_t kept = cuuint64_t{256} << 20;
    check(api.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept), "sizing the scratch pool");
  });
  return pool_;
}

}  // namespace heddle::detail
