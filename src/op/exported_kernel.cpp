// One kernel as an operation: its signature, and the keys that it reads while it is recorded, say it all.

#include <algorithm>

#include "runtime/dtype_names.h"
#include "runtime/support.h"
#include "src/op/key_text.h"
#include "src/op/tracer.h"

namespace heddle::detail {

namespace {

class KeyedRecipe final : public Recipe {
 public:
  KeyedRecipe(KernelFunction function, Keys keys) : function_(std::move(function)), keys_(std::move(keys)) {}

  Kernel record(const Target& target) const override { return function_(target, keys_); }
  /// All the recipes of an exported kernel's table are its own.
  bool equals(const Recipe& other) const override {
    return static_cast<const KeyedRecipe&>(other).keys_.values == keys_.values;
  }

 private:
  KernelFunction function_;
  Keys keys_;
};

/// The type that the inputs give the key "dtype": that of the first one which has the key's type by default, or if the
/// key has no default, of the first float.
std::optional<DType> implied_type(const Tensors& inputs, const Declaration* known) {
  if (!known) {
    const auto found = std::ranges::find_if(inputs, [](const auto& entry) { return entry.second.type.is_float(); });
    if (inputs.empty()) return std::nullopt;
    return (found == inputs.end() ? inputs.begin() : found)->second.type;
  }
  const auto usual = known->plan.keys.find("dtype");
  if (usual == known->plan.keys.end()) return std::nullopt;
  for (const Plan::Parameter& parameter : known->plan.signature.parameters) {
    if (is_output(parameter) || !parameter.is_tensor || !same_value(to_string(parameter.type), usual->second)) continue;
    const auto found = inputs.find(parameter.name);
    return found == inputs.end() ? std::nullopt : std::optional(found->second.type);
  }
  return std::nullopt;
}

/// Large enough to fill several blocks, and small enough for the simulator.
int64_t usual_size(const Plan& signature, const Plan::Dim& dim) {
  size_t most = 0;
  for (const Plan::Parameter& parameter : signature.parameters) {
    const auto varies = [&](Plan::Ref ref) {
      return ref == Plan::kNone || signature.nodes[ref].op != Plan::Op::constant;
    };
    most = std::max<size_t>(most, std::ranges::count_if(parameter.extents, varies));
  }
  return round_up(most <= 1 ? 1024 : (most == 2 ? 256 : 16), dim.multiple_of);
}

/// Whether a key that no getter was asked for matters all the same, as when the kernel looks into `Keys::values`.
bool changes_kernel(const Source& source, const Target& target, Keys keys, const std::string& name,
                    const Kernel& with) {
  keys.values.erase(name);
  try {
    return source.record(target, keys).hash() != with.hash();
  } catch (const std::exception&) {
    return true;
  }
}

}  // namespace

Declaration declare_kernel(const Source& source, const Target& target, const Keys& given, const Tensors& inputs,
                           const Declaration* known) {
  Keys defaults;
  for (const Operation::Key& key : source.options.keys) defaults.values[key.name] = key.fallback;
  Keys offered = defaults;
  const std::optional<DType> type = given.has("dtype") ? std::nullopt : implied_type(inputs, known);
  if (type) offered.values["dtype"] = to_string(*type);
  for (const auto& [name, value] : given.values)
    offered.values[name] = is_range(value) ? value.substr(value.find("..") + 2) : value;
  const auto log = std::make_shared<KeyLog>();
  const Kernel kernel = source.record(target, {offered.values, log});

  Declaration declared{
      .plan = plan_of_kernel(source.name, kernel.plan()), .keys = source.options.keys, .kernel = kernel};
  OperationPlan& plan = declared.plan;
  const auto list_key = [&](const std::string& name, const std::string& fallback) {
    if (std::ranges::count(declared.keys, name, &Operation::Key::name) == 0) declared.keys.push_back({name, fallback});
  };
  const auto was_asked = [&](const std::string& name) {
    return std::ranges::count(log->asked, name, &Operation::Key::name) > 0;
  };
  for (int32_t index = 0; index < std::ssize(plan.signature.dims); ++index) {
    const Plan::Dim& dim = plan.signature.dims[index];
    list_key(dim.name, std::to_string(usual_size(plan.signature, dim)));
    apply_given_size(plan, index, given);
    if (was_asked(dim.name)) declared.dims_read.push_back(index);
  }
  for (int32_t index = 0; index < std::ssize(plan.signature.parameters); ++index) {
    const Plan::Parameter& parameter = plan.signature.parameters[index];
    if (parameter.is_tensor || !defaults.has(parameter.name))
      (is_output(parameter) ? declared.outputs : declared.inputs).push_back(parameter.name);
    if (parameter.is_tensor) continue;
    if (was_asked(parameter.name))
      fail(source.at, "{} reads the key '{}', and has a scalar of that name; use one of the two", plan.name,
           parameter.name);
    list_key(parameter.name, kUsualScalar);
    apply_scalar_default(plan, index, defaults);
    apply_scalar_default(plan, index, given);
  }

  const auto is_argument = [&](const std::string& name) {
    return std::ranges::count(plan.signature.dims, name, &Plan::Dim::name) > 0 ||
           std::ranges::any_of(plan.signature.parameters,
                               [&](const auto& p) { return !p.is_tensor && p.name == name; });
  };
  for (const auto& [name, value] : offered.values) {
    if (is_argument(name)) continue;
    const bool counts = was_asked(name) || defaults.has(name) ||
                        (given.has(name) && changes_kernel(source, target, offered, name, kernel));
    if (!counts) continue;
    if (given.has(name) && is_range(given.text(name)))
      fail("{}={} is a range, but {} is an option of {}, and not a dim", name, given.text(name), name, plan.name);
    const std::optional<DType> spelt = name == "dtype" ? find_dtype(value) : std::nullopt;
    plan.keys[name] = declared.kernel_keys.values[name] = spelt ? to_string(*spelt) : value;
    if (!was_asked(name)) list_key(name, "");
  }
  for (const Operation::Key& key : log->asked) {
    list_key(key.name, key.fallback);
    if (!is_argument(key.name) && !key.fallback.empty()) plan.keys.emplace(key.name, key.fallback);
  }
  if (type && was_asked("dtype")) declared.implied.values["dtype"] = to_string(*type);
  return declared;
}

void Tracer::launch_exported_kernel() {
  Keys keys = declared_.kernel_keys;
  ++call_depth_;
  for (const int32_t dim : declared_.dims_read) {
    keys.values[declared_.plan.signature.dims[dim].name] =
        std::to_string(value(leaf_expression(Plan::Op::dim, dim), source_.at));
  }
  Launch& launch = path_->variant.launches.emplace_back();
  for (int32_t index = 0; index < std::ssize(declared_.plan.rules); ++index)
    launch.arguments.push_back({.index = index});
  path_->kernels.push_back(source_.kernels.find(target_, std::make_shared<KeyedRecipe>(source_.record, std::move(keys)),
                                                declared_.dims_read.empty() ? declared_.kernel : std::nullopt));
}

}  // namespace heddle::detail
