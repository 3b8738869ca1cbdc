#pragma once

// The spellings of keys' values.

#include <string>
#include <vector>

#include "heddle/op/operation.h"

namespace heddle::detail {

/// The keys that were asked for, in order, each with the fallback that was offered.
struct KeyLog {
  std::vector<Operation::Key> asked;
};

/// Whether two values are spellings of one type, number, flag or word.
bool same_value(const std::string& a, const std::string& b);
/// Whether a value has the form LOW..HIGH.
inline bool is_range(const std::string& value) { return value.find("..") != std::string::npos; }
/// A key's value as a scalar of `type`.
Argument scalar_value(const Keys& keys, const std::string& key, DType type);

}  // namespace heddle::detail
