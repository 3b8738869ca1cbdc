#pragma once

// What the library's operations share on the host.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "heddle/op.h"

namespace heddle::kernels {

inline constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }

/// Whether dimension `inner` has stride 1, and the address and all other strides are multiples of 16 bytes.
SizeExpr has_aligned_rows(const TensorExpr& tensor, int inner);

/// Throws unless a key's type is one of `allowed`.
void require_type(const std::string& operation, const std::string& what, DType type, const std::vector<DType>& allowed);

/// A key for the type of the optional input of the same name; "none" leaves that out.
std::optional<DType> declare_type_of(OperationSignature& op, const std::string& name, const std::string& help);
/// A key that is a type, or "none".
std::optional<DType> optional_type_key(OperationSignature& op, const std::string& name, const KeyOptions& options);
/// A key for the type of the inputs k_cache and v_cache: that of the queries, or e4m3.
DType declare_cache_type(OperationSignature& op, const std::string& operation, DType query_type);
/// For `optional_dim`.
std::function<bool(const Tensors&)> has_input(const std::string& name);

/// The input, if it has a type; otherwise it is declared as left out.
std::optional<TensorExpr> optional_input(OperationSignature& op, const std::string& name,
                                         const std::optional<DType>& type, const std::vector<SizeExpr>& extents,
                                         const std::string& hint);

/// For a launch: those of the tensors that are there, in order.
std::vector<LaunchOperand> those_present(const std::vector<std::optional<TensorExpr>>& tensors);
/// For a call: adds those that are there, by name.
void add_present(Tensors& tensors, const std::vector<std::pair<std::string, std::optional<Tensor>>>& more);
/// For `Keys`: all the digits that it takes to read the number back.
std::string exact_text(double number);
/// For a call: adds the keys k_scale and v_scale, unless both are 1. Throws if `tensors` has no e4m3 k_cache for them.
void add_cache_scales(Keys& keys, const Operation& operation, const Tensors& tensors, double k_scale, double v_scale);

/// For references: a function of a position, such as a row, that works each of its results out once.
template <class Function>
auto memoized(const Function& function) {
  using Result = decltype(function(int64_t{}));
  return [function, known = std::make_shared<std::map<int64_t, Result>>()](int64_t position) -> const Result& {
    const auto entry = known->find(position);
    return (entry != known->end() ? entry : known->emplace(position, function(position)).first)->second;
  };
}

/// The one launch of an operation on these tensors, whose addresses may be null.
Call only_call(const Operation& operation, const Target& target, const Tensors& tensors, const Keys& keys);

/// A chooser for a rule of thumb, which has no cost model. `work` is what a config computes for these sizes, padding
/// included, or infinity if it cannot serve them. Any config but the rule's costs a tenth more, besides its extra work.
/// Those of `others` that can serve are the candidates for tuning.
Chooser rule_of_thumb(const std::function<std::string(const Shape& sizes)>& rule,
                      const std::function<double(const std::string& config, const Shape& sizes)>& work,
                      const std::function<std::vector<std::string>(const Shape& sizes)>& others);

/// A part of a config's text: a flag such as "ping_pong", a number such as "stages=3", or two such as "cluster=2x1".
/// The part with no name is two bare numbers.
struct ConfigPart {
  std::string name;
  int *first = nullptr, *second = nullptr;
  bool* flag = nullptr;
};

/// Sets the parts that the text has. Commas or spaces separate them, and letter case does not matter. `what` and
/// `example` are for the error.
void parse_config(const std::string& text, const std::vector<ConfigPart>& parts, const std::string& what,
                  const std::string& example);

}  // namespace heddle::kernels
