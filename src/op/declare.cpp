// The declarations of a definition: its keys, dims and arguments. A run that follows a call only counts them off.

#include <algorithm>

#include "runtime/dtype_names.h"
#include "runtime/support.h"
#include "src/op/key_text.h"
#include "src/op/tracer.h"

namespace heddle::detail {

using Op = Plan::Op;

namespace {

/// The values of a key that says whether an optional dim is there.
constexpr const char *kAbsent = "none", *kAnySize = "any";

bool is_identifier(const std::string& name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  return !name.empty() && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

/// With each name spelt as it is in `keys`, where letter case alone tells it from exactly one of those.
Keys respelt(const Keys& given, const std::vector<Operation::Key>& keys) {
  Keys result;
  for (const auto& [name, value] : given.values) {
    const auto found = find_by_name(keys, name, [](const Operation::Key& key) { return key.name; });
    const std::string& spelling = found == keys.end() ? name : found->name;
    if (!result.values.emplace(spelling, value).second) fail("the key '{}' is given twice", spelling);
  }
  return result;
}

Declaration declare_once(Source& source, const Target& target, const Keys& given, const Tensors& inputs,
                         const Declaration* known) {
  if (source.record) return declare_kernel(source, target, given, inputs, known);
  Declaration declared{.plan = {.name = source.name}};
  Tracer(source, target, given, inputs, declared).run();
  return declared;
}

}  // namespace

Declaration declare(Source& source, const Target& target, const Keys& given, const Tensors& inputs,
                    const Declaration* known) {
  if (!is_identifier(source.name))
    fail(source.at, "'{}' cannot name an operation: use letters, digits and '_', and start with no digit", source.name);
  Keys keys = known ? respelt(given, known->keys) : given;
  Declaration declared = declare_once(source, target, keys, inputs, known);
  if (Keys again = respelt(keys, declared.keys); again.values != keys.values) {
    keys = std::move(again);
    declared = declare_once(source, target, keys, inputs, known);
  }
  for (const auto& [name, value] : keys.values) {
    if (std::ranges::count(declared.keys, name, &Operation::Key::name) > 0) continue;
    fail("{} has no key '{}'; {}", source.name, name,
         declared.keys.empty()
             ? "it has none"
             : "its keys are " + join(declared.keys, ", ", [](const Operation::Key& key) { return key.name; }));
  }
  if (declared.plan.signature.parameters.size() > kMaxArguments)
    fail(source.at, "{} has more than {} arguments, which is the limit", source.name, kMaxArguments);
  return declared;
}

void apply_given_size(OperationPlan& plan, int32_t dim, const Keys& given) {
  const std::vector<Plan::Dim>& dims = plan.signature.dims;
  const std::string& name = dims[dim].name;
  if (!given.values.contains(name)) return;
  const std::string word = plain_word(given.text(name));
  // The default of kv_seq is the word "seq", which may come back as a value.
  const auto other = std::ranges::find(dims.begin(), dims.begin() + dim, word, &Plan::Dim::name);
  if (other == dims.begin() + dim && word != kAnySize) plan.ranges[dim] = given.range(name);
}

void apply_scalar_default(OperationPlan& plan, int32_t parameter, const Keys& keys) {
  const Plan::Parameter& scalar = plan.signature.parameters[parameter];
  if (!keys.values.contains(scalar.name)) return;
  const Argument value = scalar_value(keys, scalar.name, scalar.type);
  ArgumentRule& rule = plan.rules[parameter];
  rule.has_default = true;
  rule.default_value = value;
}

void Tracer::declare_name(const std::string& name, std::vector<std::string>& taken, SourceLine at) {
  if (call_depth_ > 0) fail(at, "'{}' is declared inside `when` or `on_call`; declare it before, for all calls", name);
  if (!declaring_) return;
  if (!is_identifier(name))
    fail(at, "'{}' cannot name a key or an argument: use letters, digits and '_', and start with no digit", name);
  if (std::ranges::count(taken, name) > 0) fail(at, "the operation already has something named '{}'", name);
  taken.push_back(name);
}

std::string Tracer::key(const std::string& name, const std::string& fallback, const KeyOptions& options,
                        const std::function<std::string(const Keys&)>& canonical, SourceLine at) {
  if (!callees_.empty()) return Keys{callees_.back().plan->keys}.text(name);
  declare_name(name, key_names_, at);
  if (!declaring_) return Keys{declared_.plan.keys}.text(name);
  declaring_->keys.push_back({name, fallback, options.help});
  std::string implied = options.infer && !inputs_->empty() ? options.infer(*inputs_) : "";
  if (const auto typed = inputs_->find(options.type_of); typed != inputs_->end())
    implied = to_string(typed->second.type);
  std::string text = canonical({{{name, given_->text(name, implied.empty() ? fallback : implied)}}});
  if (!implied.empty()) {
    // A default that names no type, such as "auto", leaves the type to the tensor.
    if (text == fallback && !options.type_of.empty() && !find_dtype(fallback)) text = implied;
    if (!same_value(text, implied))
      fail("{}={} was given, but the inputs have {}={}", name, given_->text(name), name, implied);
    declaring_->implied.values[name] = implied;
  }
  return declaring_->plan.keys[name] = text;
}

SizeExpr Tracer::dim(const std::string& name, const OperationDimOptions& options, SourceLine at) {
  if (!callees_.empty()) return callee_dim(name);
  declare_name(name, key_names_, at);
  const int32_t index = dim_count_++;
  if (!declaring_) {
    if (!within(index, declared_.plan.ranges.size()) || declared_.plan.signature.dims[index].name != name)
      fail(at, "the definition declares the dim '{}' in some runs only; it must depend on its keys alone", name);
    return leaf_expression(Op::dim, index);
  }
  OperationPlan& plan = declaring_->plan;
  if (options.multiple_of < 1)
    fail(at, "'{}' must be a multiple of something positive, not {}", name, options.multiple_of);
  if (options.leading && plan.leading_dim != Plan::kNone)
    fail(at, "'{}' is a second dim for leading dimensions; an operation has at most one", name);
  if (options.leading) plan.leading_dim = index;
  plan.signature.dims.push_back({.name = name, .type = i64, .multiple_of = options.multiple_of});
  plan.ranges.emplace_back();
  declaring_->keys.push_back({name, options.fallback, options.help});
  apply_given_size(plan, index, *given_);
  return leaf_expression(Op::dim, index);
}

std::optional<SizeExpr> Tracer::optional_dim(const std::string& name, const OperationDimOptions& options,
                                             const std::function<bool(const Tensors&)>& implied, SourceLine at) {
  if (!declaring_) {
    const OperationPlan& plan = callees_.empty() ? declared_.plan : *callees_.back().plan;
    return plan.keys.contains(name) ? std::nullopt : std::optional(dim(name, options, at));
  }
  const bool is_asked = plain_word(given_->text(name, kAbsent)) != kAbsent;
  const bool is_there = inputs_->empty() ? is_asked : implied(*inputs_);
  if (given_->has(name) && is_asked != is_there)
    fail("{}={} was given, but the inputs have {} such dimension", name, given_->text(name), is_there ? "one" : "no");
  if (is_there) return dim(name, options, at);
  declare_name(name, key_names_, at);
  declaring_->keys.push_back({name, kAbsent, options.help});
  declaring_->plan.keys[name] = kAbsent;
  if (!inputs_->empty()) declaring_->implied.values[name] = kAbsent;
  return std::nullopt;
}

int32_t Tracer::next_parameter(const std::string& name, SourceLine at) {
  declare_name(name, argument_names_, at);
  const int32_t index = parameter_count_++;
  const std::vector<Plan::Parameter>& parameters = declared_.plan.signature.parameters;
  if (!declaring_ && (!within(index, parameters.size()) || parameters[index].name != name))
    fail(at, "the definition declares '{}' in some runs only; it must depend on its keys alone", name);
  return index;
}

TensorExpr Tracer::tensor(const std::string& name, DType type, Access access, const std::vector<SizeExpr>& extents,
                          const ArgumentOptions& options, SourceLine at) {
  if (!callees_.empty()) return callee_tensor(name, extents);
  const int32_t index = next_parameter(name, at);
  TensorExpr made;
  made.source_ = std::make_shared<const TensorSource>(TensorSource{run_, index, name, type, access});
  made.type_ = type;
  made.extents_ = extents;
  for (int32_t axis = 0; axis < made.rank(); ++axis) made.strides_.push_back(leaf_expression(Op::stride, index, axis));
  if (!declaring_) return made;

  if (extents.size() > Tensor::kMaxRank)
    fail(at, "'{}' has {} dimensions; the limit is {}", name, extents.size(), Tensor::kMaxRank);
  OperationPlan& plan = declaring_->plan;
  std::vector<Plan::Parameter>& parameters = plan.signature.parameters;
  ArgumentRule rule{.hint = options.hint, .symmetric = options.symmetric, .exclusive = access != Access::in};
  for (const std::string& other : options.in_place_of) {
    const auto found = std::ranges::find(parameters, other, &Plan::Parameter::name);
    if (found == parameters.end()) fail(at, "'{}' is in place of '{}', which is no earlier argument", name, other);
    rule.in_place_of.push_back(static_cast<int32_t>(found - parameters.begin()));
    plan.rules[rule.in_place_of.back()].in_place_of.push_back(index);
  }
  Plan::Parameter parameter{name, type, true, access};
  for (const SizeExpr& extent : extents) {
    const Plan::Node& node = nodes_.nodes()[parameter.extents.emplace_back(nodes_.add(extent, at))];
    if (node.op == Op::dim && node.a == plan.leading_dim && parameter.extents.size() > 1)
      fail(at, "'{}' stands for leading dimensions, so it must come first in '{}'", plan.signature.dims[node.a].name,
           name);
  }
  if (std::ranges::any_of(nodes_.nodes(),
                          [](const auto& node) { return node.op == Op::data || node.op == Op::stride; }))
    fail(at, "the shape of '{}' depends on a stride or an address; it may use dims, scalars and sm_count", name);
  parameters.push_back(std::move(parameter));
  plan.rules.push_back(std::move(rule));
  omit(name, access);
  return made;
}

ScalarExpr Tracer::scalar(const std::string& name, DType type, const ScalarOptions& options, SourceLine at) {
  if (!callees_.empty()) return callee_scalar(name, type);
  const int32_t index = next_parameter(name, at);
  declare_name(name, key_names_, at);
  if (!declaring_) return {index, type};
  OperationPlan& plan = declaring_->plan;
  plan.signature.parameters.push_back({name, type});
  plan.rules.push_back({.least = options.least.value_or(ArgumentRule().least)});
  declaring_->keys.push_back({name, options.fallback.empty() ? kUsualScalar : options.fallback, options.help});
  if (options.fallback.empty()) {
    declaring_->inputs.push_back(name);
  } else {
    apply_scalar_default(plan, index, {{{name, options.fallback}}});
  }
  apply_scalar_default(plan, index, *given_);
  return {index, type};
}

void Tracer::omit(const std::string& name, Access access) {
  if (declaring_) (access == Access::out ? declaring_->outputs : declaring_->inputs).push_back(name);
}

void Tracer::finish_declaration() {
  OperationPlan& plan = declaring_->plan;
  plan.signature.nodes = nodes_.nodes();
  choose_dim_sources(plan.signature);
  for (const Plan::Dim& dim : plan.signature.dims) {
    if (dim.argument != Plan::kNone) continue;
    fail(source_.at, "no tensor of {} has '{}' by itself as an extent, so a call cannot learn it; make it a scalar",
         plan.name, dim.name);
  }
  int folded = 0;
  for (int index = 0; index < parameter_count_; ++index) folded += plan.has_leading_dims(index);
  if (folded > kMaxViews) fail(source_.at, "more than {} tensors of {} have leading dimensions", kMaxViews, plan.name);
}

}  // namespace heddle::detail
