#include "heddle/op/keys.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "runtime/dtype_names.h"
#include "runtime/support.h"
#include "src/op/key_text.h"

namespace heddle {

using namespace detail;

namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Without a plus sign, and without the marks that group digits. A comma counts as one only before three digits, and
/// not after a lone 0, since elsewhere it may be a decimal point.
std::string bare_number(std::string_view text, bool with_commas) {
  const std::string word = plain_word(text);
  std::string bare;
  for (size_t at = word.starts_with('+') && word.size() > 1 && word[1] != '-' ? 1 : 0; at < word.size(); ++at) {
    const size_t after = std::find_if_not(word.begin() + at + 1, word.end(), is_digit) - word.begin() - at - 1;
    const bool groups =
        word[at] == '_' || word[at] == '\'' || (with_commas && word[at] == ',' && after == 3 && bare != "0");
    if (!groups || after == 0 || bare.empty() || !is_digit(bare.back())) bare += word[at];
  }
  return bare;
}

template <class T>
std::optional<T> parse(const std::string& bare) {
  T number{};
  const auto [stop, problem] = std::from_chars(bare.data(), bare.data() + bare.size(), number);
  return problem == std::errc() && stop == bare.data() + bare.size() ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  const std::string bare = bare_number(text, true);
  if (const std::optional<int64_t> number = parse<int64_t>(bare)) return number;
  // 1e6 and 4096.0 are whole, but 4.000 may mean four thousand.
  const std::optional<double> real = parse<double>(bare);
  const bool is_plain =
      bare.find('.') == std::string::npos || bare.ends_with(".0") || bare.find('e') != std::string::npos;
  if (!real || !is_plain || std::trunc(*real) != *real || std::fabs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = plain_word(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

/// Notes that the key was asked for, and returns whether it is set.
bool ask(const Keys& keys, const std::string& key, const std::string& fallback = {}) {
  if (keys.log && std::ranges::count(keys.log->asked, key, &Operation::Key::name) == 0)
    keys.log->asked.push_back({key, fallback});
  return keys.values.contains(key);
}

}  // namespace

bool Keys::has(const std::string& key) const { return ask(*this, key); }

const std::string& Keys::text(const std::string& key) const {
  if (!ask(*this, key)) fail("the key '{}' is not set, and has no default; give {}=VALUE", key, key);
  return values.at(key);
}

int64_t Keys::count(const std::string& key) const {
  const std::optional<int64_t> number = parse_integer(text(key));
  if (!number || *number < 0) {
    fail("{}={} is not a whole number of 0 or more{}", key, text(key),
         is_range(text(key)) ? "; only the sizes of a bundle or a warm-up take a range" : "");
  }
  return *number;
}

SizeRange Keys::range(const std::string& key) const {
  const std::string_view both = text(key);
  const size_t split = both.find("..");
  if (split == std::string_view::npos) return {count(key), count(key)};
  const std::optional<int64_t> low = parse_integer(both.substr(0, split));
  const std::optional<int64_t> high = parse_integer(both.substr(split + 2));
  if (!low || !high || *low < 0 || *low > *high)
    fail("{}={} is not a range LOW..HIGH of whole numbers, with LOW from 0 to HIGH", key, both);
  return {*low, *high};
}

double Keys::real(const std::string& key) const {
  const std::optional<double> number = parse<double>(bare_number(text(key), false));
  if (!number || !std::isfinite(*number)) fail("{}={} is not a finite number, such as 0.5 or 1e-6", key, text(key));
  return *number;
}

bool Keys::flag(const std::string& key) const {
  const std::optional<bool> value = parse_flag(text(key));
  if (!value) fail("{}={} is neither 0 nor 1, nor false or true", key, text(key));
  return *value;
}

DType Keys::type(const std::string& key) const {
  const std::string& name = text(key);
  try {
    return parse_dtype(name);
  } catch (const Error& error) {
    fail("the key '{}' takes a type: {}", key, error.what());
  }
}

std::string Keys::text(const std::string& key, const std::string& fallback) const {
  return ask(*this, key, fallback) ? text(key) : fallback;
}
int64_t Keys::count(const std::string& key, int64_t fallback) const {
  return ask(*this, key, std::to_string(fallback)) ? count(key) : fallback;
}
double Keys::real(const std::string& key, double fallback) const {
  return ask(*this, key, detail::format("{}", fallback)) ? real(key) : fallback;
}
bool Keys::flag(const std::string& key, bool fallback) const {
  return ask(*this, key, fallback ? "1" : "0") ? flag(key) : fallback;
}
DType Keys::type(const std::string& key, DType fallback) const {
  return ask(*this, key, to_string(fallback)) ? type(key) : fallback;
}

Keys parse_keys(const std::vector<std::string>& words) {
  Keys keys;
  for (size_t next = 0; next < words.size();) {
    std::string word = words[next++];
    // A shell splits "config=128x256, ping_pong" in two.
    while (word.ends_with(',') && word.starts_with("config=") && next < words.size()) word += words[next++];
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

bool detail::same_value(const std::string& a, const std::string& b) {
  const auto agree = [&](const auto& read) { return read(a) && read(a) == read(b); };
  return plain_word(a) == plain_word(b) || agree(find_dtype) || agree(parse_flag) || agree(parse_integer) ||
         agree([](const std::string& text) { return parse<double>(bare_number(text, false)); });
}

Argument detail::scalar_value(const Keys& keys, const std::string& key, DType type) {
  if (type.is_float()) return keys.real(key);
  if (type == boolean) return keys.flag(key);
  if (const std::optional<int64_t> number = parse_integer(keys.text(key))) return *number;
  if (const std::optional<uint64_t> number = parse<uint64_t>(bare_number(keys.text(key), true))) return *number;
  fail("{}={} is not a whole number", key, keys.text(key));
}

}  // namespace heddle
