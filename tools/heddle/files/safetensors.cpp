// The format: the header's length in 8 little-endian bytes, a JSON header, and the data that it indexes.

#include "tools/heddle/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/support.h"

namespace heddle::tool {

using detail::fail;
using Json = nlohmann::json;

namespace {

using TypeName = std::pair<std::string_view, DType>;
constexpr std::array<TypeName, 17> kTypes{{{"BOOL", boolean},
                                           {"I8", i8},
                                           {"U8", u8},
                                           {"I16", i16},
                                           {"U16", u16},
                                           {"I32", i32},
                                           {"U32", u32},
                                           {"I64", i64},
                                           {"U64", u64},
                                           {"F4", e2m1},
                                           {"F8_E4M3", e4m3},
                                           {"F8_E5M2", e5m2},
                                           {"F8_E8M0", e8m0},
                                           {"F16", f16},
                                           {"BF16", bf16},
                                           {"F32", f32},
                                           {"F64", f64}}};

Shape counts(const std::string& name, const Json& entry, const char* field) {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    fail("the tensor '{}' needs \"{}\" as a list of whole numbers of 0 or more", name, field);
  }
  return list->get<Shape>();
}

void parse_tensor(const std::string& name, const Json& entry, std::string_view data, std::vector<Shape>& ranges,
                  SafetensorsFile& file) {
  if (!entry.is_object() || !entry.contains("dtype") || !entry["dtype"].is_string())
    fail("the tensor '{}' has no \"dtype\"", name);
  const auto type_name = entry["dtype"].get<std::string>();
  const Shape shape = counts(name, entry, "shape");
  const Shape range = ranges.emplace_back(counts(name, entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1])
    fail("the tensor '{}' has the data_offsets {}; they must be a start and an end", name, range);
  if (range[1] > std::ssize(data))
    fail("it is cut short: the tensor '{}' ends at byte {} of the data, which has {}", name, range[1], data.size());
  const auto type =
      detail::find_by_name(kTypes, type_name, [](const TypeName& each) { return std::string(each.first); });
  if (type == kTypes.end()) {
    file.foreign[name] = type_name;
    return;
  }
  if (const int64_t bytes = detail::divide_up(element_count(shape) * type->second.bits(), 8);
      bytes != range[1] - range[0]) {
    fail("the tensor '{}' is {}{}, which takes {} bytes, but its data_offsets span {}", name, type->second, shape,
         bytes, range[1] - range[0]);
  }
  HostTensor& tensor = file.tensors[name] = HostTensor(type->second, shape);
  std::copy_n(data.begin() + range[0], tensor.bytes.size(), tensor.bytes.begin());
}

}  // namespace

SafetensorsFile read_safetensors(std::string_view bytes) {
  uint64_t length = 0;
  if (bytes.size() < sizeof length)
    fail("it is cut short: it has {} bytes, and the header's length alone takes 8", bytes.size());
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  if (length > bytes.size())
    fail("it is cut short, or is not safetensors: its header claims {} bytes, and {} follow", length, bytes.size());
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 8) fail("its header is nested too deeply");
    return true;
  };
  const Json header = Json::parse(bytes.substr(0, length), limit_depth, false);
  if (!header.is_object()) fail("its header is not a JSON object");
  SafetensorsFile file;
  std::vector<Shape> ranges;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() != "__metadata__") parse_tensor(entry.key(), entry.value(), bytes.substr(length), ranges, file);
  }
  std::ranges::sort(ranges);
  int64_t reached = 0;
  for (const Shape& range : ranges) {
    if (range[0] != reached)
      fail("its tensors overlap or leave a gap at byte {} of the data", std::min(reached, range[0]));
    reached = range[1];
  }
  if (const size_t extra = bytes.size() - length - reached) fail("{} bytes follow its last tensor", extra);
  return file;
}

HostTensors parse_safetensors(std::string_view bytes) {
  SafetensorsFile file = read_safetensors(bytes);
  for (const auto& [name, type] : file.foreign) fail("the tensor '{}' has the unknown dtype '{}'", name, type);
  return std::move(file.tensors);
}

std::string to_safetensors(const HostTensors& tensors) {
  Json header = Json::object();
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto type = std::ranges::find(kTypes, tensor.type, &TypeName::second);
    if (type == kTypes.end()) fail("safetensors has no type for the {} of '{}'", tensor.type, name);
    header[name] = {
        {"dtype", type->first}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  const uint64_t length = detail::round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  for (const auto& [name, tensor] : tensors) text.append(tensor.bytes.begin(), tensor.bytes.end());
  return text;
}

}  // namespace heddle::tool
