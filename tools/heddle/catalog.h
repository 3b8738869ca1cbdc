#pragma once

// What the launcher knows of each operation beyond the registry: how to make inputs, check results and race it.
// Each file in entries/ adds its own.

#include <functional>

#include "heddle/kernels/operation.h"
#include "src/kernels/registry.h"
#include "tools/heddle/host_tensor.h"

namespace heddle::tool {

/// The exact value of an output's element, by row-major position, from plain host code.
using Reference = std::function<double(const std::string& output, int64_t index)>;
/// Queues one run on the given tensors.
using Runner = std::function<void(const Stream& stream, const Tensors& tensors)>;

/// Another library's way of doing the same.
struct Peer {
  std::string name;
  /// Empty if it is not installed, or cannot do this case.
  Runner run;
};

struct Entry {
  Operation operation;
  /// Replaces the inputs for which normal random numbers will not do. Optional.
  std::function<void(const Keys& keys, HostTensors& inputs)> shape_inputs;
  /// The inputs outlive what it returns.
  std::function<Reference(const Keys& keys, const HostTensors& inputs)> reference;
  /// The error allowed, for an output of this type; by default, a little more than rounding to it makes.
  std::function<double(const Keys& keys, DType output)> tolerance;
  /// Arithmetic operations in one run. Without it, the operation is measured by the bytes of its tensors.
  std::function<double(const Keys& keys)> flops;
  /// Optional.
  std::function<Peer(const Device& device, const Keys& keys)> peer;
  /// What `heddle bench` runs when given no sizes, each as "key=value key=value".
  std::vector<std::string> bench_cases;
  /// It runs on as many devices as its key "devices" says: see team.h.
  bool spans_devices = false;
};

/// By name.
std::map<std::string, Entry>& catalog();
/// Throws `Error` for an unknown name.
const Entry& find_entry(const std::string& name);

/// A static one adds an entry to the catalog.
struct Registration {
  explicit Registration(Entry (*make)()) noexcept;
};

/// `Operation::calls` for a sample with one kernel, which takes the tensors of these names in this order.
decltype(Operation::calls) single_kernel(std::function<Kernel(const Keys&, const Target&)> record,
                                         std::vector<std::string> tensors);

/// A key's count, capped at the largest int, for a kernel that checks its own range.
int int_key(const Keys& keys, const std::string& key);
/// Reads "key=value" words.
Keys parse_keys(const std::vector<std::string>& words);
/// "k=64 m=128".
std::string to_string(const Keys& keys);

}  // namespace heddle::tool
