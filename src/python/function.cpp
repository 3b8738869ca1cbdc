// Python's arguments, and a loaded artifact as a function.

#include "src/python/function.h"

#include <algorithm>
#include <map>

#include "heddle/runtime/error.h"
#include "heddle/runtime/shapes.h"

namespace heddle::python {

std::string key_text(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True ? "1" : "0";
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) return nb::str(value).c_str();
  // A class, such as numpy.float16, goes by its name.
  const std::string text = (value.is_type() ? nb::str(nb::object(value.attr("__name__"))) : nb::str(value)).c_str();
  const std::optional<DType> type = type_named(text);
  return type ? to_string(*type) : text;
}

std::vector<nb::handle> Function::gather(const nb::tuple& positional, const nb::dict& named, Keys* keys) const {
  if (positional.size() > inputs.size()) {
    fail_type(name + " takes at most " + std::to_string(inputs.size()) + " arguments by position, but got " +
              std::to_string(positional.size()) + "; outputs go in out=");
  }
  std::vector<nb::handle> objects(inputs.size());
  for (size_t index = 0; index < positional.size(); ++index) objects[index] = PyTuple_GET_ITEM(positional.ptr(), index);
  for (const auto& [key, value] : named) {
    const std::string word = nb::str(key).c_str();
    const size_t index = std::ranges::find(inputs, word) - inputs.begin();
    if (index < positional.size()) fail_type(name + " got the argument '" + word + "' twice");
    if (index < inputs.size()) {
      objects[index] = value;
    } else if (!keys) {
      fail_type(name + " has no argument '" + word + "'; it is " + doc);
    } else if (!value.is_none()) {
      keys->values.emplace(word, key_text(value));
    }
  }
  std::ranges::replace_if(objects, [](nb::handle object) { return object.is_none(); }, nb::handle());
  return objects;
}

void Function::check_output_count(size_t given, size_t wanted) const {
  if (given != wanted)
    fail_type(name + " has " + std::to_string(wanted) + " outputs, but out= holds " + std::to_string(given));
}

namespace {

bool is_output(const Plan::Parameter& parameter) { return parameter.is_tensor && parameter.access == Access::out; }

Argument number(nb::handle object, const std::string& name) {
  if (int64_t whole = 0; PyIndex_Check(object.ptr())) {
    const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
    if (!index) throw nb::python_error();
    if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
    if (nb::try_cast(index, whole)) return whole;
    if (uint64_t large = 0; nb::try_cast(index, large)) return large;
  }
  if (double real = 0; nb::try_cast(object, real)) return real;
  fail_type("argument '" + name + "' is of type " + nb::inst_name(object).c_str() + ", but must be a number");
}

class ArtifactFunction final : public Function {
 public:
  explicit ArtifactFunction(Artifact artifact) : artifact_(std::move(artifact)) {
    name = artifact_.name;
    doc = name + to_string(artifact_.plan);
    for (const Plan::Parameter& parameter : artifact_.plan.parameters) {
      if (!is_output(parameter)) inputs.push_back(parameter.name);
      if (parameter.is_tensor && parameter.access == Access::in_out) updated.push_back(parameter.name);
    }
  }

  Outputs outputs(const nb::tuple& positional, const nb::dict& named) override {
    Bound bound{nb::none()};
    bind(bound, positional, named, nullptr);
    const std::vector<Shape> shapes = output_shapes(artifact_.plan, bound.arguments);
    Outputs described;
    for (const Plan::Parameter& parameter : artifact_.plan.parameters) {
      if (is_output(parameter)) described.emplace_back(framework_name(parameter.type), shapes[described.size()]);
    }
    return described;
  }

  void launch(const nb::tuple& positional, const nb::dict& named, const nb::tuple& out, nb::handle stream) override {
    check_output_count(out.size(), artifact_.plan.parameters.size() - inputs.size());
    Bound bound(stream);
    bind(bound, positional, named, &out);
    const int location = bound.reader.location();
    if (location == Tensor::kHost)
      throw Error(name + " is an artifact, which runs on a GPU alone, but its tensors are in host memory");
    auto found = loaded_.find(location);
    if (found == loaded_.end()) found = loaded_.emplace(location, load(artifact_, gpu(location))).first;
    const nb::gil_scoped_release unlocked;
    found->second.launch({.stream = bound.reader.stream()}, bound.arguments);
  }

 private:
  struct Bound {
    explicit Bound(nb::handle stream) : reader(stream) {}
    TensorReader reader;
    std::vector<Tensor> tensors;
    std::vector<Argument> arguments;
  };

  /// In the order of the signature; with no `out`, the outputs are left out.
  void bind(Bound& bound, const nb::tuple& positional, const nb::dict& named, const nb::tuple* out) const {
    const std::vector<nb::handle> objects = gather(positional, named, nullptr);
    // Arguments point into `tensors`, which therefore must not move.
    bound.tensors.reserve(artifact_.plan.parameters.size());
    bound.arguments.reserve(artifact_.plan.parameters.size());
    size_t next_input = 0;
    size_t next_output = 0;
    for (const Plan::Parameter& parameter : artifact_.plan.parameters) {
      if (is_output(parameter) && !out) continue;
      const nb::handle object =
          is_output(parameter) ? PyTuple_GET_ITEM(out->ptr(), next_output++) : objects[next_input++];
      if (!object) fail_type("the argument '" + parameter.name + "' is missing from a call of " + doc);
      bound.arguments.push_back(parameter.is_tensor ? bound.tensors.emplace_back(bound.reader.read(
                                                          object, parameter.name, parameter.access != Access::in))
                                                    : number(object, parameter.name));
    }
  }

  Artifact artifact_;
  std::map<int, Executable> loaded_;
};

}  // namespace

std::unique_ptr<Function> artifact_function(Artifact artifact) {
  return std::make_unique<ArtifactFunction>(std::move(artifact));
}

}  // namespace heddle::python
