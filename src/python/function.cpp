// From the objects of a Python call to the arguments of an operation.

#include "src/python/function.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/dtype_names.h"
#include "runtime/operation_call.h"
#include "src/python/pytorch.h"

namespace heddle::python {

using detail::is_output;

struct Function::Given {
  enum class Kind : char { absent = '-', tensor = 't', scalar = 's', key = 'k' };
  nb::handle object;
  /// For one that came by position: that of the usual input there, or else the position.
  std::string name;
  bool is_positional = false;
  Kind kind = Kind::absent;
  Tensor tensor;
  std::string text;
};

namespace {

constexpr size_t kMostRoutes = 4096;

nb::object frameworks(const char* function) { return nb::module_::import_("heddle._frameworks").attr(function); }

std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }

Argument number(nb::handle object, const std::string& name) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (const nb::object index = nb::steal(PyNumber_Index(object.ptr()))) {
    if (int64_t whole = 0; nb::try_cast(index, whole)) return whole;
    if (uint64_t large = 0; nb::try_cast(index, large)) return large;
  }
  PyErr_Clear();
  if (double real = 0; nb::try_cast(object, real)) return real;
  fail_type("argument '" + name + "' is of type " + class_of(object) + ", but must be a number");
}

nb::tuple as_tuple(nb::handle out) {
  if (out.is_none()) return {};
  return PyTuple_Check(out.ptr()) || PyList_Check(out.ptr()) ? nb::tuple(out) : nb::make_tuple(out);
}

/// In the framework and on the device of `like`.
nb::object allocate(nb::handle like, const Tensor& shape) {
  if (like && pytorch::is_tensor(like)) {
    if (nb::object made = pytorch::empty_beside(like, shape)) return made;
  }
  return frameworks("empty")(detail::framework_name(shape.type), shape.shape(), like ? like : nb::none());
}

}  // namespace

std::string key_text(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True ? "1" : "0";
  if (PyRange_Check(value.ptr()) && nb::len(value) > 0) {
    const auto first = nb::cast<int64_t>(value[0]);
    const auto last = nb::cast<int64_t>(value[nb::int_(-1)]);
    return std::to_string(std::min(first, last)) + ".." + std::to_string(std::max(first, last));
  }
  // A class, such as numpy.float16, goes by its name.
  return (value.is_type() ? nb::str(nb::object(value.attr("__name__"))) : nb::str(value)).c_str();
}

Function::Function(std::unique_ptr<Callee> callee) : callee_(std::move(callee)) {
  if (!callee_->operation || !callee_->keys.empty()) form(Tensor::kHost, {}, {}, false);
}

std::shared_ptr<const Form> Function::form(int location, const Keys& keys, const Tensors& inputs, bool loads) {
  const Device* device = location == Tensor::kHost ? nullptr : &gpu(location);
  std::shared_ptr<const Form> made;
  {
    const nb::gil_scoped_release unlocked;
    made = callee_->form(device, keys, inputs, loads);
  }
  for (const Plan::Parameter& parameter : made->plan.signature.parameters) {
    if (!parameter.is_tensor) scalars_.insert(parameter.name);
  }
  return made;
}

std::vector<Function::Given> Function::gather(const nb::tuple& positional, const nb::dict& named,
                                              TensorReader& reader) const {
  std::vector<Given> objects;
  objects.reserve(positional.size() + named.size());
  const auto add = [&](nb::handle object, std::string name, bool is_positional) {
    Given& given = objects.emplace_back(Given{object, std::move(name), is_positional});
    if (object.is_none()) return;
    const bool names_scalar = scalars_.contains(given.name);
    if (!names_scalar && is_tensor(object)) {
      given.kind = Given::Kind::tensor;
      given.tensor = reader.read(object, given.name, false);
    } else if (names_scalar || is_positional) {
      given.kind = Given::Kind::scalar;
    } else {
      given.kind = Given::Kind::key;
      given.text = key_text(object);
    }
  };
  const std::vector<std::string>& usual = callee_->inputs;
  for (const nb::handle object : positional)
    add(object, objects.size() < usual.size() ? usual[objects.size()] : std::to_string(objects.size()), true);
  for (const auto& [name, object] : named) add(object, nb::str(name).c_str(), false);
  return objects;
}

