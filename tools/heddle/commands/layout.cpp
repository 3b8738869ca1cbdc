#include "tools/heddle/commands/layout.h"

#include <algorithm>

#include "heddle/op/keys.h"
#include "heddle/tile/drawing.h"
#include "tools/heddle/files/files.h"

namespace heddle::tool {

using namespace detail;

namespace {

struct Picture {
  std::string name;
  std::vector<std::string> defaults;
  std::string (*draw)(const Keys& keys);
};

/// Stands for the line of the call in errors, from which `draw` removes it: the mistake is on the command line.
const SourceLine kCommand{"layout", 0};

int small(const Keys& keys, const char* key) {
  if (keys.count(key) > 65536) fail("{}={} is too large to draw; the limit is 65536", key, keys.count(key));
  return static_cast<int>(keys.count(key));
}

template <Layout (*Make)(int64_t, int64_t, SourceLine)>
std::string matrix(const Keys& keys) {
  return draw_layout(Make(small(keys, "rows"), small(keys, "columns"), kCommand));
}

template <Layout (*Make)(DType, int64_t, int64_t, SourceLine)>
std::string operand(const Keys& keys) {
  return draw_layout(Make(keys.type("dtype"), small(keys, "rows"), small(keys, "columns"), kCommand));
}

const std::vector<Picture>& pictures() {
  static const std::vector<Picture> known{
      {"accumulator", {"rows=64", "columns=16"}, matrix<Layout::accumulator>},
      {"warp_accumulator", {"rows=16", "columns=16"}, matrix<Layout::warp_accumulator>},
      {"warp_left_operand", {"rows=16", "columns=16", "dtype=bf16"}, operand<Layout::warp_left_operand>},
      {"warp_right_operand", {"rows=16", "columns=8", "dtype=bf16"}, operand<Layout::warp_right_operand>},
      {"operand", {"rows=64", "columns=32", "dtype=e4m3"}, operand<Layout::operand>},
      {"row", {"rows=64"}, [](const Keys& keys) { return draw_layout(Layout::row(small(keys, "rows"), kCommand)); }},
      {"column",
       {"columns=16"},
       [](const Keys& keys) { return draw_layout(Layout::column(small(keys, "columns"), kCommand)); }},
      {"strided",
       {"rows=32", "columns=16", "vector=2", "threads=128"},
       [](const Keys& keys) {
         return draw_layout(Layout::strided({small(keys, "rows"), small(keys, "columns")}, small(keys, "vector"),
                                            small(keys, "threads"), kCommand));
       }},
      {"swizzle", {"bytes=128"}, [](const Keys& keys) { return draw_swizzle(small(keys, "bytes")); }},
  };
  return known;
}

}  // namespace

std::string draw(const std::string& name, const std::vector<std::string>& keys) {
  const auto picture = std::ranges::find(pictures(), name, &Picture::name);
  if (picture == pictures().end()) {
    fail("there is no layout '{}'; the layouts are {}", name,
         join(pictures(), ", ", [](const Picture& each) { return each.name; }));
  }
  Keys resolved = parse_keys(picture->defaults);
  for (const auto& [key, value] : parse_keys(keys).values) {
    if (!resolved.values.contains(key))
      fail("{} has no key '{}'; its keys and their defaults are {}", name, key, join(picture->defaults, " "));
    resolved.values[key] = value;
  }
  try {
    return picture->draw(resolved);
  } catch (const Error& error) {
    std::string_view message = error.what();
    if (const std::string place = to_string(kCommand) + ": "; message.starts_with(place))
      message.remove_prefix(place.size());
    fail("{} {}: {}", name, to_string(resolved), message);
  }
}

int layout_command(const Request& request) {
  const std::string picture = draw(request.name, request.keys);
  request.output.empty() ? say("{}", picture) : write_file(request.output, picture);
  return kGood;
}

}  // namespace heddle::tool
