#pragma once

// What the definitions of the row operations share.

#include "src/kernels/rows/form.h"

namespace heddle::kernels {

/// What each declares first: the sizes, the type and the first matrix.
class RowDeclaration {
 public:
  RowDeclaration(OperationSignature& op, std::string name, const std::string& input);

  /// A key for the type of w, whose default is that of the matrix.
  DType declare_weight_type() const;
  /// A key that overrides the choice of config.
  void declare_config(const std::string& key = "config");
  TensorExpr output(const std::string& name, const std::vector<std::string>& in_place_of) const;

  /// Inside `on_call`: sets the form's alignment, from how the other matrices lie against the first.
  void align_with(const std::vector<TensorExpr>& others);
  /// After that, completes the form. `keeps`: the row is gone through again after it has been read.
  void configure(bool keeps);
  /// The two steps of that, for a kernel with a chooser of its own.
  SizeExpr vectors() const;
  void configure(const std::vector<SizeExpr>& sizes, const Chooser& chooser);

  const SizeExpr rows, cols;
  RowForm form;
  const TensorExpr x;

 private:
  OperationSignature& op_;
  std::string name_, config_ = "auto";
};

/// The keys that stand for these options.
Keys config_keys(const std::optional<RowConfig>& config);
/// The benchmark cases of every row operation, with these further keys.
std::vector<std::string> row_cases(const std::string& keys = {});

/// References and benchmark cases.
OperationOptions softmax_options();
OperationOptions softmax_backward_options();
OperationOptions cross_entropy_options();
OperationOptions cross_entropy_backward_options();
OperationOptions norm_options(bool centers);
OperationOptions norm_backward_options(bool centers);

}  // namespace heddle::kernels
