// Any bytes are either refused with an `Error`, or are tensors that can be read, and written again unchanged.

#include <cstring>

#include "runtime/support.h"
#include "tests/sanitized/mutate.h"
#include "tools/heddle/files/safetensors.h"

using namespace heddle;
using namespace heddle::tool;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  static const std::string valid =
      to_safetensors({{"a", HostTensor(bf16, {2, 3})}, {"b", HostTensor(e2m1, {4})}, {"c", HostTensor(f32, {0, 5})}});
  const std::span<uint8_t> bytes = testing::mutate(data, size, max_size, valid);
  // Most of the time, the header's length follows the mutation.
  const size_t end = std::string_view(reinterpret_cast<const char*>(data), bytes.size()).find_last_of("} ");
  if (seed % 16 != 0 && end != std::string_view::npos && end >= sizeof(uint64_t)) {
    const uint64_t length = end + 1 - sizeof length;
    std::memcpy(data, &length, sizeof length);
  }
  return bytes.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  HostTensors tensors;
  try {
    tensors = parse_safetensors({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) {
    if (tensor.size() > 0) tensor[tensor.size() - 1];
  }
  const std::string stored = to_safetensors(tensors);
  detail::ensure(to_safetensors(parse_safetensors(stored)) == stored, "storing tensors changes them");
  return 0;
}
