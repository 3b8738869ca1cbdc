#pragma once

#include <mutex>

#include "runtime/backend.h"
#include "runtime/driver.h"

namespace heddle::detail {

/// One CUDA context.
class Gpu final : public Backend {
 public:
  Gpu(int ordinal, CUdevice device, CUcontext context);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() override;

  Handle allocate(size_t bytes) override;
  void write(void* to, const void* from, size_t bytes) override;
  void read(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  Handle create_stream() override;
  Handle record(CUstream stream) override;
  void wait(CUstream stream, const Handle& event) override;
  double milliseconds(const Handle& start, const Handle& end) override;
  void synchronize(CUstream stream) override;
  void synchronize() override;
  Handle capture(CUstream stream, const std::function<void()>& work) override;
  void replay(CUstream stream, const Handle& graph) override;
  std::shared_ptr<const Module> load(const Artifact& artifact) override;

  /// Our own pool keeps scratch between launches; the default one gives it back at each synchronisation.
  CUmemoryPool scratch_pool();

  const Driver& api = driver();
  CUcontext context;

 private:
  template <class Object, class Destroy>
  Handle own(Object* object, Destroy destroy);

  std::once_flag pool_made_;
  CUmemoryPool pool_ = nullptr;
};

}  // namespace heddle::detail
