#pragma once

#include <functional>
#include <string>

#include "heddle/jit/compile.h"
#include "heddle/runtime/error.h"

namespace heddle::jit {

struct CacheRequest {
  /// Everything that the result depends on, besides this build of Heddle.
  std::string description;
  /// What a miss would do, for the error of a frozen cache: "compile 'gemm'".
  std::string work;
  SourceLine line{"", 0};
  /// Build it even if it is there, unless the cache is frozen.
  bool refresh = false;
};

/// The bytes from memory, from the disk, or else from `build`. Sets the hits in `stats`.
std::string cached(const CacheRequest& request, CompileStats& stats, const std::function<std::string()>& build);

}  // namespace heddle::jit
