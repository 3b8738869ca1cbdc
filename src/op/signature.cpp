// `OperationSignature`, which hands all to its tracer.

#include "heddle/op/signature.h"

#include <algorithm>
#include <cmath>

#include "runtime/support.h"
#include "src/op/tracer.h"

namespace heddle {

using namespace detail;

const Target& OperationSignature::target() const { return tracer_.target(); }
SizeExpr OperationSignature::sm_count() const { return leaf_expression(Plan::Op::sm_count); }

DType OperationSignature::type_key(const std::string& name, DType fallback, const KeyOptions& options, SourceLine at) {
  const auto canonical = [&](const Keys& keys) { return to_string(keys.type(name)); };
  return parse_dtype(tracer_.key(name, to_string(fallback), options, canonical, at));
}

int64_t OperationSignature::count_key(const std::string& name, int64_t fallback, const KeyOptions& options,
                                      SourceLine at) {
  const auto canonical = [&](const Keys& keys) { return std::to_string(keys.count(name)); };
  return std::stoll(tracer_.key(name, std::to_string(fallback), options, canonical, at));
}

bool OperationSignature::flag_key(const std::string& name, bool fallback, const KeyOptions& options, SourceLine at) {
  const auto canonical = [&](const Keys& keys) { return keys.flag(name) ? "1" : "0"; };
  return tracer_.key(name, fallback ? "1" : "0", options, canonical, at) == "1";
}

std::string OperationSignature::text_key(const std::string& name, const std::string& fallback,
                                         const KeyOptions& options, SourceLine at) {
  const auto canonical = [&](const Keys& keys) {
    const std::string word = plain_word(keys.text(name));
    const auto choice = std::ranges::find(options.choices, word, plain_word);
    if (choice != options.choices.end()) return *choice;
    if (!options.choices.empty()) fail("{}={} is not one of {}", name, keys.text(name), join(options.choices));
    return word == plain_word(fallback) ? fallback : keys.text(name);
  };
  return tracer_.key(name, fallback, options, canonical, at);
}

SizeExpr OperationSignature::dim(const std::string& name, const OperationDimOptions& options, SourceLine at) {
  return tracer_.dim(name, options, at);
}

std::optional<SizeExpr> OperationSignature::optional_dim(const std::string& name, const OperationDimOptions& options,
                                                         const std::function<bool(const Tensors&)>& implied,
                                                         SourceLine at) {
  return tracer_.optional_dim(name, options, implied, at);
}

TensorExpr OperationSignature::input(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                                     const ArgumentOptions& options, SourceLine at) {
  return tracer_.tensor(name, type, Access::in, extents, options, at);
}

TensorExpr OperationSignature::output(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                                      const ArgumentOptions& options, SourceLine at) {
  return tracer_.tensor(name, type, Access::out, extents, options, at);
}

TensorExpr OperationSignature::in_out(const std::string& name, DType type, const std::vector<SizeExpr>& extents,
                                      const ArgumentOptions& options, SourceLine at) {
  return tracer_.tensor(name, type, Access::in_out, extents, options, at);
}

ScalarExpr OperationSignature::scalar(const std::string& name, DType type, const ScalarOptions& options,
                                      SourceLine at) {
  return tracer_.scalar(name, type, options, at);
}

void OperationSignature::omit(const std::string& name, Access access) { tracer_.omit(name, access); }

TensorExpr OperationSignature::temporary(DType type, const std::vector<SizeExpr>& extents,
                                         const TemporaryOptions& options, SourceLine at) {
  return tracer_.temporary(type, extents, options, at);
}

void OperationSignature::require(const SizeExpr& condition, const std::string& message, const SizeExpr& shown,
                                 SourceLine at) {
  tracer_.require(condition, message, shown, at);
}

void OperationSignature::when(const SizeExpr& condition, const std::function<void()>& then,
                              const std::function<void()>& otherwise, SourceLine at) {
  on_call([&] {
    const std::function<void()>& body = value(condition != 0, at) != 0 ? then : otherwise;
    if (body) body();
  });
}

void OperationSignature::on_call(const std::function<void()>& body) { tracer_.on_call(body); }

int64_t OperationSignature::value(const SizeExpr& expression, SourceLine at) { return tracer_.value(expression, at); }

std::string OperationSignature::choose(const std::vector<SizeExpr>& sizes, const Chooser& chooser, SourceLine at) {
  return tracer_.choose(sizes, chooser, at);
}

Chooser one_of(const std::vector<std::string>& configs, SourceLine at) {
  if (configs.empty()) detail::fail(at, "a chooser needs at least one config");
  return {.best = [configs](const Shape&) { return configs[0]; },
          .cost =
              [configs](const std::string& config, const Shape&) {
                if (config == configs[0]) return 1.0;
                return std::ranges::count(configs, config) > 0 ? 1.1 : HUGE_VAL;
              },
          .candidates = [configs](const Shape&) { return configs; }};
}

void OperationSignature::launch(const KernelRecipe& kernel, const std::vector<LaunchOperand>& arguments,
                                SourceLine at) {
  tracer_.launch(kernel, arguments, at);
}

void OperationSignature::call(const Operation& operation, const NamedOperands& operands, const Keys& keys,
                              SourceLine at) {
  tracer_.call(operation, operands, keys, at);
}

}  // namespace heddle
