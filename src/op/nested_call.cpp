// One operation inside another's definition. The callee's definition runs on the caller's tracer, so its guards,
// temporaries and launches become the caller's, and its declarations give what the caller passed.

#include <algorithm>
#include <cmath>

#include "runtime/support.h"
#include "src/op/definition.h"

namespace heddle::detail {

namespace {

constexpr size_t kMostNested = 16;

}  // namespace

void Tracer::call(const Operation& operation, const NamedOperands& operands, const Keys& keys, SourceLine at) {
  if (!call_) return;
  if (callees_.size() == kMostNested) fail(at, "calls of operations are nested more than {} deep", kMostNested);
  // Keys follow from types and ranks alone.
  Tensors stand_ins;
  for (const auto& [name, operand] : operands) {
    if (const auto* tensor = std::get_if<TensorExpr>(&operand.value_))
      stand_ins.emplace(name, Tensor(nullptr, tensor->type(), Shape(tensor->rank(), 1)));
  }
  const std::shared_ptr<Form> form = definition_of(operation).form(target_, keys, stand_ins);
  if (!form->source->body) fail(at, "{} is an exported kernel; give its function to `launch`", operation.name);
  const OperationPlan& plan = form->declared.plan;
  const std::vector<Plan::Parameter>& parameters = plan.signature.parameters;
  for (const auto& [name, operand] : operands) {
    if (std::ranges::count(parameters, name, &Plan::Parameter::name) > 0) continue;
    if (plan.keys.contains(name)) fail(at, "'{}' is a key of {}, so set it among the keys", name, plan.name);
    fail(at, "{} has no argument '{}' with these keys; it is {}", plan.name, name, plan);
  }
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const Plan::Parameter& wanted = parameters[index];
    const auto given = stand_ins.find(wanted.name);
    if (!operands.contains(wanted.name) && !plan.rules[index].has_default)
      fail(at, "the argument '{}' is missing from a call of {}", wanted.name, plan);
    if (!wanted.is_tensor) {
      if (given != stand_ins.end()) fail(at, "{} needs a number for '{}'", plan.name, wanted.name);
    } else if (given == stand_ins.end() || given->second.type != wanted.type ||
               given->second.rank != std::ssize(wanted.extents)) {
      fail(at, "{} needs '{}' as a tensor of {}{}, with no further dimensions", plan.name, wanted.name, wanted.type,
           describe_extents(plan, index));
    }
  }

  callees_.push_back({&plan, &operands, at});
  OperationSignature signature(*this);
  form->source->body(signature);
  callees_.pop_back();
}

SizeExpr Tracer::callee_dim(const std::string& name) {
  const auto [plan, operands, at] = callees_.back();
  const auto dim = std::ranges::find(plan->signature.dims, name, &Plan::Dim::name);
  if (dim == plan->signature.dims.end()) fail(at, "{} declares the dim '{}' in some runs only", plan->name, name);
  const LaunchOperand& operand = operands->at(plan->signature.parameters[dim->argument].name);
  const SizeExpr size = std::get<TensorExpr>(operand.value_).size(dim->axis);
  const SizeRange range = plan->ranges[dim - plan->signature.dims.begin()];
  const std::string start = format("its call of {} has {} = {{}}, which must be", plan->name, name);
  if (dim->multiple_of > 1)
    require(size % dim->multiple_of == 0, format("{} a multiple of {}", start, dim->multiple_of), size, at);
  if (range != SizeRange()) require(size >= range.low && size <= range.high, format("{} {}", start, range), size, at);
  return size;
}

TensorExpr Tracer::callee_tensor(const std::string& name, const std::vector<SizeExpr>& extents) {
  const auto [plan, operands, at] = callees_.back();
  const auto& tensor = std::get<TensorExpr>(operands->at(name).value_);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (nodes_.add(tensor.size(axis), at) == nodes_.add(extents[axis], at)) continue;
    require(tensor.size(axis) == extents[axis],
            format("in its call of {}, dimension {} of '{}' must be {{}} to fit the others", plan->name, axis, name),
            extents[axis], at);
  }
  return tensor;
}

ScalarExpr Tracer::callee_scalar(const std::string& name, DType type) {
  const auto [plan, operands, at] = callees_.back();
  const std::vector<Plan::Parameter>& parameters = plan->signature.parameters;
  const ArgumentRule& rule =
      plan->rules[std::ranges::find(parameters, name, &Plan::Parameter::name) - parameters.begin()];
  const Argument& fallback = rule.default_value;
  const LaunchOperand usual =
      fallback.kind == Argument::Kind::real ? LaunchOperand(fallback.real) : LaunchOperand(fallback.integer);
  const auto& value = (operands->contains(name) ? operands->at(name) : usual).value_;
  ScalarExpr scalar(Plan::kNone, type);
  if (const auto* own = std::get_if<ScalarExpr>(&value)) {
    scalar = *own;
  } else if (const auto* integer = std::get_if<SizeExpr>(&value)) {
    scalar.integer_ = *integer;
  } else {
    if (!type.is_float()) fail(at, "{} needs an integer for '{}'", plan->name, name);
    scalar.real_ = std::get<double>(value);
  }

  if (rule.least == ArgumentRule().least) return scalar;
  const std::string need = format("{} needs its {} to be {} or more", plan->name, name, rule.least);
  if (scalar.real_) {
    if (!(*scalar.real_ >= rule.least)) fail(at, "{}, not {}", need, *scalar.real_);
  } else if (scalar.integer_ || !scalar.type_.is_float()) {
    const SizeExpr integer = scalar.integer_ ? *scalar.integer_ : scalar.value();
    require(integer >= static_cast<int64_t>(std::ceil(rule.least)), need + ", not {}", integer, at);
  } else if (declared_.plan.rules.at(scalar.parameter_).least < rule.least) {
    // No guard can test a float, so the caller's signature must.
    fail(at, "{}; declare the scalar that is passed with {{.least = {}}}", need, rule.least);
  }
  return scalar;
}

}  // namespace heddle::detail