Function::Route Function::make_route(const std::vector<Given>& objects, int location) {
  const std::string& name = callee_->name;
  Keys keys;
  Tensors tensors;
  for (const Given& given : objects) {
    if (given.kind == Given::Kind::key) keys.values[given.name] = given.text;
    if (given.kind == Given::Kind::tensor) tensors[given.name] = given.tensor;
  }
  const auto check_count = [&](const std::vector<std::string>& inputs) {
    const size_t count = std::ranges::count(objects, true, &Given::is_positional);
    if (count <= inputs.size()) return;
    fail_type(name + " takes at most " + std::to_string(inputs.size()) + " arguments by position, but got " +
              std::to_string(count) + "; keys and scalars that have a default go by name, and outputs in out=");
  };
  // Only keys can give it other inputs than the usual ones.
  if (keys.values.empty() && !callee_->inputs.empty()) check_count(callee_->inputs);
  Route route{form(location, keys, tensors, true)};
  const OperationPlan& plan = route.form->plan;
  const std::vector<std::string>& inputs = route.form->inputs;
  const std::vector<Plan::Parameter>& parameters = plan.signature.parameters;
  check_count(inputs);
  route.sources.assign(parameters.size(), -1);
  for (size_t position = 0; position < objects.size(); ++position) {
    const Given& given = objects[position];
    const std::string& word = given.is_positional ? inputs[position] : given.name;
    const bool is_input = std::ranges::count(inputs, word) > 0;
    if (given.kind == Given::Kind::absent ||
        (given.kind == Given::Kind::key && (!is_input || plan.keys.contains(word))))
      continue;
    const auto found = std::ranges::find(parameters, word, &Plan::Parameter::name);
    const bool wants_tensor = found == parameters.end() ? is_input : found->is_tensor;
    if (wants_tensor && given.kind != Given::Kind::tensor)
      fail_type("argument '" + word + "' is of type " + class_of(given.object) + ", but must be a DLPack tensor");
    if (found == parameters.end() || is_output(*found)) {
      fail_type(name + " has no input '" + word + "' with these keys and tensors; it is " + to_string(plan) +
                (found == parameters.end() ? "" : ", and outputs go in out="));
    }
    int& source = route.sources[found - parameters.begin()];
    if (source >= 0) fail_type(name + " got the argument '" + word + "' twice");
    source = static_cast<int>(position);
  }
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Plan::Parameter& parameter = parameters[index];
    route.output_count += is_output(parameter) ? 1 : 0;
    if (is_output(parameter) || route.sources[index] >= 0 || plan.rules[index].has_default) continue;
    const std::string missing = "the argument '" + parameter.name + "' is missing from a call of " + to_string(plan);
    if (!callee_->operation || !parameter.is_tensor) fail_type(missing);
    if (parameter.name == inputs[0]) fail_type(name + " needs its first tensor, '" + inputs[0] + "'");
    throw Error(missing);
  }
  return route;
}

std::shared_ptr<const Function::Route> Function::route(const std::vector<Given>& objects, int location) {
  std::string request(1, static_cast<char>(location));
  for (const Given& given : objects) {
    if (!given.is_positional) request.append(given.name).append(1, '=');
    request += static_cast<char>(given.kind);
    if (given.kind == Given::Kind::tensor)
      request += {static_cast<char>(given.tensor.type.code), static_cast<char>(given.tensor.rank)};
    if (given.kind == Given::Kind::key) request.append(given.text).append(1, '\0');
  }
  if (const auto found = routes_.find(request); found != routes_.end()) return found->second;
  // Making it lets other threads in, so it is shared rather than borrowed.
  const auto made = std::make_shared<const Route>(make_route(objects, location));
  if (routes_.size() >= kMostRoutes) routes_.clear();
  return routes_[request] = made;
}

