// heddle._native. The package in heddle/ is its only user, and heddle/_native.pyi gives its types.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "heddle/jit/cache.h"
#include "heddle/sim/finding.h"
#include "src/python/function.h"
#include "src/python/pytorch.h"
#include "src/python/signature.h"

namespace heddle::python {
namespace {

/// Functions are never destroyed, since a CUDA graph may replay their kernels until the process ends.
constexpr auto kForever = nb::rv_policy::reference;

Function* function_of(const Operation& operation) { return new Function(operation_callee(operation)); }

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Messages hold paths and a compiler's output, which need not be UTF-8.
nb::object decoded(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

template <class E>
nb::handle add_error(nb::module_& module, const char* name, nb::handle base) {
  const nb::handle type = PyErr_NewException((std::string("heddle.") + name).c_str(), base.ptr(), nullptr);
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const E& error) {
          PyErr_SetObject(static_cast<PyObject*>(python_type), decoded(error.what()).ptr());
        }
      },
      type.ptr());
  return type;
}

Keys keys_of(const nb::dict& given) {
  Keys keys;
  for (const auto& [key, value] : given) keys.values.emplace(nb::str(key).c_str(), key_text(value));
  return keys;
}

nb::object signature_of(Function& function, const nb::dict& keys,
                        const std::map<std::string, std::pair<std::string, int>>& inputs, std::optional<int> gpu) {
  Tensors tensors;
  for (const auto& [name, kind] : inputs)
    tensors[name] = Tensor(nullptr, parse_dtype(kind.first), Shape(kind.second, 1));
  return describe(*function.form(gpu.value_or(Tensor::kHost), keys_of(keys), tensors, false));
}

size_t warm_up_function(const Function& function, const std::string& arch, const std::vector<nb::dict>& problems) {
  const Callee& callee = function.callee();
  if (!callee.operation) throw Error(callee.name + " is compiled ahead of time, so there is nothing to warm up");
  std::vector<Keys> all;
  all.reserve(problems.size());
  for (const nb::dict& problem : problems) all.push_back(keys_of(problem));
  const nb::gil_scoped_release unlocked;
  return warm_up(*callee.operation, all, parse_target(arch)).size();
}

template <class Load>
Plugin unlocked(const Load& load) {
  const nb::gil_scoped_release released;
  return load();
}

void define_function(nb::module_& module) {
  const auto options = [](const Function& function) {
    return function.callee().operation ? function.callee().operation->options() : OperationOptions();
  };
  nb::class_<Function>(module, "Function")
      .def_prop_ro("name", [](const Function& function) { return function.callee().name; })
      .def_prop_ro("doc", [](const Function& function) { return decoded(function.callee().doc); })
      .def_prop_ro("inputs", [](const Function& function) { return function.callee().inputs; })
      .def_prop_ro("keys", [](const Function& function) { return function.callee().keys; })
      .def_prop_ro(
          "scalars",
          [](const Function& function) { return std::vector(function.scalars().begin(), function.scalars().end()); })
      .def_prop_ro("gradient", [options](const Function& function) { return options(function).gradient; })
      .def_prop_ro("gradient_aliases",
                   [options](const Function& function) { return options(function).gradient_aliases; })
      .def_prop_ro("autocast",
                   [options](const Function& function) {
                     static constexpr std::array kNames{"none", "lower_precision", "full_precision"};
                     return kNames.at(static_cast<size_t>(options(function).autocast));
                   })
      .def("signature", signature_of, nb::arg(), nb::arg(), nb::arg().none())
      .def("warm_up", warm_up_function)
      .def("call", &Function::call, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("run", &Function::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
}

void define(nb::module_& module) {
  nb::set_leak_warnings(false);
  const nb::handle error = add_error<Error>(module, "Error", PyExc_RuntimeError);
  add_error<ResourceError>(module, "ResourceError", error);
  add_error<FindingsError>(module, "FindingsError", error);
  define_function(module);

  nb::class_<Plugin>(module, "Plugin")
      .def_ro("identity", &Plugin::identity)
      .def_prop_ro("warnings", [](const Plugin& plugin) { return decoded(plugin.warnings); })
      .def("functions", [](const Plugin& plugin) {
        nb::list functions;
        for (const Operation& operation : plugin.operations)
          functions.append(nb::cast(function_of(operation), kForever));
        return functions;
      });
  module.def("plugin_from_file", [](const nb::bytes& name) {
    return unlocked(
        [path = text_of(name)] { return detail::is_source_file(path) ? build_plugin(path) : load_plugin(path); });
  });
  module.def("plugin_from_source", [](const nb::bytes& source) {
    return unlocked([text = text_of(source)] { return build_plugin_from_source(text); });
  });
  module.def("library", [] {
    nb::list functions;
    for (const Operation& operation : operations()) functions.append(nb::cast(function_of(operation), kForever));
    return functions;
  });
  module.def(
      "bundle", [](const nb::bytes& bytes) { return new Function(bundle_callee(Bundle::from_bytes(text_of(bytes)))); },
      kForever);
  module.def("key_text", key_text);
  module.def("attach_pytorch", pytorch::attach);
  module.def("freeze_cache", freeze_cache);
  module.def("add_tuning_scopes", [](int count) { tuning_scopes += count; });
  module.def("version", version);
}

}  // namespace
}  // namespace heddle::python

NB_MODULE(_native, module) { heddle::python::define(module); }  // NOLINT(performance-unnecessary-value-param)
