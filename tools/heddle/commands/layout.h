#pragma once

#include "tools/heddle/commands.h"

namespace heddle::tool {

/// The SVG of a built-in layout or of a swizzle. Throws `Error` for a bad name or key.
std::string draw(const std::string& name, const std::vector<std::string>& keys);

/// Writes that picture to the request's output, or to standard output.
int layout_command(const Request& request);

}  // namespace heddle::tool
