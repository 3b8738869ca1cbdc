#pragma once

#include <string>
#include <utility>
#include <vector>

#include "heddle/kernels/operation.h"
#include "src/python/tensors.h"

namespace heddle::python {

/// What Python calls: an operation of the library, or a loaded artifact. The interpreter's lock guards its state.
class Function {
 public:
  /// The name of each output's type, and its shape.
  using Outputs = std::vector<std::pair<std::string, Shape>>;

  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  virtual ~Function() = default;

  virtual Outputs outputs(const nb::tuple& positional, const nb::dict& named) = 0;
  virtual void launch(const nb::tuple& positional, const nb::dict& named, const nb::tuple& out, nb::handle stream) = 0;

  std::string name, doc;
  /// The arguments that may be given by position, and those among them that the kernels write.
  std::vector<std::string> inputs, updated;

 protected:
  /// One object for each of `inputs`, null where it is absent or None. Other names go to `keys`, or are refused.
  std::vector<nb::handle> gather(const nb::tuple& positional, const nb::dict& named, Keys* keys) const;
  void check_output_count(size_t given, size_t wanted) const;
};

/// A key's value, as an operation reads it.
std::string key_text(nb::handle value);

std::unique_ptr<Function> operation_function(const Operation& operation);
std::unique_ptr<Function> artifact_function(Artifact artifact);

}  // namespace heddle::python
