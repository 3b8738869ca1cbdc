#pragma once

#include <nlohmann/json.hpp>

#include "tools/heddle/problems/subject.h"

namespace heddle::tool {

using Json = nlohmann::ordered_json;

/// The fields that every command's object has.
inline Json to_json(const Readiness& ready) {
  return {{"cache", ready.cache_hit ? "hit" : "miss"},
          {"ms",
           {{"build", ready.build_ms},
            {"record", ready.record_ms},
            {"llvm", ready.llvm_ms},
            {"assemble", ready.assemble_ms},
            {"total", ready.total_ms}}}};
}

/// Paths and names may hold bytes that are not UTF-8.
inline std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace heddle::tool
