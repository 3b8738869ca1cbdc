// heddle._native. The package in heddle/ is its only user, and heddle/_native.pyi gives its types.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "heddle/jit/cache.h"
#include "heddle/runtime/error.h"
#include "heddle/sim/finding.h"
#include "src/python/function.h"

namespace heddle::python {
namespace {

Tensor placeholder(const std::string& type, const Shape& shape) {
  const std::optional<DType> known = type_named(type);
  if (!known) throw Error("Heddle has no type " + type);
  return {nullptr, *known, shape, {}, Tensor::kHost};
}

size_t warm_up_named(const std::string& name, const std::string& arch, const nb::list& problems) {
  std::vector<Keys> all;
  for (const nb::handle problem : problems) {
    Keys& keys = all.emplace_back();
    for (const auto& [key, value] : nb::cast<nb::dict>(problem))
      keys.values.emplace(nb::str(key).c_str(), key_text(value));
  }
  const nb::gil_scoped_release unlocked;
  return warm_up(operation_named(name), all, parse_target(arch)).size();
}

void define(nb::module_& module) {
  // Functions are never destroyed, since a CUDA graph may replay their kernels until the process ends.
  nb::set_leak_warnings(false);
  constexpr auto kForever = nb::rv_policy::reference;

  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<ResourceError> resource_error(module, "ResourceError", error);
  const nb::exception<FindingsError> findings_error(module, "FindingsError", error);

  const nb::class_<Tensor> tensor(module, "Placeholder");
  nb::class_<Function>(module, "Function")
      .def_ro("name", &Function::name)
      .def_ro("doc", &Function::doc)
      .def_ro("inputs", &Function::inputs)
      .def_ro("updated", &Function::updated)
      .def("outputs", &Function::outputs)
      .def("launch", &Function::launch, nb::arg("positional"), nb::arg("named"), nb::arg("out"),
           nb::arg("stream").none());

  module.def("placeholder", placeholder);
  module.def("operation_names", [] {
    std::vector<std::string> names;
    for (const Operation& operation : operations()) names.push_back(operation.name);
    return names;
  });
  module.def(
      "operation", [](const std::string& name) { return operation_function(operation_named(name)).release(); },
      kForever);
  module.def(
      "artifact",
      [](const nb::bytes& bytes) {
        return artifact_function(Artifact::from_bytes(std::string_view(bytes.c_str(), bytes.size()))).release();
      },
      kForever);
  module.def("warm_up", warm_up_named);
  module.def("freeze_cache", freeze_cache);
}

}  // namespace
}  // namespace heddle::python

NB_MODULE(_native, module) { heddle::python::define(module); }  // NOLINT(performance-unnecessary-value-param)
