#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "heddle/runtime/artifact.h"
#include "heddle/runtime/device.h"

namespace heddle {

namespace detail {
class Module;
}

/// A tensor or a number passed to a launch. It refers to the tensor, which must outlive it.
struct Argument {
  enum class Kind : uint8_t { tensor, integer, big_unsigned, real };
  Kind kind = Kind::integer;
  const Tensor* tensor = nullptr;
  int64_t integer = 0;
  double real = 0;

  Argument() = default;
  Argument(const Tensor& value) : kind(Kind::tensor), tensor(&value) {}
  template <std::integral T>
  Argument(T value) : integer(static_cast<int64_t>(value)) {
    if (std::unsigned_integral<T> && integer < 0) kind = Kind::big_unsigned;
  }
  template <std::floating_point T>
  Argument(T value) : kind(Kind::real), real(value) {}
};

/// Where and how one launch runs. It converts from a stream.
struct LaunchOptions {
  Stream stream;
  /// Caps the SM count that the plan sees; 0 leaves it alone.
  int max_sms = 0;
  /// Device memory of `Executable::scratch_bytes`, aligned to 256. Without it, scratch is stream-ordered.
  void* scratch = nullptr;
  int64_t scratch_bytes = 0;
  /// Without `scratch`, this is asked for such memory, if the launch needs any. It suits a framework's own allocator.
  const std::function<void*(int64_t bytes)>* allocate = nullptr;
};

/// A kernel loaded on a device. It holds no state of a launch, so any number of threads may use it at once.
class Executable {
 public:
  explicit Executable(std::shared_ptr<const detail::Module> module) : module_(std::move(module)) {}

  /// Checks the arguments, which follow the order of the kernel's signature, and queues the kernel.
  template <class... Args>
  void operator()(const Stream& stream, const Args&... args) const {
    const std::array<Argument, sizeof...(Args)> list{Argument(args)...};
    launch({.stream = stream}, list);
  }
  /// The same, with options and with arguments gathered at run time.
  void launch(const LaunchOptions& options, std::span<const Argument> arguments) const;
  /// The scratch memory that a launch with these arguments needs.
  int64_t scratch_bytes(const LaunchOptions& options, std::span<const Argument> arguments) const;

  const std::string& name() const;
  const Plan& plan() const;
  /// On the simulator, only `shared_bytes` is filled in.
  const Report& report() const;
  /// The waits that this kernel's watchdog has timed out, one on each line, or nothing. `Device::synchronize` throws
  /// this text; ask here if you wait for the GPU by other means.
  std::string timeouts() const;

 private:
  std::shared_ptr<const detail::Module> module_;
};

/// Loads a compiled kernel on a GPU.
Executable load(const Artifact& artifact, const Device& device);

}  // namespace heddle