nb::object Function::launch(const nb::tuple& positional, const nb::dict& named, nb::handle out, nb::handle stream) {
  static const std::string kOut = "out";
  TensorReader reader(stream);
  std::vector<Given> objects = gather(positional, named, reader);
  nb::tuple outputs = as_tuple(out);
  std::vector<Tensor> written;
  written.reserve(outputs.size());
  for (const nb::handle object : outputs) written.push_back(reader.read(object, kOut, true));
  const std::shared_ptr<const Route> found = route(objects, reader.location());
  const OperationPlan& plan = found->form->plan;
  const std::vector<Plan::Parameter>& parameters = plan.signature.parameters;
  if (!out.is_none() && outputs.size() != found->output_count)
    fail_type(plan.name + " has " + std::to_string(found->output_count) + " outputs, but out= holds " +
              std::to_string(outputs.size()));

  std::vector<Argument> arguments;
  arguments.reserve(parameters.size());
  nb::handle first_tensor;
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Plan::Parameter& parameter = parameters[index];
    if (is_output(parameter)) continue;
    if (found->sources[index] < 0) {
      arguments.push_back(plan.rules[index].default_value);
      continue;
    }
    Given& given = objects[found->sources[index]];
    if (parameter.is_tensor && parameter.access == Access::in_out)
      given.tensor = reader.read(given.object, parameter.name, true);
    if (parameter.is_tensor && !first_tensor) first_tensor = given.object;
    arguments.push_back(parameter.is_tensor ? Argument(given.tensor) : number(given.object, parameter.name));
  }
  if (out.is_none() && found->output_count > 0) {
    const detail::OperationCall shapes(plan, arguments, found->form->sm_count,
                                       detail::OperationCall::Outputs::left_out);
    nb::list made;
    for (int index = 0; index < std::ssize(parameters); ++index) {
      if (is_output(parameters[index])) made.append(allocate(first_tensor, shapes.output(index)));
    }
    outputs = nb::tuple(made);
    for (const nb::handle object : outputs) written.push_back(reader.read(object, kOut, true));
  }
  for (size_t index = 0, next = 0; index < parameters.size(); ++index) {
    if (is_output(parameters[index]))
      arguments.emplace(arguments.begin() + static_cast<ptrdiff_t>(index), written[next++]);
  }

  // Before the launch, since one that ends in findings has written them too.
  for (size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].is_tensor && parameters[index].access == Access::in_out)
      pytorch::note_write(objects[found->sources[index]].object);
  }
  for (size_t index = 0; !out.is_none() && index < outputs.size(); ++index) pytorch::note_write(outputs[index]);
  // PyTorch's allocator orders its memory on the current stream, and adds no nodes to a graph, as the driver's would.
  std::vector<nb::object> scratch;
  const std::function<void*(int64_t)> from_pytorch = [like = first_tensor, &scratch](int64_t bytes) {
    const nb::gil_scoped_acquire locked;
    return TensorReader(nb::none())
        .read(scratch.emplace_back(allocate(like, Tensor(nullptr, u8, {bytes}))), kOut, true)
        .data;
  };
  const bool has_allocator = stream.is_none() && first_tensor && pytorch::is_tensor(first_tensor);
  const LaunchOptions options{.stream = reader.ready_stream(), .allocate = has_allocator ? &from_pytorch : nullptr};
  {
    const nb::gil_scoped_release unlocked;
    found->form->launch(options, arguments);
  }
  return outputs.size() == 1 ? nb::object(outputs[0]) : (nb::len(outputs) == 0 ? nb::none() : nb::object(outputs));
}

nb::object Function::run(const nb::tuple& positional, const nb::dict& named, nb::handle out, nb::handle stream) {
  try {
    return launch(positional, named, out, stream);
  } catch (const FoldError&) {
    // As torch.nn.functional does, it then works on copies: of those inputs that it only reads.
    TensorReader reader{nb::none()};
    const std::vector<Given> objects = gather(positional, named, reader);
    const std::shared_ptr<const Route> found = route(objects, reader.location());
    const OperationPlan& plan = found->form->plan;
    nb::list by_position;
    nb::dict by_name;
    for (int position = 0; position < std::ssize(objects); ++position) {
      const Given& given = objects[position];
      const auto parameter = static_cast<int>(std::ranges::find(found->sources, position) - found->sources.begin());
      const bool is_copied = parameter < std::ssize(plan.rules) && plan.has_leading_dims(parameter) &&
                             plan.signature.parameters[parameter].access == Access::in;
      const nb::object object = is_copied ? frameworks("contiguous")(given.object) : nb::borrow(given.object);
      if (given.is_positional) {
        by_position.append(object);
      } else {
        by_name[given.name.c_str()] = object;
      }
    }
    return launch(nb::tuple(by_position), by_name, out, stream);
  }
}

nb::object Function::call(const nb::tuple& positional, const nb::dict& named, nb::handle out, nb::handle stream) {
  const nb::tuple outputs = as_tuple(out);
  const auto any_tensor = [&](bool (*holds)(nb::handle)) {
    const auto is_one = [&](nb::handle object) { return pytorch::is_tensor(object) && holds(object); };
    bool found = std::any_of(positional.begin(), positional.end(), is_one) ||
                 std::any_of(outputs.begin(), outputs.end(), is_one);
    for (const auto& [name, object] : named) found = found || is_one(object);
    return found;
  };
  const bool follows_autocast = callee_->operation && callee_->operation->options().autocast != Autocast::none;
  if (any_tensor(pytorch::is_tensor) &&
      (pytorch::expects_operators(follows_autocast) || any_tensor(pytorch::needs_operator))) {
    return nb::borrow(Py_NotImplemented);
  }
  try {
    return run(positional, named, out.is_none() ? out : nb::handle(outputs), stream);
  } catch (const std::exception&) {
    // DLPack refuses a meta tensor, so only a call that fails need ask.
    if (!any_tensor(pytorch::is_meta)) throw;
    return nb::borrow(Py_NotImplemented);
  }
}

}  // namespace heddle::python
