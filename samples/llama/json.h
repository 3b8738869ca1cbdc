#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "heddle/runtime/error.h"

namespace llama {

using Json = nlohmann::json;

/// Calls `use` with a file's contents, and puts the file's name on any error.
template <class Use>
void read_json(const std::filesystem::path& path, const Use& use) {
  std::ifstream file(path);
  if (!file) throw heddle::Error(path.string() + " is missing, or cannot be read");
  try {
    use(Json::parse(file));
  } catch (const std::exception& error) {
    throw heddle::Error(path.string() + ": " + error.what());
  }
}

}  // namespace llama
