#include "tools/heddle/catalog.h"

#include <algorithm>

#include "runtime/support.h"

namespace heddle::tool {

using namespace detail;

namespace {

std::vector<Entry (*)()>& registered() {
  static std::vector<Entry (*)()> makers;
  return makers;
}

}  // namespace

Registration::Registration(Entry (*make)()) noexcept { registered().push_back(make); }

std::map<std::string, Entry>& catalog() {
  static std::map<std::string, Entry> entries = [] {
    std::map<std::string, Entry> made;
    for (const auto make : registered()) {
      const Entry entry = make();
      made.emplace(entry.operation.name, entry);
    }
    return made;
  }();
  return entries;
}

const Entry& find_entry(const std::string& name) {
  const auto found = catalog().find(name);
  if (found == catalog().end())
    fail("there is no kernel '{}'; the kernels are {}", name,
         join(catalog(), ", ", [](const auto& entry) { return entry.first; }));
  return found->second;
}

decltype(Operation::calls) single_kernel(std::function<Kernel(const Keys&, const Target&)> record,
                                         std::vector<std::string> names) {
  return [record = std::move(record), names = std::move(names)](const Keys& keys, const Tensors& tensors,
                                                                const Target& target) {
    Call call{.record = [=] { return record(keys, target); }};
    for (const std::string& name : names) call.arguments.emplace_back(tensors.at(name));
    return std::vector{call};
  };
}

int int_key(const Keys& keys, const std::string& key) {
  return static_cast<int>(std::min<int64_t>(keys.count(key), INT32_MAX));
}

Keys parse_keys(const std::vector<std::string>& words) {
  Keys keys;
  for (const std::string& word : words) {
    const size_t split = word.find('=');
    if (split == std::string::npos || split == 0) fail("'{}' is not of the form key=value", word);
    if (!keys.values.emplace(word.substr(0, split), word.substr(split + 1)).second)
      fail("the key '{}' is given twice", word.substr(0, split));
  }
  return keys;
}

std::string to_string(const Keys& keys) {
  return join(keys.values, " ", [](const auto& entry) { return entry.first + "=" + entry.second; });
}

}  // namespace heddle::tool
