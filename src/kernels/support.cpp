#include "src/kernels/support.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace heddle::kernels {

namespace {

/// The parts of a config, in lower case. A space separates two, unless it stands beside '=' or the 'x' between numbers.
std::vector<std::string> split_config(const std::string& text) {
  std::vector<std::string> parts{""};
  bool after_space = false;
  for (const char letter : text) {
    const char plain =
        letter == '-' ? '_' : (letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter);
    if (plain == ' ' || plain == '\t' || plain == '\r' || plain == '\n') {
      after_space = true;
      continue;
    }
    const bool joins = plain == '=' || plain == 'x' || parts.back().ends_with('=') || parts.back().ends_with('x');
    if (plain == ',' || (after_space && !joins)) parts.emplace_back();
    if (plain != ',') parts.back() += plain;
    after_space = false;
  }
  std::erase(parts, "");
  return parts;
}

bool read_part(std::string_view text, const ConfigPart& part) {
  if (part.flag) {
    *part.flag |= text == part.name;
    return text == part.name;
  }
  const std::string prefix = part.name.empty() ? "" : part.name + "=";
  if (!text.starts_with(prefix)) return false;
  const char* const end = text.data() + text.size();
  std::from_chars_result read = std::from_chars(text.data() + prefix.size(), end, *part.first);
  if (part.second && read.ec == std::errc()) {
    if (read.ptr == end || *read.ptr != 'x') return false;
    read = std::from_chars(read.ptr + 1, end, *part.second);
  }
  return read.ec == std::errc() && read.ptr == end;
}

}  // namespace

SizeExpr has_aligned_rows(const TensorExpr& tensor, int inner) {
  SizeExpr aligned = tensor.address() % 16 == 0;
  SizeExpr least = tensor.size(inner);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const SizeExpr& stride = tensor.stride(dim);
    aligned =
        aligned && (dim == inner ? stride == 1 || tensor.size(dim) == 1 : stride % (128 / tensor.type().bits()) == 0);
    if (dim != inner && tensor.size(dim).constant() != 1) least = min(least, tensor.size(dim));
  }
  return aligned || least == 0;
}

void require_type(const std::string& operation, const std::string& what, DType type,
                  const std::vector<DType>& allowed) {
  if (std::ranges::count(allowed, type) > 0) return;
  std::string message = operation + ": " + what + " is " + to_string(type) + ", but must be ";
  for (size_t index = 0; index < allowed.size(); ++index)
    message += (index == 0 ? "" : (index + 1 == allowed.size() ? " or " : ", ")) + to_string(allowed[index]);
  throw Error(message);
}

std::optional<DType> declare_type_of(OperationSignature& op, const std::string& name, const std::string& help) {
  const auto implied = [name](const Tensors& inputs) {
    return inputs.contains(name) ? to_string(inputs.at(name).type) : "none";
  };
  return optional_type_key(op, name, {.help = help, .infer = implied});
}

std::optional<DType> optional_type_key(OperationSignature& op, const std::string& name, const KeyOptions& options) {
  const std::string text = op.text_key(name, "none", options);
  return text == "none" || text == "auto" ? std::nullopt : std::optional(Keys{{{name, text}}}.type(name));
}

std::function<bool(const Tensors&)> has_input(const std::string& name) {
  return [name](const Tensors& inputs) { return inputs.contains(name); };
}

std::optional<TensorExpr> optional_input(OperationSignature& op, const std::string& name,
                                         const std::optional<DType>& type, const std::vector<SizeExpr>& extents,
                                         const std::string& hint) {
  if (type) return op.input(name, *type, extents, {.hint = hint});
  op.omit(name);
  return std::nullopt;
}

DType declare_cache_type(OperationSignature& op, const std::string& operation, DType query_type) {
  const auto is_e4m3 = [](const Tensors& inputs) {
    return inputs.contains("k_cache") && inputs.at("k_cache").type == e4m3 ? "e4m3" : "";
  };
  const std::string text = op.text_key("cache_dtype", "auto", {.help = "e4m3, or auto for dtype", .infer = is_e4m3});
  const DType type = text == "auto" ? query_type : parse_dtype(text);
  require_type(operation, "the type of the cache", type, {query_type, e4m3});
  return type;
}

std::vector<LaunchOperand> those_present(const std::vector<std::optional<TensorExpr>>& tensors) {
  std::vector<LaunchOperand> present;
  for (const std::optional<TensorExpr>& tensor : tensors) {
    if (tensor) present.emplace_back(*tensor);
  }
  return present;
}

void add_present(Tensors& tensors, const std::vector<std::pair<std::string, std::optional<Tensor>>>& more) {
  for (const auto& [name, tensor] : more) {
    if (tensor) tensors[name] = *tensor;
  }
}

std::string exact_text(double number) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

void add_cache_scales(Keys& keys, const Operation& operation, const Tensors& tensors, double k_scale, double v_scale) {
  if (k_scale == 1 && v_scale == 1) return;
  if (!tensors.contains("k_cache") || tensors.at("k_cache").type != e4m3)
    throw Error(operation.name + ": k_scale and v_scale go with an e4m3 cache");
  keys.values["k_scale"] = exact_text(k_scale);
  keys.values["v_scale"] = exact_text(v_scale);
}

Call only_call(const Operation& operation, const Target& target, const Tensors& tensors, const Keys& keys) {
  const Dispatcher dispatcher(operation, target, keys, tensors);
  return std::move(dispatcher.calls(dispatcher.arrange(tensors)).at(0));
}

Chooser rule_of_thumb(const std::function<std::string(const Shape&)>& rule,
                      const std::function<double(const std::string&, const Shape&)>& work,
                      const std::function<std::vector<std::string>(const Shape&)>& others) {
  const auto cost = [rule, work](const std::string& config, const Shape& sizes) {
    const std::string best = rule(sizes);
    const double extra = (work(config, sizes) + 1) / (work(best, sizes) + 1);
    return config == best ? 1 : 1.1 * std::max(1.0, extra);
  };
  const auto candidates = [others, work](const Shape& sizes) {
    std::vector<std::string> configs = others(sizes);
    std::erase_if(configs, [&](const std::string& config) { return !std::isfinite(work(config, sizes)); });
    return configs;
  };
  return {rule, cost, candidates};
}

void parse_config(const std::string& text, const std::vector<ConfigPart>& parts, const std::string& what,
                  const std::string& example) {
  for (const std::string& word : split_config(text)) {
    if (std::ranges::none_of(parts, [&](const ConfigPart& part) { return read_part(word, part); }))
      throw Error("'" + word + "' is no part of " + what + ", which reads like " + example);
  }
}

}  // namespace heddle::kernels
