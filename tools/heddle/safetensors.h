#pragma once

#include <string>
#include <string_view>

#include "tools/heddle/host_tensor.h"

namespace heddle::tool {

/// Throws `Error` with the cause if the bytes are not a whole safetensors file.
HostTensors parse_safetensors(std::string_view bytes);
std::string to_safetensors(const HostTensors& tensors);

}  // namespace heddle::tool
