#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace heddle::testing {

/// libFuzzer's own mutation, which starts from a valid file wherever the input is too short to be one. So the fuzzers
/// need no stored corpus.
inline std::span<uint8_t> mutate(uint8_t* data, size_t size, size_t max_size, const std::string& valid) {
  if (size < 16 && valid.size() <= max_size) size = std::ranges::copy(valid, data).out - data;
  return {data, LLVMFuzzerMutate(data, size, max_size)};
}

}  // namespace heddle::testing
