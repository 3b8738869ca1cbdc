#pragma once

#include <map>
#include <string>
#include <string_view>

#include "heddle/op/host_tensor.h"

namespace heddle::tool {

struct SafetensorsFile {
  HostTensors tensors;
  /// The names of those whose types Heddle lacks, such as complex ones, each with its type's name.
  std::map<std::string, std::string> foreign;
};

/// Throws `Error` with the cause if the bytes are damaged.
SafetensorsFile read_safetensors(std::string_view bytes);
/// The same, where a foreign type is an error too.
HostTensors parse_safetensors(std::string_view bytes);
std::string to_safetensors(const HostTensors& tensors);

}  // namespace heddle::tool
