#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "runtime/support.h"

namespace heddle::jit {

/// The whole number in an environment variable; nothing if it is unset.
inline std::optional<int64_t> environment_number(const char* name, int64_t least, int64_t most) {
  const std::string text = detail::environment(name);
  if (text.empty()) return std::nullopt;
  int64_t number = 0;
  const auto [stop, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem != std::errc() || stop != text.data() + text.size() || number < least || number > most)
    detail::fail("{} is '{}'; it must be a whole number from {} to {}", name, text, least, most);
  return number;
}

}  // namespace heddle::jit
